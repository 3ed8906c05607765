/* Where a destination is dialled, and whether an address is one of our own listeners. */
#pragma once

#include "proxy/base/address.h"
#include "tokenizer/base/error.h"

/* An empty host or a port of 0 matches any on the left, and changes nothing on the right. */
struct redirect {
    struct host from_host, to_host;
    uint16_t from_port, to_port;
};

/* The operator's `--connect-to` entries, and our own listeners. Both arrays are borrowed. */
struct routes {
    const struct redirect *redirects;
    size_t redirect_count;
    const struct endpoint *listeners;
    size_t listener_count;
};

struct route {
    struct host host;
    uint16_t port;
    bool chosen_by_operator; /* and so not for the address guard to judge */
};

/* Reads HOST:PORT:ADDR:PORT, as curl does. */
MUST_CHECK bool redirect_parse(struct slice text, struct redirect *redirect, struct error *error);

struct route routes_find(const struct routes *routes, const struct destination *destination);

/* Whether a connection to `endpoint` would come back to this process. */
bool routes_lead_back(const struct routes *routes, const struct endpoint *endpoint);

/* Where a destination is dialled, and whether that is one of our own listeners or consoles. */
#pragma once

#include <pthread.h>

#include "proxy/base/address.h"
#include "tokenizer/base/error.h"
#include "tokenizer/base/text_list.h"

/* An empty host or a port of 0 matches any on the left, and changes nothing on the right. */
struct redirect {
    struct host from_host, to_host;
    uint16_t from_port, to_port;
};

/* The consoles of all servers on the home, as in `struct ipc_sync`. Threads share it. */
struct closed_places {
    pthread_mutex_t lock;
    struct text_list list;
    _Atomic uint64_t edition; /* rises after the list has changed */
};

#define CLOSED_PLACES_NONE ((struct closed_places){.lock = PTHREAD_MUTEX_INITIALIZER})

/* `list` gets the earlier one. */
void closed_places_swap(struct closed_places *places, struct text_list *list);

/* The operator's `--connect-to` entries, and what must not be dialled. All of it is borrowed. */
struct routes {
    const struct redirect *redirects;
    size_t redirect_count;
    const struct endpoint *listeners;
    size_t listener_count;
    struct closed_places *consoles; /* may be NULL */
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
/* The same for a console, of this server or another on its home. */
bool routes_lead_to_console(const struct routes *routes, const struct endpoint *endpoint);
/* Whether it is a --console-host. Its port is unknown, as something may forward to it. */
bool routes_name_console(const struct routes *routes, const char *host);

/* A response that the proxy makes itself. */
#pragma once

#include "proxy/http/channel.h"

enum {
    REPLY_FIELDS_MAX = 14
};

struct reply {
    unsigned status;
    const char *phrase;
    const char *type;                      /* may be NULL */
    struct field fields[REPLY_FIELDS_MAX]; /* up to the first with no name */
    struct slice body;
    bool is_streamed; /* its length is not known, and `body` is empty */
    bool ends_connection;
};

/* Sends all of it. `request` is NULL if it could not be read. */
void reply_send(struct channel *client, const struct http_head *request, const struct reply *reply);
/* Sends only its head. False if the response has no body, and so has been ended. */
MUST_CHECK bool reply_begin(struct channel *client, const struct http_head *request,
                            const struct reply *reply);

/*
 * What the console answers to one request: it checks who is asking, and then either responds at
 * once or names a route for keyd to run. It knows nothing of connections or threads.
 */
#pragma once

#include "proxy/http/channel.h"
#include "proxy/keyd/console_routes.h"

/* What is the same for every request. */
struct console_api {
    unsigned char token_digest[SECRET_DIGEST_SIZE];
    const struct host *name; /* may be NULL */
    bool is_draining;
};

/* Sends the response, or else returns the route that the request is allowed to run. */
const struct console_route *api_answer(const struct console_api *api, struct channel *client,
                                       const struct http_head *request);
/* What to ask keyd for such a request. NULL without memory. */
MUST_CHECK struct ipc_request *api_query_new(const struct http_head *request,
                                             const struct ip *peer);
void api_send_result(struct channel *client, const struct http_head *request,
                     const struct console_route *route, const struct ipc_request *query);
/* `request` is NULL if it could not be read. */
void api_send_text(struct channel *client, const struct http_head *request, unsigned status,
                   const char *text);

struct console_asset {
    const char *name;
    const char *text;
};

/* The files of page/, which assets.mk builds into the program. Ended by one with no name. */
extern const struct console_asset console_assets[];

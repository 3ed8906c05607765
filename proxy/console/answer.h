/*
 * What the console answers to one request: it either responds at once, or passes the request on to
 * the API in keyd. It knows nothing of connections or threads.
 */
#pragma once

#include "proxy/api/problem.h"
#include "proxy/audit/health.h"
#include "proxy/http/channel.h"
#include "proxy/ipc/request.h"

/* What is the same for every request. */
struct console_site {
    unsigned char token_digest[SECRET_DIGEST_SIZE];
    struct text_list hosts;
    X509 *certificate; /* the operator's, whose names count too; may be NULL */
    const struct health_signs *health;
};

/* Sends the response, unless the request is one for keyd. It says whether it has. */
bool console_answer(const struct console_site *site, struct channel *client,
                    const struct http_head *request);
/* What to ask keyd, but for the body. NULL without memory. */
MUST_CHECK struct ipc_request *console_query_new(const struct http_head *request,
                                                 const struct ip *peer);
/* A number for the request's token, from which that cannot be found. 0 if it has none. */
uint64_t console_token_tag(const struct http_head *request);
/* Sends the head of keyd's answer, and says whether its body must follow. */
MUST_CHECK bool console_begin_result(struct channel *client, const struct http_head *request,
                                     const struct ipc_request *query);
/* `request` is NULL if it could not be read. */
void console_send_problem(struct channel *client, const struct http_head *request,
                          enum problem problem, const char *detail);

struct console_asset {
    const char *name;
    const char *text;
};

/* The files of page/, which assets.mk builds into the program. Ended by one with no name. */
extern const struct console_asset console_assets[];

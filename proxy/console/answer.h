/* What the console says to one request. */
#pragma once

#include "proxy/console/console_job.h"
#include "proxy/console/link.h"
#include "proxy/http/channel.h"

struct reception {
    struct link link;
    const struct host *name; /* may be NULL */
    bool is_draining;
};

/* Sends the response, or else returns the errand that the request is allowed to run. */
const struct errand_route *answer_request(const struct reception *reception, struct channel *client,
                                          const struct http_head *request);
void answer_with_errand(struct channel *client, const struct http_head *request,
                        const struct errand *errand);
/* `request` is NULL if it could not be read. */
void answer_with_text(struct channel *client, const struct http_head *request, unsigned status,
                      const char *text);

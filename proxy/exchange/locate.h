/* Where a request is going. Every name that it gives for that must be the same name. */
#pragma once

#include "proxy/base/reason.h"
#include "proxy/exchange/client.h"

struct location_fault {
    enum reason reason;  /* REASON_NONE if all is well */
    const char *message; /* static, for the agent */
};

struct location {
    struct destination destination; /* its port is 0 if the request names none that can be read */
    struct slice authority;         /* as the target spells it; empty for one in origin form */
    struct slice target;            /* what follows the authority; may be empty or start with `?` */
    struct location_fault refusal;
};

/* `tunnel` is NULL outside one. */
struct location locate(const struct http_head *request, const struct tunnel *tunnel);
/* Outside a tunnel, but a target with no host takes it from Host, as behind a load balancer. */
struct location locate_leniently(const struct http_head *request);

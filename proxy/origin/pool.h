/*
 * One worker's connections to origins, from which exchanges borrow channels. Agents never share a
 * connection, so that what one does to it cannot touch another's requests.
 */
#pragma once

#include "proxy/http/channel.h"
#include "proxy/origin/dial.h"
#include "tokenizer/base/budget.h"

struct pool;

/* A request for a channel. Its owner fills in the first part, and zeroes the rest. */
struct pool_request {
    struct dial_order order;
    const char *agent_uid;
    struct budget *budget;
    struct task *owner;
    bool wants_new; /* no connection that is already open will do */

    struct dial *dial;
    bool has_waited;
    bool listed;
    LIST_ENTRY(pool_request) entry;
};

struct pool_result {
    struct channel *channel; /* after IO_OK */
    bool reused;
    bool is_http2;
    enum reason reason; /* after IO_FAILED */
    const char *problem;
};

/* It keeps at most `idle_max` connections that are not in use. */
MUST_CHECK struct pool *pool_new(struct loop *loop, const struct dialler *dialler,
                                 struct snapshot *const *policy, size_t idle_max);
/* After every channel has been closed, and every request cancelled. */
void pool_free(struct pool **pool);

/* Cuts the connections that lead to a console which has started since they were made. */
void pool_review(struct pool *pool);

/* After IO_WAIT, the request must stay where it is until it is met, fails or is cancelled. */
MUST_CHECK enum io pool_acquire(struct pool *pool, struct pool_request *request,
                                struct pool_result *result);
/* Safe on any request, and on {0}. */
void pool_cancel(struct pool *pool, struct pool_request *request);

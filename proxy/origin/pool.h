/* One worker's connections to origins, from which exchanges borrow channels. */
#pragma once

#include "proxy/http/channel.h"
#include "proxy/origin/dial.h"

struct pool;

MUST_CHECK struct pool *pool_new(struct loop *loop);
/* After every channel has been closed. */
void pool_free(struct pool **pool);

/* A channel on an open connection that `order` could have dialled, or NULL. */
struct channel *pool_take(struct pool *pool, const struct dial_order *order, struct task *owner);
/* Takes a dial's stream, even on failure, and lends its first channel. NULL without memory. */
MUST_CHECK struct channel *pool_adopt(struct pool *pool, const struct dial_result *dialled,
                                      struct task *owner);

/*
 * HTTP/1 on a stream, toward a client or an origin. It has one channel, which its keeper lends out
 * for one exchange after another; in between, the keeper is the channel's owner.
 */
#pragma once

#include "proxy/http/channel.h"
#include "proxy/net/stream.h"
#include "tokenizer/base/budget.h"

enum http1_state {
    HTTP1_LENT,
    HTTP1_SETTLING, /* the rest of a request that was answered early is being thrown away */
    HTTP1_READY,    /* for another exchange */
    HTTP1_SPENT,    /* nothing is cut short, but nothing can follow */
    HTTP1_BROKEN,   /* our message is cut short, and the peer must notice */
};

struct http1;

/*
 * The stream must outlive it. `early` is what was read from the stream already. `keeper` is woken
 * when the channel comes back, and by the stream while it is not lent. NULL without memory.
 */
MUST_CHECK struct http1 *http1_new(enum http_peer peer, struct stream *stream, struct slice early,
                                   struct task *keeper);
void http1_free(struct http1 **http1);

/* Winds up the last exchange as far as it can, and says where that stands. */
enum http1_state http1_settle(struct http1 *http1);
/* While HTTP1_READY, the keeper may peek at it. channel_set_owner lends it. */
struct channel *http1_channel(struct http1 *http1);
/* The same toward an origin. `budget` pays for the response until the channel is closed. */
struct channel *http1_open(struct http1 *http1, struct budget *budget);

/* Whether an origin has been silent, and has not closed, since its last response. */
bool http1_is_quiet(struct http1 *http1);
/* What was read beyond the last message. */
struct slice http1_surplus(const struct http1 *http1);
/* Makes the current or next exchange the last one. */
void http1_retire(struct http1 *http1);

/*
 * HTTP/2 on a stream, toward a client or an origin, by nghttp2. Each of its streams is a channel
 * with a window of its own, so one that stalls holds up no other.
 */
#pragma once

#include "proxy/base/address.h"
#include "proxy/http/channel.h"
#include "proxy/net/stream.h"
#include "tokenizer/base/budget.h"

enum http2_state {
    HTTP2_LENT, /* some channel is out, and the connection may not be freed */
    HTTP2_IDLE,
    HTTP2_FINISHED,
};

struct http2;

struct http2_setup {
    enum http_peer peer;
    enum scheme scheme;
    struct stream *stream;  /* must outlive it */
    struct slice early;     /* what was read from the stream already */
    struct task *conn_task; /* woken whenever there is something to receive or send */
    struct budget *budget;  /* a client's; must outlive it */
};

/* NULL without memory. */
MUST_CHECK struct http2 *http2_new(const struct http2_setup *setup);
void http2_free(struct http2 **http2);

/* Takes in what has arrived. True if that includes the start of a request. */
bool http2_receive(struct http2 *http2);
/* Sends what can be sent, and says where the connection stands. */
enum http2_state http2_send(struct http2 *http2);

/* A client's next request, or NULL. channel_set_owner lends it. */
struct channel *http2_next_request(struct http2 *http2);
/* Lends a channel to an origin, or NULL if this connection can take no more. */
struct channel *http2_open(struct http2 *http2, struct task *owner, struct budget *budget);

/* Tells the peer that the requests so far are the last (GOAWAY). */
void http2_retire(struct http2 *http2);

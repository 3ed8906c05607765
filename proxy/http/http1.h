/*
 * HTTP/1 on a stream, toward a client or an origin. It has one channel, which is lent to one
 * exchange after another. In between, the channel's owner is `conn_task`, the task that runs the
 * connection.
 */
#pragma once

#include "proxy/http/channel.h"
#include "proxy/net/stream.h"
#include "tokenizer/base/budget.h"
#include "tokenizer/base/http_message.h"

enum http1_state {
    HTTP1_LENT,
    HTTP1_DISCARDING, /* the rest of a request that was answered early is being thrown away */
    HTTP1_READY,      /* for another exchange */
    HTTP1_FINISHED,   /* nothing is cut short, but nothing can follow */
    HTTP1_BROKEN,     /* our message is cut short, and the peer must notice */
};

struct http1;

/*
 * The stream must outlive it. `early` is what was read from the stream already. `conn_task` is
 * woken when the channel comes back, and by the stream while it is not lent. NULL without memory.
 */
MUST_CHECK struct http1 *http1_new(enum http_peer peer, struct stream *stream, struct slice early,
                                   struct task *conn_task);
void http1_free(struct http1 **http1);

/* Winds up the last exchange as far as it can, and says where that stands. */
enum http1_state http1_poll(struct http1 *http1);
/*
 * While HTTP1_READY, `conn_task` may peek at the channel, and channel_set_owner lends it. `budget`
 * pays for an origin's response until the channel is closed, and is NULL toward a client.
 */
struct channel *http1_channel(struct http1 *http1, struct budget *budget);

/* Whether an origin has been silent, and has not closed, since its last response. */
bool http1_is_quiet(struct http1 *http1);
/* What was read beyond the last message. */
struct slice http1_unread(const struct http1 *http1);
/* Makes the current or next exchange the last one. */
void http1_retire(struct http1 *http1);

/* The writer of one message. It makes the framing itself, and never copies a peer's. */

enum http1_framing {
    HTTP1_BY_LENGTH,
    HTTP1_BY_CHUNKS,
    HTTP1_BY_CLOSE,
};

/* Starts as zeroes, but for what the user sets before the head. */
struct http1_writer {
    bool old_peer; /* it speaks HTTP/1.0: no chunks and no interim responses */
    bool last;     /* the connection ends after this message; the writer may set this too */

    enum http1_framing framing;
    uint64_t remaining;
    bool begun;   /* the final head is written */
    bool overrun; /* there was more data than the head declared, and it was not written */
    bool ended;   /* all of the message is written, and agrees with its head */
};

void http1_write_head(struct http1_writer *writer, const struct http_head *head,
                      struct buffer *out);
/* These frame data that the caller writes between them. After false, it must write none. */
MUST_CHECK bool http1_open_data(struct http1_writer *writer, size_t length, struct buffer *out);
void http1_close_data(const struct http1_writer *writer, struct buffer *out);
/* Trailers may be NULL. Only chunks can carry them. */
void http1_write_end(struct http1_writer *writer, const struct http_head *trailers,
                     struct buffer *out);

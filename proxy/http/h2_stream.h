/*
 * One HTTP/2 stream as a channel. This is private to http2.c, which tells a
 * stream what arrives; a stream never calls http2.c, but wakes `conn_task`. A stream frees itself
 * once it is neither lent to an exchange nor known to nghttp2.
 */
#pragma once

#include <nghttp2/nghttp2.h>

#include "proxy/base/address.h"
#include "proxy/http/channel.h"
#include "proxy/http/h2_fields.h"
#include "tokenizer/base/budget.h"

enum {
    /* What a peer may send on one stream before its exchange takes any. */
    H2_STREAM_WINDOW = 1024 * 1024,
    H2_STREAM_HEADS_MAX = 8, /* interim responses that wait, and the final one */
};

/* What the streams of one connection share. */
struct h2_conn {
    nghttp2_session *session;
    enum http_peer peer;
    enum scheme scheme;
    struct task *conn_task;
    TAILQ_HEAD(h2_streams, h2_stream) streams;
    size_t stream_count;
    size_t lent_count;
};

struct h2_stream {
    struct channel channel;
    struct h2_conn *conn;
    int32_t id; /* 0 until a request is sent */
    struct task *owner;
    bool closed; /* nghttp2 is done with it */
    bool left_with_all;
    enum {
        H2_STREAM_WAITING,
        H2_STREAM_LENT,
        H2_STREAM_RETURNED
    } ownership;
    struct budget *budget;
    size_t charged;
    TAILQ_ENTRY(h2_stream) link;

    struct {
        struct http_head *heads[H2_STREAM_HEADS_MAX];
        size_t head_count, heads_taken;
        bool has_final_head, answers_head, ended;
        enum http_body body; /* as the final head came; its taker may edit it */
        uint64_t remaining;  /* of a sized body */
        bool head_waits;     /* it says that the body is empty, yet the stream goes on */
        struct buffer data;
        struct http_head *trailers;
        struct channel_event failure;
    } in;

    struct {
        struct buffer data;
        struct http_head *trailers;
        size_t charged;          /* the part of the stream's charge that is for `data` */
        uint64_t given, written; /* of data: by the exchange, and to the connection */
        bool begun, ended;
        bool head_written; /* to the stream; until then, a request waits in nghttp2's queue */
    } out;
};

/* NULL without memory. Past the budget, it starts out failed. */
MUST_CHECK struct h2_stream *h2_stream_new(struct h2_conn *conn, int32_t id, struct budget *budget);
void h2_stream_free(struct h2_stream *stream);
/* Whether its first event has come. */
bool h2_stream_has_event(const struct h2_stream *stream);

/* `head` is taken; NULL means that it was past a limit. `last` says that the peer has finished. */
void h2_stream_receive_head(struct h2_stream *stream, struct http_head *head, bool last);
void h2_stream_receive_data(struct h2_stream *stream, struct slice data);
void h2_stream_receive_end(struct h2_stream *stream);
/* A reset with no error, which ends a response if all of its declared length has come. */
void h2_stream_receive_stop(struct h2_stream *stream);
/* Changes nothing if all of the peer's message has come, or another failure has. */
void h2_stream_fail(struct h2_stream *stream, enum channel_fault fault, const char *problem);
/* nghttp2 is done with the stream, which this may free. */
void h2_stream_close(struct h2_stream *stream);

/*
 * One HTTP/2 stream as a channel; a "lane", since a stream here is a socket. Private to http2.c,
 * which tells it what arrives. It frees itself once it is neither lent nor known to nghttp2.
 */
#pragma once

#include "proxy/http/channel.h"
#include "proxy/http/http2_fields.h"
#include "tokenizer/base/budget.h"

enum {
    /* What a peer may send on one lane before its exchange takes any. */
    LANE_WINDOW = 1024 * 1024,
    LANE_HEADS_MAX = 8, /* interim responses that wait, and the final one */
};

/* What the lanes of one connection share. */
struct carriageway {
    nghttp2_session *session;
    enum http_peer peer;
    enum scheme scheme;
    struct task *keeper;
    TAILQ_HEAD(lanes, lane) lanes;
    size_t lane_count;
    size_t lent_count;
};

struct lane {
    struct channel channel;
    struct carriageway *way;
    int32_t id; /* 0 until a request is sent */
    struct task *owner;
    bool closed; /* nghttp2 is done with it */
    bool left_with_all;
    enum {
        LANE_UNCLAIMED,
        LANE_LENT,
        LANE_RETURNED
    } custody;
    struct budget *budget;
    size_t charged;
    TAILQ_ENTRY(lane) link;

    struct {
        struct http_head *heads[LANE_HEADS_MAX];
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
        size_t charged; /* the part of the lane's charge that is for `data` */
        bool begun, ended;
        bool head_written; /* to the stream; until then, a request waits in nghttp2's queue */
    } out;
};

/* NULL without memory. Past the budget, it starts out failed. */
MUST_CHECK struct lane *lane_new(struct carriageway *way, int32_t id, struct budget *budget);
void lane_free(struct lane *lane);
/* Whether its first event has come. */
bool lane_has_news(const struct lane *lane);

/* `head` is taken; NULL means that it was past a limit. `last` says that the peer has finished. */
void lane_receive_head(struct lane *lane, struct http_head *head, bool last);
void lane_receive_data(struct lane *lane, struct slice data);
void lane_receive_end(struct lane *lane);
/* A reset with no error, which ends a response if all of its declared length has come. */
void lane_receive_stop(struct lane *lane);
/* Changes nothing if all of the peer's message has come, or another failure has. */
void lane_fail(struct lane *lane, enum channel_fault fault, const char *problem);
/* nghttp2 is done with the lane, which this may free. */
void lane_close(struct lane *lane);

/*
 * One request and its response on one connection, whatever the HTTP version. An exchange holds two:
 * the client's, from which it takes a request, and the origin's, to which it sends one.
 *
 * A peer is read only as fast as its events are taken, and written only while it gives credit.
 */
#pragma once

#include "proxy/net/loop.h"
#include "tokenizer/base/http_message.h"

/* Who is at the other end. */
enum http_peer {
    HTTP_CLIENT,
    HTTP_ORIGIN,
};

/* On a head or trailers from a peer. */
struct http_limits {
    size_t length, field_count;
    const char *problem;
};

static inline struct http_limits http_limits_of(enum http_peer peer)
{
    static const struct http_limits limits[] = {
        [HTTP_CLIENT] = {HTTP_HEAD_MAX, HTTP_FIELDS_MAX,
                         "the fields are longer than 64 KiB, or more than 256"},
        [HTTP_ORIGIN] = {HTTP_RESPONSE_HEAD_MAX, HTTP_RESPONSE_FIELDS_MAX,
                         "the fields are longer than 300 KiB, or more than 5,000"},
    };
    return limits[peer];
}

enum channel_event_kind {
    CHANNEL_NOTHING, /* for now; the owner will be woken */
    CHANNEL_HEAD,    /* interim ones, then one that is final */
    CHANNEL_DATA,
    CHANNEL_END,
    CHANNEL_FAILED,
};

enum channel_fault {
    FAULT_GONE,
    FAULT_UNANSWERED,  /* gone before one byte of the message */
    FAULT_REFUSED,     /* the peer provably did nothing with our request */
    FAULT_WANTS_HTTP1, /* the same, and it will take the request only in HTTP/1.1 */
    FAULT_OVERLOADED,
    FAULT_MALFORMED,
    FAULT_TOO_SLOW,
    FAULT_TARGET_TOO_LARGE,
    FAULT_HEAD_TOO_LARGE,
};

struct channel_event {
    enum channel_event_kind kind;
    /*
     * The head, or with CHANNEL_END the trailers or NULL. The taker may edit it, text included. An
     * interim head lasts until it is taken, and the others until the channel is closed.
     */
    struct http_head *head;
    struct slice data; /* lasts until the next call on the channel */
    enum channel_fault fault;
    const char *problem; /* static text */
};

struct channel;

struct channel_methods {
    void (*set_owner)(struct channel *channel, struct task *owner);
    struct channel_event (*peek)(struct channel *channel);
    void (*take)(struct channel *channel, size_t size);
    bool (*has_credit)(struct channel *channel);
    bool (*is_flushed)(struct channel *channel);
    bool (*is_gone)(struct channel *channel);
    bool (*left_with_all)(struct channel *channel);
    void (*send_head)(struct channel *channel, const struct http_head *head);
    void (*send_data)(struct channel *channel, struct slice data);
    void (*send_end)(struct channel *channel, const struct http_head *trailers);
    bool (*upgrade)(struct channel *channel);         /* may be NULL */
    uint64_t (*lost_length)(struct channel *channel); /* may be NULL */
    void (*close)(struct channel *channel);
};

struct channel {
    const struct channel_methods *methods;
};

/* Whom to wake when there may be an event, credit, or news that the peer is gone. */
static inline void channel_set_owner(struct channel *channel, struct task *owner)
{
    channel->methods->set_owner(channel, owner);
}

/* The same event comes again until it is taken. CHANNEL_END and CHANNEL_FAILED stay. */
static inline struct channel_event channel_peek(struct channel *channel)
{
    return channel->methods->peek(channel);
}

static inline void channel_take_head(struct channel *channel)
{
    channel->methods->take(channel, 0);
}

static inline void channel_take_data(struct channel *channel, size_t size)
{
    if (size)
        channel->methods->take(channel, size);
}

/* While true, one more piece of up to a MiB or so may be sent. */
static inline bool channel_has_credit(struct channel *channel)
{
    return channel->methods->has_credit(channel);
}

/* Whether all that was sent has left this process, or never will. If not, a wake will follow. */
static inline bool channel_is_flushed(struct channel *channel)
{
    return channel->methods->is_flushed(channel);
}

/* Whether the peer has stopped taking what we send. */
static inline bool channel_is_gone(struct channel *channel)
{
    return channel->methods->is_gone(channel);
}

/*
 * Whether the peer has been seen to close or reset, when all our data had already left this
 * process, and no data was sent since. In HTTP/1 this can be true before channel_is_gone.
 */
static inline bool channel_left_with_all(struct channel *channel)
{
    return channel->methods->left_with_all(channel);
}

/* These copy what they are given. Trailers may be NULL. */
static inline void channel_send_head(struct channel *channel, const struct http_head *head)
{
    channel->methods->send_head(channel, head);
}

static inline void channel_send_data(struct channel *channel, struct slice data)
{
    if (data.length)
        channel->methods->send_data(channel, data);
}

static inline void channel_send_end(struct channel *channel, const struct http_head *trailers)
{
    channel->methods->send_end(channel, trailers);
}

/*
 * HTTP/1 only, after a 101 or the 200 of a CONNECT: from here on, data is the connection's own
 * bytes, and an end is the close of one direction.
 */
MUST_CHECK static inline bool channel_upgrade(struct channel *channel)
{
    return channel->methods->upgrade && channel->methods->upgrade(channel);
}

/* How much of the data that it was given is sure never to leave, if it is closed now. */
static inline uint64_t channel_lost_length(struct channel *channel)
{
    return channel->methods->lost_length ? channel->methods->lost_length(channel) : 0;
}

/* Gives the channel back. Without channel_send_end before it, the peer sees a failure. */
static inline void channel_close(struct channel **channel)
{
    if (*channel)
        (*channel)->methods->close(*channel);
    *channel = NULL;
}

/* Moves one body from a channel through the leak guard. Requests and responses both use it. */
#pragma once

#include "proxy/http/channel.h"
#include "proxy/inspect/framer.h"
#include "proxy/policy/eval/slot_watch.h"
#include "tokenizer/scan/guard.h"

enum {
    /* The most that is sent in one piece. */
    RELAY_PIECE_MAX = 1024 * 1024
};

enum relay_status {
    RELAY_WAITING, /* the owner will be woken */
    RELAY_DONE,
    RELAY_SOURCE_FAILED, /* peek at the source to learn how */
    RELAY_LEAK,
    RELAY_UNSCANNABLE,
    RELAY_OVERLOADED,
    RELAY_USES_SLOT, /* see slot_watch.h */
};

/* All of a body is scanned, and only the bytes from `start` up to `end` go on, with no trailers. */
struct relay_part {
    uint64_t body_length; /* a body of any other length fails */
    uint64_t start, end;
};

/* Is told of each piece just before it is sent. `sent` may be NULL. */
struct relay_observer {
    void (*sent)(void *context, struct slice piece);
    void *context;
};

/* Safe to release as {0}. Its users read the first four members, and may set the next six. */
struct relay {
    struct buffer cleared; /* what the guard has passed, and is not yet sent on */
    bool ended;            /* `cleared` is the last of the body */
    struct http_head *trailers;
    uint64_t bytes_read;
    uint64_t bytes_sent;      /* that a sink has been given */
    bool is_paused;           /* relay_pump sends no data; whoever clears this wakes the owner */
    struct relay_part part;   /* set before the first step, with no framer, on a committed guard */
    struct slot_watch *slots; /* is fed what is cleared from then on; may be NULL */
    struct relay_observer observer;
    uint64_t event_end; /* a pause after exactly so many bytes is a silence at once; 0 for none */

    struct channel *source;
    struct task *owner;
    struct guard *guard;   /* NULL if there is nothing to scan */
    struct framer *framer; /* NULL unless the body is a series of messages */
    enum guard_edge edge;
    bool whole;
    bool form_is_open; /* the head may yet have to describe a decoded body */
    struct budget *budget;
    size_t charged;
    struct task silence;
    bool silent;
    uint64_t part_offset; /* how much of the body the guard has passed */
    char part_last;       /* kept until the body ends */
    const char *problem;
};

/* `head` was just taken from `source`, and supplies the options' `codings` and `whole`. */
MUST_CHECK bool relay_start(struct relay *relay, struct channel *source,
                            const struct http_head *head, struct guard_options options,
                            struct task *owner);
/* For an upgraded channel. Takes the framer, even on failure. With no options it scans nothing. */
MUST_CHECK bool relay_start_framed(struct relay *relay, struct channel *source,
                                   struct framer *framer, const struct guard_options *options,
                                   struct task *owner);
void relay_release(struct relay *relay);

/* RELAY_DONE once enough is known for the head to be sent on. */
MUST_CHECK enum relay_status relay_prepare(struct relay *relay);
/* RELAY_DONE once `cleared` is all of the body, or longer than `limit`. */
MUST_CHECK enum relay_status relay_hold(struct relay *relay, size_t limit);
/* After either: makes a head that is about to be sent agree with the body that will follow. */
void relay_describe(struct relay *relay, struct http_head *head);

/* RELAY_DONE once all data is sent. The trailers and the end are the caller's to send. */
MUST_CHECK enum relay_status relay_pump(struct relay *relay, struct channel *sink);
/* Sends and empties `cleared`, whatever the credit. */
void relay_send_cleared(struct relay *relay, struct channel *sink);
/* Sends and counts a part of the body that the caller holds by itself. */
void relay_send(struct relay *relay, struct channel *sink, struct slice data);
/* Frees `cleared`, which the caller has sent by itself. */
void relay_drop_cleared(struct relay *relay);

/* After RELAY_UNSCANNABLE; it lives as long as the relay. */
const char *relay_problem(const struct relay *relay);

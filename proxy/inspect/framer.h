/*
 * A body that is a series of messages. A framer stands between a relay and its guard: it takes the
 * framing off, shows the guard the messages as one stream, and frames what the guard releases.
 */
#pragma once

#include "proxy/base/address.h"
#include "tokenizer/base/http_message.h"
#include "tokenizer/scan/guard.h"

enum {
    /* With these, a step keeps to the guard's own bounds on work and output. */
    FRAMER_PIECE_MAX = 32 * 1024,
    FRAMER_OUTPUT_ENOUGH = 64 * 1024,
    FRAMER_MOVES_PER_STEP = 256,
};

struct framer;

struct framer_methods {
    /*
     * Does one small piece of work, as guard_step does a larger one: GUARD_BUSY if there may be
     * more, and GUARD_HUNGRY when only more input would let it go on.
     */
    enum guard_status (*move)(struct framer *framer, struct slice *input, struct buffer *output);
    /* All input is taken, and the sender has paused or ended. */
    enum guard_status (*reach_edge)(struct framer *framer, enum guard_edge edge,
                                    struct buffer *output);
    void (*free)(struct framer *framer);
};

struct framer {
    const struct framer_methods *methods;
    struct guard *guard; /* the relay's, which sets it; NULL if nothing is scanned */
    size_t withheld;     /* by the guard, of the current message */
    bool step_is_over;   /* a move took as long as a step may */
    const char *problem; /* static text, after GUARD_UNSCANNABLE */
    bool has_closed;     /* the sender has finished, and may now drop its connection */
};

MUST_CHECK enum guard_status framer_step(struct framer *framer, struct slice *input,
                                         enum guard_edge edge, struct buffer *output);
void framer_free(struct framer **framer);

/* For framers. One step of the guard on a message's bytes, and then on its end. */
MUST_CHECK enum guard_status framer_scan(struct framer *framer, struct slice *bytes,
                                         enum guard_edge edge, struct buffer *cleared);
MUST_CHECK enum guard_status framer_end_message(struct framer *framer, struct buffer *cleared);
enum guard_status framer_give_up(struct framer *framer, const char *problem);

/*
 * framer_grpc.c: one direction of a gRPC call. Plain messages stream. A compressed one is held
 * whole, since its length comes first: it goes on as it came if it is clean, and otherwise decoded
 * and masked.
 */

/* gRPC itself, and not gRPC-Web, whose framing differs. */
bool grpc_is_body_of(const struct http_head *head);

/* NULL without memory. */
MUST_CHECK struct framer *framer_grpc_new(const struct http_head *head,
                                          const struct guard_options *options);

/*
 * framer_websocket.c: one direction of a WebSocket. Messages keep their bytes, type and order; a
 * long one may be cut into other fragments than it came in, as RFC 6455 section 5.4 allows.
 */

/* A text message of up to this size is whole when it is offered for a swap. */
enum {
    WEBSOCKET_WHOLE_MAX = 64 * 1024
};

/*
 * Appends to `swapped` what is to be sent in place of a message that the guard has passed, or
 * nothing to leave it. False stops the exchange.
 */
typedef bool message_swapper(void *context, struct slice message, struct buffer *swapped);

enum message_verdict {
    MESSAGE_PASSES,
    MESSAGE_WAITS, /* the reader has paused the relay, so the step ends with this fragment */
    MESSAGE_REFUSED,
};

/* Is shown each message as the guard has passed it, in pieces, before each piece is framed. */
struct message_reader {
    enum message_verdict (*read)(void *context, struct slice piece, bool is_last); /* may be NULL */
    void *context;
};

struct websocket_options {
    struct scan_rules rules;
    enum guard_mode mode;
    message_swapper *swap; /* may be NULL */
    void *context;
    /* Shared by both directions: whether the last whole message was the client's. May be NULL. */
    bool *is_unanswered;
    struct message_reader reader;
};

/* NULL without memory. */
MUST_CHECK struct framer *framer_websocket_new(const struct websocket_options *options);
/* Whether no frame or message has been begun and not finished. */
bool framer_websocket_is_between_messages(struct framer *framer);

/*
 * framer_tunnel.c: bytes that are relayed unread, except that a TLS client's first words must name
 * `host`. That must outlive the framer, and is NULL for the origin's direction. NULL without
 * memory.
 */
MUST_CHECK struct framer *framer_tunnel_new(const struct host *host);

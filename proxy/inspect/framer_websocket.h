/*
 * One direction of a WebSocket. Messages keep their bytes, type and order; a long one may be cut
 * into other fragments than it came in, as RFC 6455 section 5.4 allows.
 */
#pragma once

#include "proxy/inspect/framer.h"

/* A text message of up to this size is whole when it is offered for a swap. */
enum {
    WEBSOCKET_WHOLE_MAX = 64 * 1024
};

/*
 * Appends to `swapped` what is to be sent in place of a message that the guard has passed, or
 * nothing to leave it. False stops the exchange.
 */
typedef bool message_swapper(void *context, struct slice message, struct buffer *swapped);

struct websocket_options {
    struct scan_rules rules;
    enum guard_mode mode;
    message_swapper *swap; /* may be NULL */
    void *context;
    /* Shared by both directions: whether the last whole message was the client's. May be NULL. */
    bool *is_unanswered;
};

/* NULL without memory. */
MUST_CHECK struct framer *framer_websocket_new(const struct websocket_options *options);
/* Whether no frame or message has been begun and not finished. */
bool framer_websocket_is_between_messages(struct framer *framer);

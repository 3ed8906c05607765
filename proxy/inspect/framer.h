/*
 * A body that is a series of messages. A framer stands between a relay and its guard: it takes the
 * framing off, shows the guard the messages as one stream, and frames what the guard releases.
 */
#pragma once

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
    bool tired;          /* a move took as long as a step may */
    const char *problem; /* static text, after GUARD_UNSCANNABLE */
    bool said_goodbye;   /* the sender has finished, and may now drop its connection */
};

MUST_CHECK enum guard_status framer_step(struct framer *framer, struct slice *input,
                                         enum guard_edge edge, struct buffer *output);
void framer_free(struct framer **framer);

/* For framers. One step of the guard on a message's bytes, and then on its end. */
MUST_CHECK enum guard_status framer_scan(struct framer *framer, struct slice *bytes,
                                         enum guard_edge edge, struct buffer *cleared);
MUST_CHECK enum guard_status framer_end_message(struct framer *framer, struct buffer *cleared);
enum guard_status framer_give_up(struct framer *framer, const char *problem);

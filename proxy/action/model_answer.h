/*
 * Reads what a model answers as it streams by: the tokens that the call used, and the tools that
 * the model asked for. It is pure, and keeps no more than a fixed amount of what it reads.
 */
#pragma once

#include "proxy/base/usage.h"
#include "tokenizer/base/budget.h"
#include "tokenizer/base/buffer.h"

enum {
    MODEL_STEPS_MAX = 128,
    /* More than is recorded, so that a secret which lies across that cut can still be masked. */
    MODEL_ARGUMENTS_KEPT = 8 * 1024,
};

/* What tells one tool call from another, when events return to it. */
struct model_call_key {
    uint32_t choice, index;
    uint32_t id_hash; /* 0 without an id */
};

struct model_step {
    struct buffer name, arguments;
    bool is_cut;

    /* The rest is the reader's own. */
    struct model_call_key key;
    bool has_name;      /* and not just its type in the place of one */
    bool has_fragments; /* the arguments are being joined */
    bool is_charged;    /* for its arguments */
};

/* Start it as {0}. The reader's budget must last until it is released. */
struct model_answer {
    struct usage usage;
    bool has_usage;
    bool usage_is_final;  /* the provider has given the last counts that it will give */
    uint64_t output_seen; /* an estimate of the tokens written so far, whatever `usage` says */
    struct model_step *steps;
    size_t step_count, steps_omitted;

    /* The rest is the reader's own. */
    struct model_tally {
        struct usage stated, iterations;
        bool is_current;              /* nothing was written after the last counts */
        uint64_t choices, stopped;    /* a bit for each choice that has begun, and ended */
        uint64_t written, unrepeated; /* in bytes: all, and what no finished item has repeated */
    } tally;
    struct model_call_key last_omitted;
    struct budget *budget;
    size_t charged;
};

void model_answer_release(struct model_answer *answer);

/* The answer to a call over HTTP. */

struct model_reader;

/* `type` is the Content-Type. `answer` grows as the body is fed. NULL without memory. */
MUST_CHECK struct model_reader *model_reader_new(struct slice type, bool keeps_arguments,
                                                 struct budget *budget,
                                                 struct model_answer *answer);
void model_reader_free(struct model_reader **reader);
/* Of the decoded body. What cannot be read is passed over, and leaves the usage short of final. */
void model_reader_feed(struct model_reader *reader, struct slice bytes);
/* In a stream of binary events, how many bytes of the present one are yet to come. Else 0. */
uint32_t model_reader_event_due(const struct model_reader *reader);
/* The body has ended in good order. */
void model_reader_finish(struct model_reader *reader);

/* The answers on a WebSocket, where each of the origin's messages is an event of some turn. */

struct model_event {
    enum {
        MODEL_EVENT_OTHER,
        MODEL_EVENT_STARTED, /* the provider has taken the turn on */
        MODEL_EVENT_ENDED,   /* completed, incomplete or failed */
        MODEL_EVENT_ERROR,   /* of a message, or of the connection */
    } kind;
    uint32_t stream_hash; /* slice_hash of its `stream_id`; 0 without one */
    unsigned status;      /* that an error states, or 0 */
};

/* It is fed each message in turn. NULL without memory. */
MUST_CHECK struct model_reader *model_reader_new_for_messages(bool keeps_arguments,
                                                              struct budget *budget);
/* After each message, before the next is fed. */
struct model_event model_reader_end_message(struct model_reader *reader);
/* Adds what that message said to the answer of the turn which it belongs to. */
void model_reader_apply(struct model_reader *reader, struct model_answer *answer);

/*
 * The leak guard of one body, in one direction: bytes go in as they arrive, and come out once they
 * are safe to send on. Memory is fixed, and each step does a bounded amount of work.
 * In a request, in the answer to one that carried a secret, and in a body that is not as labelled,
 * it also looks inside containers, where a secret is a leak in every mode.
 */
#pragma once

#include "tokenizer/base/budget.h"
#include "tokenizer/base/buffer.h"
#include "tokenizer/scan/field_mask.h"
#include "tokenizer/scan/scan.h"

enum {
    /* A body that declares at most this length is judged whole. */
    GUARD_WHOLE_MAX = 64 * 1024,
    /* One step appends no more than this. */
    GUARD_OUTPUT_MAX = 256 * 1024,
};

enum guard_mode {
    GUARD_REFUSE_OUTBOUND,
    /* A compressed body always goes on decoded, so that a late secret can be masked too. */
    GUARD_MASK_OUTBOUND,
    /* A compressed body goes on as it came, unless a secret turns up before guard_commit. */
    GUARD_MASK_INBOUND,
};

/* What the list of codings is worth. */
enum guard_labels {
    /* A body that does not decode as labelled is unscannable. */
    GUARD_LABELS_EXACT,
    /* The same, and it keeps a coding that its receiver needs, so a secret in that is a leak. */
    GUARD_LABELS_OF_REQUEST,
    /* The same, and one that has no label is read as Snappy if it turns out to be that. */
    GUARD_LABELS_OR_SNAPPY,
    /* A body that does not decode as labelled is scanned as it is, with a finding. */
    GUARD_LABELS_HINT,
    /* The same for a later range. It is tried, since some origins compress each range by itself. */
    GUARD_LABELS_MIDWAY,
};

/* What these point to must outlive the guard, except as watch.h says of the present matchers. */
struct guard_options {
    struct scan_rules rules;
    enum guard_mode mode;
    struct slice codings; /* the Content-Encoding list; read by guard_new only */
    enum guard_labels labels;
    bool may_be_packed;  /* inbound: containers are opened though no secret was carried */
    bool whole;          /* no output until all of the body has been judged */
    bool answers_secret; /* inbound: the request carried a secret */
    struct budget *budget;
    struct field_mask fields; /* inbound: values that are masked by their keys */
};

/* What follows the input of a step. */
enum guard_edge {
    GUARD_FLOWING,
    GUARD_SILENCE, /* a pause or a message's end: release all that is held, and keep matching */
    GUARD_END,
    GUARD_MORE, /* more, and nobody waits for these bytes alone: hold back all that may be */
};

enum guard_status {
    GUARD_HUNGRY, /* all input is taken, and no more can be said without more */
    GUARD_BUSY,   /* let others work, then step again with the rest of the input, same edge */
    GUARD_DONE,   /* after GUARD_END: all output has been given */
    /* These are final. What this step appended is still safe to send, but need not be sent. */
    GUARD_LEAK,
    GUARD_UNSCANNABLE,
    GUARD_OVERLOADED,
};

struct guard;

/* NULL without memory. Codings that cannot be read fail the first step that has input. */
MUST_CHECK struct guard *guard_new(const struct guard_options *options);
void guard_free(struct guard **guard);

/*
 * Takes bytes off the front of `input`, and appends what may go on to `output`. That may be NULL
 * for a body with no codings and no fields to mask.
 */
MUST_CHECK enum guard_status guard_step(struct guard *guard, struct slice *input,
                                        enum guard_edge edge, struct buffer *output);

/*
 * Whether bytes are held back that a mere pause should release. Not so while a container waits for
 * the rest of a block, which is of no use to the receiver and may hold a secret.
 */
bool guard_holds_back(const struct guard *guard);

/* Whether guard_commit may yet answer either way. */
bool guard_may_decode(const struct guard *guard);

/*
 * The message's head is about to be sent, so the form of the output is now fixed; the first output
 * fixes it too. True if the output is the decoded body, of unknown length and with no coding;
 * false if it has the input's length and codings.
 */
bool guard_commit(struct guard *guard);

/*
 * Why the body is unscannable, in words that hold nothing of the body and live as long as the
 * guard. A scan that only reports goes on past what it cannot open, so this may have something to
 * say after GUARD_DONE too.
 */
const char *guard_problem(const struct guard *guard);

/* Whether a content coding, given by its name in any case, can be read. "identity" can. */
bool guard_reads_coding(struct slice name);

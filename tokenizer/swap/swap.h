/*
 * The swap: writes the request that the origin gets, with secrets where the placeholders were.
 * The agent's copy is only read.
 */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/secret.h"

enum {
    SWAPS_MAX = 16
};

/* Where a placeholder stands, which also says how the secret is escaped. */
enum swap_site {
    SWAP_FIELD,
    SWAP_BASIC, /* within the decoded credentials of a field */
    SWAP_TARGET,
    SWAP_FORM,
    SWAP_JSON, /* the range includes the quotes */
};

struct swap {
    enum swap_site site;
    size_t field; /* an index, for SWAP_FIELD and SWAP_BASIC */
    size_t offset, length;
    const struct secret *value;
};

/* In any order. */
struct swap_plan {
    struct swap swaps[SWAPS_MAX];
    size_t count;
};

/* The parts of a request in which a secret can go. All of it is borrowed. */
struct swap_message {
    struct slice target;
    const struct field *fields;
    size_t field_count;
    struct slice body;
};

/* Start it as {0}. What did not change in `message` still points into the agent's copy. */
struct swapped {
    struct swap_message message;

    struct field *fields;
    struct buffer text;
};

/*
 * `sent` is what the plan was made from; its body may have been masked since, which moves nothing.
 * The body's length can change: the caller writes the framing. False without memory, or if the plan
 * does not fit the message. Release `out` either way.
 */
MUST_CHECK bool swap_apply(const struct swap_plan *plan, const struct swap_message *sent,
                           struct swapped *out);
/* Wipes the secrets. Fits SCOPED. */
void swap_release(struct swapped *swapped);

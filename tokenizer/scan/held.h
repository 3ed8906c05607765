/* Bytes of a body that wait for a verdict, charged to a budget while they do. */
#pragma once

#include "tokenizer/base/budget.h"
#include "tokenizer/base/buffer.h"

struct held {
    struct buffer bytes;
    struct budget *budget;
    size_t charged;
};

struct held held_make(struct budget *budget, size_t limit);
/* Stays usable. */
void held_release(struct held *held);

/* False past the limit, past the budget or without memory. */
MUST_CHECK bool held_append(struct held *held, struct slice bytes);
/* Likewise, for what was appended to `bytes` directly. */
MUST_CHECK bool held_charge(struct held *held);
/* Gives back the memory that the bytes do not need. False, with the bytes lost, without memory. */
MUST_CHECK bool held_shrink(struct held *held);

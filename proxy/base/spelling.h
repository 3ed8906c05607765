/* Guessing which name a mistyped word was meant to be. */
#pragma once

#include "tokenizer/base/slice.h"

/* Start with only `typed` set. It borrows that and the candidates. */
struct spelling {
    struct slice typed;
    const char *best; /* NULL while nothing has come close */
    size_t distance;
};

void spelling_consider(struct spelling *spelling, const char *candidate);

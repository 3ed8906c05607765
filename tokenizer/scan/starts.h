/* Where in a text a peel has something to do: an escape to decode, or bytes to drop. */
#pragma once

#include "tokenizer/base/slice.h"

/* A bit for each of STRIDE bytes at which a change may start. */
struct starts {
    uint64_t quick;   /* an escape of two or three bytes, or one byte to drop */
    uint64_t slow;    /* perhaps any other */
    uint64_t doubled; /* a backslash before another, which then starts nothing */
};

/* For the stride from `at` on. Two more bytes can be read after the first of a quick change. */
struct starts starts_in(struct slice text, size_t at);

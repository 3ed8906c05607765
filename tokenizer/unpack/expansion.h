/*
 * The limit on what a few bytes may make the guard read. It bounds time, since memory is bounded
 * anyway. Honest data can expand without limit, as an empty disk image does, so a body may cost a
 * fixed allowance whatever its size. Past that, it must pay for its cost in bytes sent.
 */
#pragma once

#include "tokenizer/unpack/decoder.h"

#define EXPANSION_PROBLEM "to more than 3 GiB, and more than 2,000 times"

/* What a step's output costs, in bytes of ordinary text. `decoder` is NULL if it was copied. */
uint64_t expansion_cost(const struct decoder *decoder, struct slice output);

/* For the sum of the costs of all layers. */
bool expansion_is_too_far(uint64_t sent, uint64_t cost);

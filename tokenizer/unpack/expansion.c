#include "tokenizer/unpack/expansion.h"

#define ALLOWANCE (UINT64_C(3) << 30)

enum {
    COST_PER_BYTE_SENT_MAX = 2000,
    /* A long piece of one repeated byte is not searched for secrets, and so costs little. */
    LONG_PIECE = 16 * 1024,
    REPEATS_PER_COST = 6,
};

uint64_t expansion_cost(const struct decoder *decoder, struct slice output)
{
    bool is_cheap = (!decoder || decoder->repeats_fast) && output.length >= LONG_PIECE &&
                    slice_repeats_one_byte(output);
    return is_cheap ? output.length / REPEATS_PER_COST : output.length;
}

bool expansion_is_too_far(uint64_t sent, uint64_t cost)
{
    return cost > ALLOWANCE && cost / COST_PER_BYTE_SENT_MAX > sent;
}

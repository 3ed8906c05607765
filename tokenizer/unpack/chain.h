/*
 * Decoders in a row, run one bounded turn at a time. The chain also knows how much of its input
 * some amount of its output accounts for, so that coded bytes can be passed on once judged.
 */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/unpack/coding.h"

enum {
    CHAIN_PIECE_MAX = 32 * 1024,
};

/* The output of one decoder; alive until the next turn. */
struct chain_piece {
    size_t level; /* how many decoders it has been through */
    struct slice bytes;
};

struct chain;

/* For at least one coding. The budget must outlive the chain. NULL without memory. */
MUST_CHECK struct chain *chain_new(const struct coding_list *codings, struct budget *budget);
void chain_free(struct chain **chain);

/* Whether only more input can give more output. */
bool chain_is_idle(const struct chain *chain);
/* Whether the input of an idle chain may end here. */
bool chain_is_complete(const struct chain *chain);
/* Of how many decoders that holds, counted from the first up to one of which it does not. */
size_t chain_complete_levels(const struct chain *chain);

/*
 * Runs one decoder once, which needs input if the chain is idle. The last decoder writes to
 * `scratch`. A decoder's failure comes after all that it gave before. `piece` is set then too, and
 * its level tells which decoder failed.
 */
MUST_CHECK enum unpack_status chain_turn(struct chain *chain, struct slice *input,
                                         char scratch[CHAIN_PIECE_MAX], struct chain_piece *piece);

/*
 * A length of input that decodes to no more than the first `judged` bytes of output, and so can
 * give its receiver nothing that was not scanned. It never falls.
 */
uint64_t chain_cleared(struct chain *chain, uint64_t judged);

/* What its output so far counts toward the limit on expansion. */
uint64_t chain_cost(const struct chain *chain);

/*
 * Decodes a short body that is all at hand, in at least one coding, and appends it. The limit of
 * `out` also bounds the work of each decoder on the way.
 */
MUST_CHECK enum unpack_status unpack_whole(const struct coding_list *codings, struct slice coded,
                                           struct budget *budget, struct buffer *out);

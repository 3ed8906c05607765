/* Decoding a short body that is all at hand, in one go. */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/unpack/coding.h"

/*
 * Appends the decoded body, for at least one coding. The limit of `out` also bounds the work of
 * each decoder on the way.
 */
MUST_CHECK enum unpack_status unpack_whole(const struct coding_list *codings, struct slice coded,
                                           struct budget *budget, struct buffer *out);

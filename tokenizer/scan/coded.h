/*
 * The guard of a body that has content codings; each function is that of guard.h.
 *
 * The body is decoded to be judged, and the coded bytes wait until all that they decode to has been
 * released. If it must go on decoded after all, none has left yet, and they are read a second time.
 */
#pragma once

#include "tokenizer/scan/guard.h"
#include "tokenizer/unpack/coding.h"

struct coded;

MUST_CHECK struct coded *coded_new(const struct guard_options *options,
                                   const struct coding_list *codings);
void coded_free(struct coded **coded);

MUST_CHECK enum guard_status coded_step(struct coded *coded, struct slice *input,
                                        enum guard_edge edge, struct buffer *output);
bool coded_holds_back(const struct coded *coded);
bool coded_commit(struct coded *coded);
/* NULL while there is none. */
const char *coded_problem(const struct coded *coded);

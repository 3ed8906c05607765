/*
 * The guard of a body that has content codings; each function is that of guard.h.
 *
 * The body is decoded to be judged, and the coded bytes wait until all that they decode to has been
 * released. If it must go on decoded after all, none has left yet, and they are read a second time.
 *
 * Where the labels may be wrong, a decoder that fails is no refusal. What it gave is judged, and
 * the body is read again with the codings in another order, or without those that do not fit. Once
 * none is left, the bytes that still wait are handed back, to be scanned as they are.
 */
#pragma once

#include "tokenizer/scan/guard.h"
#include "tokenizer/scan/held.h"
#include "tokenizer/unpack/coding.h"

struct coded;

MUST_CHECK struct coded *coded_new(const struct guard_options *options,
                                   const struct coding_list *codings, bool may_be_wrong);
void coded_free(struct coded **coded);

MUST_CHECK enum guard_status coded_step(struct coded *coded, struct slice *input,
                                        enum guard_edge edge, struct buffer *output);
bool coded_holds_back(const struct coded *coded);
bool coded_is_committed(const struct coded *coded);
bool coded_commit(struct coded *coded);
/* NULL while there is none. */
const char *coded_problem(const struct coded *coded);

/* After a step: whether it takes no more, and has bytes to hand back. */
bool coded_has_given_up(const struct coded *coded);
/* Moves those to `rest`. Returns the last bytes that went on before them, which it still owns. */
struct slice coded_hand_back(struct coded *coded, struct held *rest);

/* The finding of a response that does not decode as labelled. */
void coded_report_unread(const struct guard_options *options, const char *label);

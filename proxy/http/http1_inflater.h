/*
 * Undoes the transfer codings gzip and deflate. Unlike a content coding they belong to one
 * connection, so the agent is owed the decoded bytes. It calls zlib itself, since the leak guard's
 * decoders need an agent's budget, which a connection does not have; its memory is small and fixed.
 */
#pragma once

#include "tokenizer/base/slice.h"

struct http1_inflater;

MUST_CHECK struct http1_inflater *http1_inflater_new(void);
void http1_inflater_free(struct http1_inflater **inflater);

/* Reads off the front of `input`. `output` lasts until the next call. False if it is damaged. */
MUST_CHECK bool http1_inflater_step(struct http1_inflater *inflater, struct slice *input,
                                    struct slice *output);
/* Whether the data may end here. */
bool http1_inflater_is_done(const struct http1_inflater *inflater);

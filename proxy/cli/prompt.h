/* Asking for a value on a terminal without showing it. */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"

/*
 * Prompts on stderr and appends one line from stdin, which must be a terminal. A line that passes
 * the buffer's cap leaves it failed. The terminal is restored before any signal takes effect.
 */
MUST_CHECK bool prompt_read_hidden(const char *prompt, struct buffer *line, struct error *error);

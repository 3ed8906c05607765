/* Writing JSON strings straight into a buffer. */
#pragma once

#include "tokenizer/base/buffer.h"

/*
 * Appends `text` in quotes. The result is valid JSON whatever the input, and safe on a terminal:
 * what utf8_is_printable refuses is escaped, and a byte that is not UTF-8 becomes U+FFFD.
 */
void json_append_string(struct buffer *out, struct slice text);

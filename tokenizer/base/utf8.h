/* Reading UTF-8 that may be damaged or hostile. */
#pragma once

#include "tokenizer/base/buffer.h"

/* The size of the first character, or 0 if `text` does not start with a valid one (RFC 3629). */
size_t utf8_decode(struct slice text, uint32_t *code);
bool utf8_is_valid(struct slice text);
void utf8_append(struct buffer *out, uint32_t code);

/* False for what steers a terminal or reorders a line: controls, separators, direction marks. */
bool utf8_is_printable(uint32_t code);

/* Making foreign text harmless where people will read or paste it. */
#pragma once

#include "tokenizer/base/buffer.h"

/* For a terminal: each byte of what is not printable UTF-8 becomes `\xNN`. */
void text_append_printable(struct buffer *out, struct slice text);
/* As one word of a POSIX shell, quoted only if it needs that. */
void text_append_shell_word(struct buffer *out, struct slice text);

/* Prints "coatcheck: ", the message made printable, and a newline to stderr, in one write. */
void text_notice(const char *format, ...) PRINTF_LIKE(1, 2);

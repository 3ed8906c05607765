/* Comparing text, and making foreign text harmless where people will read or paste it. */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/base/text_list.h"

/* NULL equals the empty string. */
bool text_equal(const char *a, const char *b);
/* For qsort and tsearch, of strings or of structs that begin with one. */
int text_order(const void *a, const void *b);
/* Only ASCII, with no space or control character. True if it is empty. */
bool text_is_visible(struct slice text);

/* For a terminal: each byte of what is not printable UTF-8 becomes `\xNN`. */
void text_append_printable(struct buffer *out, struct slice text);
/* The same for text of several lines, whose ends stay. */
void text_append_printable_lines(struct buffer *out, struct slice text);
/* Whether text_append_printable would leave it as it is. */
bool text_is_printable(struct slice text);
/* As one word of a POSIX shell, quoted only if it needs that. */
void text_append_shell_word(struct buffer *out, struct slice text);

/* Prints "coatcheck: ", the message made printable, and a newline to stderr, in one write. */
void text_notice(const char *format, ...) PRINTF_LIKE(1, 2);
/* Unless the list is empty, says on stderr what it is of, its first items, and how many follow. */
void text_notice_list(const struct text_list *list, const char *format, ...) PRINTF_LIKE(2, 3);

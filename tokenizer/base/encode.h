/*
 * Base64, hex, percent-encoding and UTF-8, of whole values. Any input may be damaged or hostile. A
 * function with an `out` appends to it, and that buffer is the caller's.
 */
#pragma once

#include "tokenizer/base/buffer.h"

enum {
    UTF8_SIZE_MAX = 4
};

/* RFC 4648 section 4, padded. */
void base64_encode(struct buffer *out, struct slice bytes);
/* Section 5, with no padding. */
void base64url_encode(struct buffer *out, struct slice bytes);
/* The standard alphabet; padding is optional. False, with `out` as it was, for anything else. */
MUST_CHECK bool base64_decode(struct buffer *out, struct slice text);
/* The same for the alphabet of section 5. */
MUST_CHECK bool base64url_decode(struct buffer *out, struct slice text);

/* Lower case. */
void hex_encode(struct buffer *out, struct slice bytes);
/* Exactly `size` bytes, from digits of either case. */
MUST_CHECK bool hex_decode(void *bytes, size_t size, struct slice text);

/* Escapes all but the unreserved characters of RFC 3986 and those in `keep`. */
void percent_encode(struct buffer *out, struct slice bytes, const char *keep);
/* A percent sign that starts no escape stays as it is, and so does a plus sign. */
void percent_decode(struct buffer *out, struct slice text);

/* The size of the first character, or 0 if `text` does not start with a valid one (RFC 3629). */
size_t utf8_decode(struct slice text, uint32_t *code);
bool utf8_is_valid(struct slice text);
/* Returns the size. */
size_t utf8_encode(char bytes[static UTF8_SIZE_MAX], uint32_t code);
void utf8_append(struct buffer *out, uint32_t code);

/* False for what steers a terminal or reorders a line: controls, separators, direction marks. */
bool utf8_is_printable(uint32_t code);

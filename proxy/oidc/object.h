/*
 * The JSON objects of JOSE: a token's header and claims, a key set and a discovery document. A
 * value is a range of the text, so a number keeps its digits. An absent one is the empty slice.
 *
 * cJSON is not used, since it keeps repeated keys, ends a string at \u0000 and rounds numbers.
 */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"

enum {
    JOSE_DEPTH_MAX = 16
};

/*
 * Accepts one object in UTF-8, in which no key is repeated at any depth. The error quotes none of
 * it. The functions below are only for `object` and the values in it.
 */
MUST_CHECK bool jose_object_read(struct slice text, struct slice *object, struct error *error);

/* Absent if `object` is no object. */
struct slice jose_member(struct slice object, struct slice name);
/* Takes the next element off a list. Any other value that is present counts as a list of one. */
MUST_CHECK bool jose_next(struct slice *rest, struct slice *element);

/* Whether the value is this string. */
bool jose_is(struct slice value, struct slice text);
/* Whether it is this string, or a list that has it. */
bool jose_has(struct slice value, struct slice text);
/* False if it is no string, holds a NUL, or does not fit. */
MUST_CHECK bool jose_string(struct slice value, char *string, size_t size);

/* Appends the bytes of base64url without padding. Only the one canonical spelling is accepted. */
MUST_CHECK bool jose_decode(struct buffer *out, struct slice text);

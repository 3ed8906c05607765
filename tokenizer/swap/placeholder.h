/* Placeholders: the public text that an agent holds where a secret would be. */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"
#include "tokenizer/secret.h"

enum {
    PLACEHOLDER_LENGTH_MIN = 8,
    PLACEHOLDER_LENGTH_MAX = SECRET_LENGTH_MAX
};

/* Appends a new one: the vendor's prefix, the marker, and random letters and digits. */
MUST_CHECK bool placeholder_make(const struct secret *value, struct buffer *out);

/*
 * For a JWT: appends its header and claims, and a signature that is a placeholder. If `earlier` was
 * made here, its signature is kept, so that both are known for the same secret.
 */
MUST_CHECK bool placeholder_make_jwt(const struct secret *value, struct slice earlier,
                                     struct buffer *out);
/*
 * The length of the placeholder with which `text` ends, or 0. One from placeholder_make_jwt is
 * known by its signature, whatever claims come before that.
 */
size_t placeholder_length_at_end(struct slice text, struct slice placeholder);

/* Whether text that an operator chose can serve. The error does not quote it. */
MUST_CHECK bool placeholder_check(struct slice text, struct error *error);

/* Whether `text` holds all of the value, or enough of its private part to give it away. */
bool placeholder_reveals(struct slice text, const struct secret *value);

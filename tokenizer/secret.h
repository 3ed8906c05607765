/*
 * A secret's plaintext, in a type that no logging function accepts. It never changes, so threads
 * may share it, and it is wiped when its last reference is dropped.
 *
 * Only tokenizer/ reads the bytes, through secret_private.h. All other code hands a secret to one
 * of the functions here or elsewhere in tokenizer/, and `make lint` holds it to that.
 */
#pragma once

#include "tokenizer/base/buffer.h"

enum {
    SECRET_LENGTH_MIN = 4,
    SECRET_LENGTH_MAX = 16 * 1024,
    SECRET_DIGEST_SIZE = 32,
};

struct secret;

/* Copies `value`, which the caller wipes. NULL without memory. */
MUST_CHECK struct secret *secret_new(struct slice value);
/* Returns another reference to the same secret. Accepts NULL. */
MUST_CHECK struct secret *secret_retain(const struct secret *secret);
/* Drops a reference and sets the pointer to NULL. Accepts NULL; fits SCOPED. */
void secret_free(struct secret **secret);

size_t secret_length(const struct secret *secret);

/* The time that these take depends on the lengths alone. NULL is equal to nothing. */
bool secret_equal(const struct secret *a, const struct secret *b);
bool secret_equal_bytes(const struct secret *secret, struct slice bytes);

/* It has no key, so whoever sees it can test guesses: use it only for a value that is long. */
void secret_digest(const struct secret *secret, unsigned char digest[static SECRET_DIGEST_SIZE]);

/* What a value must be like for the place where it goes. */
enum secret_form {
    SECRET_FOR_HEADER,
    SECRET_FOR_JSON,
    SECRET_FOR_LOGIN, /* USER:PASSWORD */
};

/* NULL if the value has that form, and otherwise static words that do not quote it. */
const char *secret_check_form(const struct secret *secret, enum secret_form form);

enum secret_encoding {
    SECRET_AS_BASE64,
    SECRET_AS_PERCENT,
};

/*
 * The one way for a value to leave tokenizer/ outside a request: into a record that is about to be
 * encrypted, a login, or an agent's environment. tests/lint/check_sources.py lists the callers.
 */
void secret_append(struct buffer *out, const struct secret *secret, enum secret_encoding encoding);
/* Puts `replacement` wherever `text` has the value. */
void secret_replace(struct buffer *text, const struct secret *secret, struct slice replacement);

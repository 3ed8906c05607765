/*
 * The placeholder of a token that a secret was traded for. It is the secret's own placeholder, a
 * mark, and the token encrypted. So nothing is stored, any process can open it, and every check
 * on the secret applies to the token.
 */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/secret.h"

#define WRAP_MARK ".token."

/*
 * The secret's value and a salt make the key. The agent must not know the salt, or it could test
 * guesses of the value.
 */
struct wrap_key {
    const struct secret *value;
    struct slice salt;
};

/* Appends what follows the secret's placeholder. `issuer` has no space in it. */
MUST_CHECK bool wrap_token(struct wrap_key key, struct slice issuer, const struct secret *token,
                           struct buffer *out);
/* Takes what wrap_token made, and appends its issuer. NULL under another key, or once changed. */
MUST_CHECK struct secret *wrap_open(struct wrap_key key, struct slice text, struct buffer *issuer);

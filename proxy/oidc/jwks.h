/* An issuer's public keys, as a JWK Set (RFC 7517), and checking a token's signature with them. */
#pragma once

#include "proxy/oidc/token.h"

enum {
    JWKS_INPUT_MAX = 256 * 1024,
    JWKS_REDUCED_MAX = 48 * 1024,
    JWKS_KEYS_MAX = 64, /* that can be used */
    JWKS_RSA_BITS_MIN = 2048,
    JWKS_RSA_BITS_MAX = 8192,
};

/*
 * Writes a set again into the empty `out`, with only the keys that can verify a token, and of each
 * only its id and its numbers. Reducing that again changes nothing. A set with no such key, or with
 * a private one, is an error, which quotes none of it.
 */
MUST_CHECK bool jwks_reduce(struct slice text, struct buffer *out, struct error *error);

/* Whether it has the form of a set, whatever its keys are. */
bool jwks_is_set(struct slice text);

enum jwks_result {
    JWKS_FORGED, /* the set has the key that the token names, and that did not sign it */
    JWKS_NO_KEY, /* a newer set might have its key */
    JWKS_SIGNED,
};

MUST_CHECK enum jwks_result jwks_verify(struct slice text, const struct oidc_token *token,
                                        struct error *error);

/* JSON Web Tokens (RFC 7519), signed with a private key in PEM: PKCS #8, PKCS #1 or SEC 1. */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"
#include "tokenizer/secret.h"

/* A text that is empty is left out. */
struct jwt_claims {
    struct slice key_id; /* for the header */
    struct slice issuer, subject, audience, scope;
    int64_t issued_s, expires_s;
};

/* RS256, ES256, ES384, ES512 or EdDSA, as static text. NULL for a key that signs none of them. */
MUST_CHECK const char *jwt_algorithm(const struct secret *key, struct error *error);

/* Each appends to `out`, and no error quotes the key. */
MUST_CHECK bool jwt_sign(struct buffer *out, const struct secret *key,
                         const struct jwt_claims *claims, struct error *error);
/* The form that trades such a token for an access token (RFC 7523 section 2.1). */
MUST_CHECK bool jwt_sign_grant(struct buffer *out, const struct secret *key,
                               const struct jwt_claims *claims, struct error *error);
/* The token by which a GitHub App speaks for itself. */
MUST_CHECK bool jwt_sign_github_app(struct buffer *out, const struct secret *key,
                                    struct slice app_id, int64_t now_s, struct error *error);

/*
 * A workload's token: a JWT (RFC 7519) in the compact form of a JWS (RFC 7515).
 *
 * Debian's libjwt, libjose and cjose are passed over. Each would bring Jansson, a further JSON
 * parser, and many algorithms that are not wanted here into keyd, which holds the master key. What
 * they would do for us is one call to OpenSSL, and the checks around that are ours in any case.
 */
#pragma once

#include "proxy/oidc/object.h"

enum {
    OIDC_TOKEN_MAX = 16 * 1024,
    OIDC_SUBJECT_MAX = 255, /* OpenID Connect Core, section 2 */
    OIDC_KEY_ID_MAX = 255,
    OIDC_LEEWAY_S = 30, /* by which the issuer's clock may differ from ours */
};

enum oidc_algorithm {
    OIDC_RS256,
    OIDC_ES256,
};

const char *oidc_algorithm_name(enum oidc_algorithm algorithm);

/* None of it is to be believed before jwks_verify has passed it. It borrows the token's text. */
struct oidc_token {
    enum oidc_algorithm algorithm;
    char key_id[OIDC_KEY_ID_MAX + 1]; /* empty if it names no key */
    struct slice signed_text;
    struct buffer signature;
    struct slice claims; /* an object, within `payload` */
    struct buffer payload;
};

/* Checks the form and the header. Release the token in any case. */
MUST_CHECK bool oidc_token_parse(struct slice text, struct oidc_token *token, struct error *error);
void oidc_token_release(struct oidc_token *token);

/* Checks what no identity has a say in: the times and the subject. */
MUST_CHECK bool oidc_token_check(const struct oidc_token *token, int64_t now_ms,
                                 char subject[static OIDC_SUBJECT_MAX + 1], struct error *error);

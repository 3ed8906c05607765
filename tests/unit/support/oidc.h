/* An OIDC issuer's keys and tokens. In all of these texts, ' stands for ". */
#pragma once

#include <openssl/evp.h>

#include "proxy/oidc/verifier.h"

#define ISSUER "https://issuer.test"
#define NOW_MS INT64_C(1800000000000)
/* The start of a payload that is valid for a day from NOW_MS. */
#define USUAL_CLAIMS "{'iss':'" ISSUER "','aud':'proxy','sub':'job','exp':1800086400"

/* Every text that these return lasts until many more have been made. */
const char *oidc_quoted(const char *format, ...) PRINTF_LIKE(1, 2);
const char *oidc_base64(struct slice bytes);
/* The members of its JWK, without braces. */
const char *oidc_jwk(const EVP_PKEY *key);
/* A set with this one key. */
const char *oidc_jwks(const EVP_PKEY *key, const char *id);
/* Signed as the key's type demands, whatever the header says. */
const char *oidc_sign(EVP_PKEY *key, const char *header, const char *payload);

void oidc_expect_error(const struct error *error, const char *part);

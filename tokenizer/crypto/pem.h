/*
 * The one reader of private keys and certificates as people bring them: PEM however it was saved or
 * pasted, DER, PKCS #7, or any of these in base64. No error repeats any of the input.
 */
#pragma once

#include <openssl/x509.h>

#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"

/* What one or more inputs held. It owns its objects. Start it as {0}. */
struct pem {
    STACK_OF(X509) * certificates; /* in the order of the input */
    EVP_PKEY *key;
    bool key_is_pkcs8;
    const char *key_problem; /* it matters only to a caller that needs the key */
    const char *other;       /* names something else that was there, such as "a public key" */
};

/* Adds to `pem`. One damaged certificate fails the whole input, as does input of no known form. */
MUST_CHECK bool pem_read(struct pem *pem, struct slice input, struct error *error);
void pem_release(struct pem *pem);

/* If it is lacking, the error says what was there instead. */
MUST_CHECK bool pem_require_key(const struct pem *pem, struct error *error);
MUST_CHECK bool pem_require_certificate(const struct pem *pem, struct error *error);

/* As plain PEM, in the structure in which it came. */
void pem_append_key(struct buffer *out, const struct pem *pem);

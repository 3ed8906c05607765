/* Building X.509 certificates that the strictest clients accept (RFC 5280). Private to ca/. */
#pragma once

#include <openssl/types.h>
#include <time.h>

/* Both belong to the caller, and are NULL if OpenSSL fails. */
X509 *certificate_new_root(EVP_PKEY *key, time_t not_before, time_t not_after);
X509 *certificate_new_leaf(X509 *issuer, EVP_PKEY *issuer_key, const char *host, EVP_PKEY *key,
                           time_t not_before, time_t not_after);

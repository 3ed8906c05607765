/* Taking over a CA that someone else made, such as a company's intermediate. */
#pragma once

#include <openssl/x509.h>

#include "ca/root.h"

enum {
    CA_PROBLEM_SIZE = 400
};

/*
 * The certificates are the key's own and its issuers up to a root, in any order. Both stay the
 * caller's. Refuses a CA whose leaves strict clients would reject at `now`.
 */
__attribute__((warn_unused_result)) struct ca_root *ca_import(STACK_OF(X509) * certificates,
                                                              EVP_PKEY *key, time_t now,
                                                              char problem[static CA_PROBLEM_SIZE]);

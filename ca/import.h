/* Taking over a CA that someone else made, such as a company's intermediate. */
#pragma once

#include "ca/root.h"

enum {
    CA_PROBLEM_SIZE = 400
};

/*
 * `pem` holds one private key, its certificate and that one's issuers up to a root, in any order.
 * The caller wipes it. Refuses a CA whose leaves strict clients would reject at `now`.
 */
__attribute__((warn_unused_result)) struct ca_root *
ca_import_pem(const char *pem, size_t length, time_t now, char problem[static CA_PROBLEM_SIZE]);

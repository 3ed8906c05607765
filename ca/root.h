/* The certificate authority: a root certificate and its key. It never changes once made. */
#pragma once

#include <openssl/types.h>

struct ca_root;

void ca_root_free(struct ca_root **root);
/* Belongs to the root. */
X509 *ca_root_certificate(const struct ca_root *root);

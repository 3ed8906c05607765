/* How servers are verified, and the TLS sessions that may be resumed. Threads share it. */
#pragma once

#include <openssl/types.h>

#include "proxy/base/address.h"
#include "tokenizer/base/error.h"

enum {
    TRUST_FILE_MAX = 16 << 20
};

struct trust;

/* Trusts the system's roots. It reads them all now, so that no handshake opens a file. */
MUST_CHECK struct trust *trust_new(struct error *error);
/* Trusts only what trust_add gives it. */
MUST_CHECK struct trust *trust_new_empty(struct error *error);
void trust_free(struct trust **trust);
/* Also trusts the certificates in a file's content. Only before the first trust_client. */
MUST_CHECK bool trust_add(struct trust *trust, struct slice content, struct error *error);

/* A TLS client whose handshake succeeds only with `destination`. NULL without memory. */
MUST_CHECK SSL *trust_client(struct trust *trust, const struct destination *destination,
                             bool offer_http2);

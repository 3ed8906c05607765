/* The TLS server that clients meet inside a tunnel. Threads share it. */
#pragma once

#include "proxy/exchange/client.h"
#include "proxy/store/home.h"

struct interceptor;

MUST_CHECK struct interceptor *interceptor_new(const struct home *home, struct error *error);
void interceptor_free(struct interceptor **interceptor);

/* The CA's certificate. It belongs to the interceptor. */
struct slice interceptor_ca_pem(const struct interceptor *interceptor);

/* The handshake fills in the tunnel's `sni_differs`. NULL without memory. */
MUST_CHECK SSL *interceptor_accept(struct interceptor *interceptor, struct tunnel *tunnel);

/* The TLS server that clients meet inside a tunnel, and on a TLS listener. Threads share it. */
#pragma once

#include "ca/signer.h"
#include "proxy/exchange/client.h"
#include "tokenizer/base/error.h"

struct interceptor;

/* The signer must outlive it. */
MUST_CHECK struct interceptor *interceptor_new(struct ca_signer *signer, struct error *error);
void interceptor_free(struct interceptor **interceptor);

/* The handshake fills in the tunnel's `sni_differs`. NULL without memory. */
MUST_CHECK SSL *interceptor_accept(struct interceptor *interceptor, struct tunnel *tunnel);
/* For a redirected client, whose SNI becomes its tunnel's host. It must outlive the handshake. */
MUST_CHECK SSL *interceptor_divert(struct interceptor *interceptor, struct client *client);
/* For a client of a TLS listener, who came to `local`. That must outlive the handshake. */
MUST_CHECK SSL *interceptor_greet(struct interceptor *interceptor, struct ip *local);

/*
 * What keyd does for the consoles of its home, its own and those of other servers: it keeps agents
 * away from their addresses, and from certificates for their names.
 */
#pragma once

#include "proxy/keyd/keyd.h"

/* What a leaf names in place of a console. No client accepts it, and some show it. */
#define STAND_IN_NAME "reserved-for-the-console.invalid"

struct console_claims {
    struct text_list closed;   /* as in `struct ipc_sync` */
    struct text_list reserved; /* the names and addresses in certificates from our CA */
};

/* Fills zeroed claims. Those of this server are there even if the store cannot be read. */
MUST_CHECK bool console_claims_read(struct console_claims *claims, const struct keyd *keyd,
                                    struct error *error);
void console_claims_release(struct console_claims *claims);

/* Whether the worker may have a leaf for `host`, which is an IP literal or a canonical name. */
bool worker_may_have_leaf(const struct keyd *keyd, const char *host, bool is_for_listener);

/* Answers IPC_CONSOLE_CERTIFICATE. */
MUST_CHECK bool console_certify(const struct keyd *keyd, struct ipc_certificate *wanted,
                                struct error *error);

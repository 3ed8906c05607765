/*
 * The privileged side of a running proxy. It alone uses the store and the lasting keys: it loads
 * the policy for the workers, signs for them, and answers the requests of proxy/ipc/request.h.
 */
#pragma once

#include "ca/signer.h"
#include "proxy/audit/writer.h"
#include "proxy/ipc/request.h"
#include "proxy/keyd/reloader.h"

/* What workers get of it. All of it belongs to the keyd. */
struct keyd {
    struct ipc_peer peer;
    struct ca_signer *signer;
    struct audit_writer *audit;

    const struct home *home;
    const struct overlay *overlay;
    struct reloader *reloader;
};

/* See reloader_new for the arguments. */
MUST_CHECK struct keyd *keyd_start(struct home *home, const struct overlay *overlay,
                                   struct snapshot *part, struct error *error);
/* After the workers have stopped. It waits for their last requests. */
void keyd_free(struct keyd **keyd);

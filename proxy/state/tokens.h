/*
 * What traffic adds to the records of secrets: tokens that were captured or minted, and notes on
 * where a secret has been. proxy/ipc/request.h describes each request. All of this waits for the
 * disk.
 */
#pragma once

#include "proxy/audit/writer.h"
#include "proxy/ipc/request.h"
#include "proxy/policy/snapshot/overlay.h"
#include "proxy/store/store.h"

struct state {
    struct store *store;
    struct audit_writer *audit;
    const struct overlay *overlay; /* may be NULL */
};

/*
 * Also deletes the agent's captured secrets that have expired, and past the limit those that were
 * issued longest ago. Fails if the agent or a capture is gone.
 */
MUST_CHECK bool capture_store(const struct state *state, struct ipc_capture *capture,
                              struct error *error);

MUST_CHECK bool renewal_begin(const struct state *state, struct ipc_renewal *renewal, int *lock,
                              struct error *error);
/* It gives up the lock. After a failure it may be called again. */
MUST_CHECK bool renewal_end(const struct state *state, const struct ipc_renewal *renewal, int *lock,
                            struct error *error);

MUST_CHECK bool note_returns(const struct state *state, const struct ipc_notes *notes,
                             struct error *error);
MUST_CHECK bool note_realm(const struct state *state, const struct ipc_notes *notes,
                           struct error *error);

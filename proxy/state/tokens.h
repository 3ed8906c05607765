/*
 * What traffic adds to the records of secrets: tokens that were captured or minted, and notes on
 * where a secret has been. proxy/ipc/request.h describes each request. All of this waits for the
 * disk. A request may come from a worker that has been taken over, so it is checked against the
 * stored records, and can change no rule, grant or destination.
 */
#pragma once

#include "proxy/ipc/request.h"
#include "proxy/policy/snapshot/overlay.h"
#include "proxy/store/home.h"

struct state {
    const struct home *home;
    const struct overlay *overlay; /* may be NULL */
};

/* Fails if the record was removed, even if another has taken its name. */
MUST_CHECK bool state_get(const struct record_type *type, struct store_txn *txn,
                          const struct record_ref *ref, struct record *record, struct error *error);

/*
 * Also deletes the agent's captured secrets that have expired, and past the limit those that were
 * issued longest ago. Fails if the agent or a capture is gone.
 */
MUST_CHECK bool capture_store(const struct state *state, struct ipc_capture *capture,
                              struct error *error);

MUST_CHECK bool renewal_begin(const struct state *state, struct ipc_renewal *renewal, int *lock,
                              struct error *error);
/* Its caller still holds the lock. After a failure it may be called again. */
MUST_CHECK bool renewal_end(const struct state *state, const struct ipc_renewal *renewal,
                            struct error *error);

MUST_CHECK bool note_returns(const struct state *state, const struct ipc_notes *notes,
                             struct error *error);
MUST_CHECK bool note_realm(const struct state *state, const struct ipc_notes *notes,
                           struct error *error);

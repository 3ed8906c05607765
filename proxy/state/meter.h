/*
 * What secrets and agents have used of their limits, for all threads and processes on one home.
 *
 * Each has a file in `meters/`, named by its uid, and under --tokens a ledger beside it. These are
 * not in the store, where every commit makes all workers look for a new policy. All of this blocks:
 * it is not for an event loop.
 */
#pragma once

#include "proxy/ipc/request.h"
#include "proxy/state/ledger.h"
#include "proxy/store/home.h"

/*
 * One process's part in a ledger. This is the original, and is copied to the ledger whenever the
 * process opens that. So what a failed write has left there is put right by the next.
 */
struct meter_share {
    struct ledger_hold hold;
    /* Of the settlements that are not yet written. */
    bool has_settled;
    uint64_t owed;
};

/* Draws a name for holds. They count for as long as `*lock` is open. */
MUST_CHECK bool meter_holder_new(const struct home *home, uint64_t *holder, int *lock,
                                 struct error *error);

/* Fills in the meters of a charge, by the limits that are stored. */
MUST_CHECK bool meters_list(const struct home *home, struct ipc_meter *charge, struct error *error);
/*
 * Counts the charge on all of its meters or on none, and fills in the verdict. Each meter that has
 * a budget needs its share, which grows by the charge. A use is on the disk when this returns.
 */
MUST_CHECK bool meters_charge(const struct home *home, struct ipc_meter *charge,
                              struct meter_share *const shares[], struct error *error);
/* Writes the shares to their ledgers, and gives back a use to each meter that counts them. */
MUST_CHECK bool meters_settle(const struct home *home, const struct meters *meters,
                              struct meter_share *const shares[], struct error *error);

MUST_CHECK bool meter_read_uses(const struct home *home, const struct record *record, int64_t *used,
                                struct error *error);
/* What is spent within the budget's window, without the calls in flight. */
MUST_CHECK bool meter_read_tokens(const struct home *home, const struct record *record,
                                  struct rate budget, uint64_t *spent, struct error *error);

/*
 * What secrets and agents have used of their limits, for all threads and processes on one home.
 *
 * Each has a file in `meters/`, named by its uid. These are not in the store, where every commit
 * makes all workers look for a new policy. All of this blocks: it is not for an event loop.
 */
#pragma once

#include "proxy/ipc/request.h"
#include "proxy/store/home.h"

/*
 * Counts one request on the meters of its agent and its secrets, or on none, by the limits that are
 * stored. It fills in the answer. A use is on the disk when this returns.
 */
MUST_CHECK bool meters_charge(const struct home *home, struct ipc_meter *charge,
                              struct error *error);
/* Gives back the uses of a charge, for a request that was never sent. */
MUST_CHECK bool meters_refund(const struct home *home, const struct meters *meters,
                              struct error *error);

MUST_CHECK bool meter_read_uses(const struct home *home, const struct record *record, int64_t *used,
                                struct error *error);

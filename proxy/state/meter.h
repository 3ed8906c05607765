/*
 * What secrets and agents have used of their limits, for all threads and processes on one home.
 *
 * Each has a file in `meters/`, named by meter_name, and under --tokens a ledger beside it. These
 * are not in the store, where every commit makes all workers look for a new policy. All of this
 * blocks: it is not for an event loop.
 */
#pragma once

#include "proxy/ipc/request.h"
#include "proxy/state/ledger.h"
#include "proxy/store/home.h"

/*
 * It is the uid of a secret or an agent. But the agents that one subject has enrolled share a
 * meter, which outlasts them, so that enrolling again resets no limit.
 */
void meter_name(const struct record_type *type, const struct record *record,
                char name[static RECORD_UID_SIZE]);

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
MUST_CHECK bool meter_read_tokens(const struct home *home, const struct record_type *type,
                                  const struct record *record, struct rate budget, uint64_t *spent,
                                  struct error *error);

/* Removes the files of a record that is gone, unless they are its subject's. It may have none. */
void meter_remove(const struct home *home, const struct record *record);

struct subject_meter {
    char name[RECORD_UID_SIZE];
};

/* Removes each subject's meter that is not in use, and has counted nothing within the window. */
MUST_CHECK bool meters_tidy_subjects(const struct home *home, struct subject_meter *in_use,
                                     size_t count, int64_t window_ms, struct error *error);

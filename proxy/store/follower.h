/* Follows the changes to the policy's records, from one transaction to a later one. */
#pragma once

#include "proxy/store/store.h"

/* Remembers which version of each record of the policy its user has been shown. */
struct store_follower;

struct store_observer {
    /* All that was shown before is void, and every record follows. */
    bool (*restart)(void *context, struct error *error);
    /* `value.data` is NULL for a record that is gone. */
    bool (*change)(void *context, enum store_table table, struct slice key, struct slice value,
                   struct error *error);
    void *context;
};

/*
 * Shows the observer what has changed since the last call, at a cost that depends on that alone.
 * If it returns true, all that has been shown adds up to exactly what the last commit left. Start
 * `*follower` as NULL.
 */
MUST_CHECK bool store_follow(struct store_txn *txn, struct store_follower **follower,
                             const struct store_observer *observer, struct error *error);
void store_follower_free(struct store_follower **follower);

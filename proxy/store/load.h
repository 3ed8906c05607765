/*
 * Snapshots of what the store holds. Each comes with one reference. Any damaged record among those
 * that are read fails the load. An overlay may be NULL, and must outlive the snapshot.
 */
#pragma once

#include "proxy/policy/snapshot/snapshot.h"
#include "proxy/store/follower.h"
#include "proxy/store/home.h"

/* All of the policy, verified. This thread must hold no transaction. */
MUST_CHECK struct snapshot *snapshot_load(const struct home *home, const struct overlay *overlay,
                                          struct error *error);

/* What a series of loads remembers, so that each reads only what has changed. Start it as {0}. */
struct policy_loader {
    const struct overlay *overlay;
    struct snapshot *snapshot; /* the last that loaded, or one of the same policy */

    struct store_follower *follower;
};

/* Makes `snapshot` all that a transaction sees, though it be never committed. */
MUST_CHECK bool policy_loader_update(struct policy_loader *loader, struct store_txn *txn,
                                     struct error *error);
void policy_loader_release(struct policy_loader *loader);
/* The same in one step. */
MUST_CHECK struct snapshot *snapshot_preview(struct store_txn *txn, struct error *error);

/*
 * These two read a part, through the store's index, and so cost the same however many agents there
 * are. Their records are authentic, but nothing shows that none is missing or stale. So they are
 * for advice and for masking, and no request may be decided by them.
 */

/* Every secret, and what else concerns one agent; or with NULL, what concerns all of them. */
MUST_CHECK struct snapshot *snapshot_load_for_agent(const struct home *home, const char *agent,
                                                    const struct overlay *overlay,
                                                    struct error *error);
/* Enough to scan or mask `text` as a whole snapshot would. */
MUST_CHECK struct snapshot *snapshot_load_for_text(struct store_txn *txn, struct slice text,
                                                   struct error *error);

/* Errors quote what was asked. This replaces one that holds a secret of the home's. */
void error_keep_secrets_out(const struct home *home, struct error *error);

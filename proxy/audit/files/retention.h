/*
 * Compresses and prunes the log's finished files, also on a full disk. Writers and readers may be
 * at work meanwhile. Both hold the folder's lock, which keeps them from each other and from a
 * verifier.
 */
#pragma once

#include "proxy/audit/files/catalog.h"

struct audit_retention_result {
    uint64_t files;
    uint64_t bytes_before, bytes_after;
    uint64_t damaged;       /* files that a pruning left, since damage hides their age */
    uint64_t without_inode; /* and those that it left for want of an inode */
};

/* Adds what it has done to `result`, even if it then fails. */
MUST_CHECK bool audit_compress(const struct home *home, struct audit_progress progress,
                               struct audit_retention_result *result, struct error *error);

struct audit_pruning {
    const char *actor; /* who asks, for the record */
    int64_t before_ms;
    bool is_dry_run; /* only count */
    struct audit_progress progress;
};

/* Removes each chain's oldest files, while all their records are older. It signs that first. */
MUST_CHECK bool audit_prune(struct home *home, const struct audit_pruning *pruning,
                            struct audit_retention_result *result, struct error *error);

/* Whether a line is the record of a pruning, and then the first file that this left to a chain. */
MUST_CHECK bool audit_pruning_parse(struct slice text, struct audit_name *first_kept);

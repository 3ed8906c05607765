/* Removing the log's old files, also from a full disk. Writers and readers may be at work. */
#pragma once

#include "proxy/audit/files/retention.h"

struct audit_pruning {
    int64_t before_ms;
    bool is_rehearsal; /* only count */
    struct audit_progress progress;
};

/*
 * Removes each chain's oldest files, while all their records are older. It signs that first.
 */
MUST_CHECK bool audit_prune(struct home *home, const struct audit_pruning *pruning,
                            struct audit_haul *haul, struct error *error);

/* Whether a line is the record of a pruning, and then the first file that this left to a chain. */
MUST_CHECK bool audit_pruning_parse(struct slice text, struct audit_name *first_kept);

/* What an operator can do with finished files. Writers and readers may be at work meanwhile. */
#pragma once

#include "proxy/audit/catalog.h"
#include "proxy/audit/progress.h"

struct audit_haul {
    uint64_t files;
    uint64_t bytes_before, bytes_after;
    uint64_t doubted; /* files that a pruning left, since damage hides their age */
};

struct audit_pruning {
    int64_t before_ms;
    bool is_rehearsal; /* only count */
    struct audit_progress progress;
};

/* Both add what they have done to `haul`, even if they then fail. */
MUST_CHECK bool audit_compress(const struct home *home, struct audit_progress progress,
                               struct audit_haul *haul, struct error *error);
/* Removes each chain's oldest files, while all their records are older. It records that first. */
MUST_CHECK bool audit_prune(struct home *home, const struct audit_pruning *pruning,
                            struct audit_haul *haul, struct error *error);

/* Whether a line is the record of a pruning, and then the first file that this left to a chain. */
MUST_CHECK bool audit_pruning_parse(struct slice text, struct audit_name *first_kept);
/* Holds off pruning until the result is closed. It is -1 if the folder cannot be locked. */
MUST_CHECK int audit_shelf_steady(const char *folder);

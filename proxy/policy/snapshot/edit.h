/*
 * Making the next snapshot from the last one and the records that changed. The cost depends on
 * those records alone, with one exception: when a secret goes, or changes where it may go, every
 * agent is looked at to find its holders.
 */
#pragma once

#include "proxy/policy/snapshot/snapshot.h"

struct snapshot_edit;

/* `from` is NULL to begin with no records. The overlay may be NULL, and must outlive the result. */
MUST_CHECK struct snapshot_edit *snapshot_edit_begin(const struct snapshot *from,
                                                     const struct overlay *overlay,
                                                     struct error *error);
/* Accepts NULL; fits SCOPED. After any failure, this is all that is left to do. */
void snapshot_edit_free(struct snapshot_edit **edit);

/* Adds or replaces a record, given in its stored form; or with `text.data` NULL removes it. */
MUST_CHECK bool snapshot_edit_set(struct snapshot_edit *edit, const struct record_type *type,
                                  struct slice name, struct slice text, struct error *error);
/* Adds or replaces a copy of each. */
MUST_CHECK bool snapshot_edit_add(struct snapshot_edit *edit, const struct record_type *type,
                                  struct record_array records, struct error *error);

enum snapshot_extent {
    SNAPSHOT_WHOLE, /* a record that refers to one which is not there is an error */
    SNAPSHOT_PART,  /* such a reference is ignored */
};

/* Applies the overlay, and returns the snapshot with one reference. */
MUST_CHECK struct snapshot *snapshot_edit_finish(struct snapshot_edit *edit, uint64_t generation,
                                                 enum snapshot_extent extent, struct error *error);

/*
 * Scans take two passes until the matcher is merged: see guard_set.h. Merging costs as much as
 * indexing every value, so the policy may have moved on by its end, and the present snapshot then
 * adopts the merged one's matcher. Both return the same policy as `snapshot`, or NULL without
 * memory.
 */
size_t snapshot_unmerged(const struct snapshot *snapshot);
MUST_CHECK struct snapshot *snapshot_merge(const struct snapshot *snapshot);
MUST_CHECK struct snapshot *snapshot_adopt(const struct snapshot *snapshot,
                                           const struct snapshot *merged);

/*
 * The values that the leak guard looks for, indexed. It is one set for all agents: every secret
 * with its old values, the tokens that were minted or captured, and the agents' keys.
 *
 * Indexing them all takes time, so a set has two levels: a large one that many sets share, and a
 * log of what was added and removed since, which alone is indexed after a change. A merge, which
 * may take its time on another thread, makes one level of them again and lets removed values go.
 *
 * A set never changes. Each function that returns one gives a reference, or NULL without memory.
 */
#pragma once

#include "proxy/policy/snapshot/compiled.h"

struct guard_set;

struct guard_change {
    const struct compiled *record;
    bool is_removal;
};

/* `set` is NULL for an empty one. The changes must then all be additions, and make one level. */
MUST_CHECK struct guard_set *guard_set_apply(const struct guard_set *set,
                                             const struct guard_change *changes, size_t count);
MUST_CHECK struct guard_set *guard_set_merge(const struct guard_set *set);
/*
 * The same values as `set`, on the large level of `merged`. That is the merge of an earlier state
 * of `set`; if it is of some other set, the result is `set` itself.
 */
MUST_CHECK struct guard_set *guard_set_adopt(const struct guard_set *set,
                                             const struct guard_set *merged);
/* Both accept NULL. */
struct guard_set *guard_set_retain(const struct guard_set *set);
void guard_set_release(struct guard_set **set);

/* How many changes wait for a merge. */
size_t guard_set_unmerged(const struct guard_set *set);
/* For MATCHER_SHARED, or for MATCHER_SHORT, which is NULL if no value has a short part. */
const struct matcher *guard_set_matcher(const struct guard_set *set, enum matcher_scope scope);

#include "proxy/policy/snapshot/guard_set.h"

#include <stdlib.h>

/* The large level is itself a set, whose log holds the addition of each of its records. */
struct guard_set {
    atomic_size_t references;
    struct guard_set *base; /* NULL for a set of one level */
    /* Sets that stem from one another have the same origin, and number their changes alike. */
    uint64_t origin, changes_so_far;
    struct matcher *shared, *short_parts;
    size_t count;
    struct guard_change log[]; /* it holds a reference to each record */
};

struct guard_set *guard_set_retain(const struct guard_set *set)
{
    struct guard_set *shared = (struct guard_set *)set;
    if (shared)
        atomic_fetch_add_explicit(&shared->references, 1, memory_order_relaxed);
    return shared;
}

void guard_set_release(struct guard_set **set)
{
    struct guard_set *self = *set;
    *set = NULL;
    if (!self || atomic_fetch_sub_explicit(&self->references, 1, memory_order_acq_rel) > 1)
        return;
    matcher_free(&self->shared);
    matcher_free(&self->short_parts);
    for (size_t i = 0; i < self->count; i++)
        compiled_release(self->log[i].record);
    guard_set_release(&self->base);
    free(self);
}

size_t guard_set_unmerged(const struct guard_set *set)
{
    return set->base ? set->count : 0;
}

const struct matcher *guard_set_matcher(const struct guard_set *set, enum matcher_scope scope)
{
    return scope == MATCHER_SHORT ? set->short_parts : set->shared;
}

static struct guard_set *set_new(const struct guard_set *base, uint64_t origin,
                                 uint64_t changes_so_far, size_t room)
{
    struct guard_set *set = calloc(1, sizeof *set + room * sizeof *set->log);
    if (set) {
        atomic_init(&set->references, 1);
        set->base = guard_set_retain(base);
        set->origin = origin;
        set->changes_so_far = changes_so_far;
    }
    return set;
}

static void append(struct guard_set *set, const struct guard_change *changes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        compiled_retain(changes[i].record);
        set->log[set->count++] = changes[i];
    }
}

/* The records that a log removes, sorted. The log keeps them alive, so no address is used twice. */
struct guard_removals {
    const void **records;
    size_t count;
};

static int compare_addresses(const void *left, const void *right)
{
    uintptr_t a = (uintptr_t) * (const void *const *)left;
    uintptr_t b = (uintptr_t) * (const void *const *)right;
    return (a > b) - (a < b);
}

static bool list_removals(const struct guard_set *set, struct guard_removals *removals)
{
    *removals = (struct guard_removals){calloc(set->count + 1, sizeof(void *)), 0};
    if (!removals->records)
        return false;
    for (size_t i = 0; i < set->count; i++) {
        if (set->log[i].is_removal)
            removals->records[removals->count++] = set->log[i].record;
    }
    qsort(removals->records, removals->count, sizeof(void *), compare_addresses);
    return true;
}

static bool is_removed(const struct guard_removals *removals, const void *record)
{
    return bsearch(&record, removals->records, removals->count, sizeof(void *), compare_addresses);
}

static bool index_level(struct guard_set *set, const struct guard_removals *removals,
                        enum matcher_scope scope, struct matcher **matcher)
{
    SCOPED(buffer_release_public) struct buffer list = BUFFER_UP_TO(SIZE_MAX / 2);
    for (size_t i = 0; i < set->count; i++) {
        const struct compiled *record = set->log[i].record;
        if ((scope != MATCHER_SHORT || record->has_short_part) && !is_removed(removals, record))
            buffer_append(&list, (struct slice){(const char *)record->guarded,
                                                record->guarded_count * sizeof *record->guarded});
    }
    const struct matcher_entry *entries = (const void *)buffer_view(&list).data;
    size_t count = buffer_length(&list) / sizeof *entries;
    const struct matcher_base base = {set->base ? guard_set_matcher(set->base, scope) : NULL,
                                      removals->records, removals->count};
    if (list.failed || (scope == MATCHER_SHORT && !count && !base.matcher))
        return !list.failed;
    *matcher = base.matcher ? matcher_new_over(base, entries, count, scope)
                            : matcher_new(entries, count, scope);
    return *matcher != NULL;
}

/* Takes a set whose log is complete. */
static struct guard_set *finish(struct guard_set *set)
{
    struct guard_removals removals = {0};
    if (set && !(list_removals(set, &removals) &&
                 index_level(set, &removals, MATCHER_SHARED, &set->shared) &&
                 index_level(set, &removals, MATCHER_SHORT, &set->short_parts)))
        guard_set_release(&set);
    free(removals.records);
    return set;
}

struct guard_set *guard_set_apply(const struct guard_set *set, const struct guard_change *changes,
                                  size_t count)
{
    static atomic_uint_fast64_t origins;
    if (set && !count)
        return guard_set_retain(set);
    size_t kept = set ? guard_set_unmerged(set) : 0;
    struct guard_set *next = set ? set_new(kept ? set->base : set, set->origin,
                                           set->changes_so_far + count, kept + count)
                                 : set_new(NULL, ++origins, 0, count);
    if (next && kept)
        append(next, set->log, kept);
    if (next)
        append(next, changes, count);
    return finish(next);
}

struct guard_set *guard_set_merge(const struct guard_set *set)
{
    if (!set->base)
        return guard_set_retain(set);
    const struct guard_set *const levels[] = {set->base, set};
    struct guard_removals removals = {0};
    struct guard_set *merged =
        list_removals(set, &removals)
            ? set_new(NULL, set->origin, set->changes_so_far, set->base->count + set->count)
            : NULL;
    for (size_t level = 0; merged && level < COUNT_OF(levels); level++) {
        for (size_t i = 0; i < levels[level]->count; i++) {
            if (!is_removed(&removals, levels[level]->log[i].record))
                append(merged, &levels[level]->log[i], 1);
        }
    }
    free(removals.records);
    return finish(merged);
}

struct guard_set *guard_set_adopt(const struct guard_set *set, const struct guard_set *merged)
{
    uint64_t since = set->changes_so_far - merged->changes_so_far;
    if (set->origin != merged->origin || since > guard_set_unmerged(set))
        return guard_set_retain(set);
    return guard_set_apply(merged, set->log + set->count - since, since);
}

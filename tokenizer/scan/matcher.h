/* An index of secrets and their placeholders. It never changes, so threads may share it. */
#pragma once

#include "tokenizer/secret.h"

/* Where a value came from. Rules say which of the last two a scan looks for. */
enum value_source {
    VALUE_REGISTERED,
    VALUE_ISSUED,     /* by an endpoint or by the proxy: a token, a signature, an agent's key */
    VALUE_SUBSTITUTE, /* no secret, but the placeholder or the mask that took the place of one */
};

/* All of it is borrowed, and must outlive the matcher. */
struct matcher_entry {
    const char *name;
    const struct secret *value;
    struct slice placeholder; /* may be empty */
    enum value_source source;
    bool is_old;       /* a rotation has replaced the value */
    const void *owner; /* only compared: see matcher_new_over */
};

enum matcher_scope {
    /* For all traffic. Of a value that is not guardable, only the placeholder is looked for. */
    MATCHER_SHARED,
    /* For the traffic that a value belongs to, however short it is. Cheap to build. */
    MATCHER_OWN,
    /*
     * Only the private parts that are too short for all traffic, and no placeholders. No agent may
     * learn what it finds, or it could test guesses.
     */
    MATCHER_SHORT,
};

struct matcher;

/* The array itself need not outlive the call. NULL without memory. */
MUST_CHECK struct matcher *matcher_new(const struct matcher_entry *entries, size_t count,
                                       enum matcher_scope scope);

/* An earlier matcher of the same scope, less the entries that have gone since it was built. */
struct matcher_base {
    const struct matcher *matcher; /* from matcher_new; it must outlive the new one */
    const void *const *removed;    /* the owners of those entries, in any order; copied */
    size_t removed_count;
};

/*
 * Finds what is left of `base` and the new entries, at a cost that does not grow with the base. It
 * searches in two passes, so its user replaces it by one from matcher_new before long. What a
 * removed entry points to is never read, so it may be freed once the base is no longer used alone.
 */
MUST_CHECK struct matcher *matcher_new_over(struct matcher_base base,
                                            const struct matcher_entry *entries, size_t count,
                                            enum matcher_scope scope);

/* Wipes the index and sets the pointer to NULL. */
void matcher_free(struct matcher **matcher);

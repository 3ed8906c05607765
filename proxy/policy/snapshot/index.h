/*
 * A map from a scope and a key, both texts, to any number of values. It borrows the texts, so they
 * belong inside the value. The keys are the operator's, so a peer cannot choose them to collide.
 *
 * It is a hash trie whose copies share their nodes: a copy costs nothing, and a change copies only
 * the path to what changes. So other threads may go on reading one copy while another is changed.
 */
#pragma once

#include "tokenizer/base/slice.h"

/* How an index treats its keys and values. Any member may be left out. */
struct index_type {
    bool ignores_case;
    /* Of the values of one key. By default the oldest comes first. */
    int (*order)(const void *a, const void *b);
    /* For an index that keeps its values alive. */
    void (*retain)(const void *value);
    void (*release)(const void *value);
};

/* Start it with its type alone. */
struct index {
    const struct index_type *type;
    struct index_node *root;
};

struct index_entry {
    struct slice scope, key;
    const void *value;
};

struct index index_copy(const struct index *index);
void index_release(struct index *index);

/* False without memory. To remove an entry that is not there is no error. */
MUST_CHECK bool index_add(struct index *index, struct index_entry entry);
MUST_CHECK bool index_remove(struct index *index, struct index_entry entry);

/* The entries of one key, in order, and then NULL. */
const struct index_entry *index_first(const struct index *index, struct slice scope,
                                      struct slice key);
const struct index_entry *index_next(const struct index *index, const struct index_entry *entry);
#define INDEX_FOREACH(entry, index, scope, key)                                     \
    for (const struct index_entry *(entry) = index_first(index, scope, key); entry; \
         (entry) = index_next(index, entry))
/* The first value of a key with no scope, or NULL. */
const void *index_get(const struct index *index, struct slice key);

/* Visits the value of every entry, in no order. */
void index_each(const struct index *index, void (*visit)(void *context, const void *value),
                void *context);

/*
 * A hash table from a scope and a text to any number of values. It borrows all three. The keys are
 * the operator's, so a peer cannot choose them to collide. Start one as {0}.
 */
#pragma once

#include "tokenizer/base/slice.h"

struct index_node {
    const void *scope;
    struct slice key;
    const void *value;
    uint32_t hash;
    uint32_t next; /* a node's position plus one, or 0 */
};

struct index {
    bool ignore_case;

    struct index_node *nodes;
    uint32_t *buckets;
    uint32_t count, capacity;
};

/* False without memory. */
MUST_CHECK bool index_add(struct index *index, const void *scope, struct slice key,
                          const void *value);
void index_release(struct index *index);

/* The nodes of one key, latest first, and then NULL. */
const struct index_node *index_first(const struct index *index, const void *scope,
                                     struct slice key);
const struct index_node *index_next(const struct index *index, const struct index_node *node);
/* The latest value, or NULL. */
const void *index_get(const struct index *index, const void *scope, struct slice key);

#include "proxy/policy/index.h"

#include <stdlib.h>

enum {
    CAPACITY_MIN = 64,
    CAPACITY_MAX = 1 << 30
};

/* FNV-1a, blind to the case of letters, and with its high bits mixed into the low ones. */
static uint32_t hash_of(const void *scope, struct slice key)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325) ^ (uintptr_t)scope;
    for (size_t i = 0; i < key.length; i++)
        hash = (hash ^ ((unsigned char)key.data[i] | 0x20U)) * UINT64_C(0x100000001b3);
    return (uint32_t)((hash ^ hash >> 32) * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}

static void link_node(struct index *index, uint32_t position)
{
    uint32_t *bucket = &index->buckets[index->nodes[position].hash & (index->capacity - 1)];
    index->nodes[position].next = *bucket;
    *bucket = position + 1;
}

static bool grow(struct index *index)
{
    if (index->capacity >= CAPACITY_MAX)
        return false;
    uint32_t capacity = index->capacity ? index->capacity * 2 : CAPACITY_MIN;
    struct index_node *nodes = reallocarray(index->nodes, capacity, sizeof *nodes);
    if (!nodes)
        return false;
    index->nodes = nodes;
    uint32_t *buckets = calloc(capacity, sizeof *buckets);
    if (!buckets)
        return false;
    free(index->buckets);
    index->buckets = buckets;
    index->capacity = capacity;
    for (uint32_t i = 0; i < index->count; i++)
        link_node(index, i);
    return true;
}

bool index_add(struct index *index, const void *scope, struct slice key, const void *value)
{
    if (index->count == index->capacity && !grow(index))
        return false;
    index->nodes[index->count] = (struct index_node){scope, key, value, hash_of(scope, key), 0};
    link_node(index, index->count++);
    return true;
}

void index_release(struct index *index)
{
    free(index->nodes);
    free(index->buckets);
    *index = (struct index){0};
}

static const struct index_node *search(const struct index *index, uint32_t link,
                                       const struct index_node *like)
{
    while (link) {
        const struct index_node *node = &index->nodes[link - 1];
        if (node->hash == like->hash && node->scope == like->scope &&
            (index->ignore_case ? slice_equal_nocase : slice_equal)(node->key, like->key))
            return node;
        link = node->next;
    }
    return NULL;
}

const struct index_node *index_first(const struct index *index, const void *scope, struct slice key)
{
    if (!index->count)
        return NULL;
    struct index_node like = {.scope = scope, .key = key, .hash = hash_of(scope, key)};
    return search(index, index->buckets[like.hash & (index->capacity - 1)], &like);
}

const struct index_node *index_next(const struct index *index, const struct index_node *node)
{
    return search(index, node->next, node);
}

const void *index_get(const struct index *index, const void *scope, struct slice key)
{
    const struct index_node *node = index_first(index, scope, key);
    return node ? node->value : NULL;
}

#include "proxy/policy/snapshot/index.h"

#include <stdlib.h>
#include <string.h>

enum {
    CAPACITY_MIN = 64,
    CAPACITY_MAX = 1 << 30
};

static uint64_t mix(uint64_t hash, uint64_t bytes)
{
    hash = (hash ^ (bytes | UINT64_C(0x2020202020202020))) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

/* Blind to the case of letters. It runs at every offset of a credential, so it takes whole words.
 */
static uint32_t hash_of(const void *scope, struct slice key)
{
    uint64_t hash = (uintptr_t)scope;
    uint64_t word = 0;
    size_t at = 0;
    for (; key.length - at >= sizeof word; at += sizeof word) {
        memcpy(&word, key.data + at, sizeof word);
        hash = mix(hash, word);
    }
    for (word = 0; at < key.length; at++)
        word = word << 8 | (unsigned char)key.data[at];
    return (uint32_t)mix(hash, word);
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

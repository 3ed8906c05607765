#include "proxy/policy/snapshot/index.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    STEP_BITS = 6, /* of the hash, for each level */
    STEP_MASK = (1 << STEP_BITS) - 1,
};

/*
 * A branch has a child for each bit of its bitmap. A leaf has all the entries of one hash, and then
 * one with no value. A node with a single reference is its holder's to change in place.
 */
struct index_node {
    atomic_uint references;
    bool is_leaf;
    uint64_t bits; /* the bitmap, or the hash */
    size_t count;
    _Alignas(struct index_entry) char items[];
};

static struct index_node **children_of(const struct index_node *branch)
{
    return (struct index_node **)(void *)branch->items;
}

static struct index_entry *entries_of(const struct index_node *leaf)
{
    return (struct index_entry *)(void *)leaf->items;
}

/* With room for one more item, and after a leaf's for its last entry. */
static size_t size_of(bool is_leaf, size_t count)
{
    return sizeof(struct index_node) +
           (is_leaf ? (count + 2) * sizeof(struct index_entry) : (count + 1) * sizeof(void *));
}

static uint64_t mix(uint64_t hash, uint64_t bytes)
{
    hash = (hash ^ (bytes | UINT64_C(0x2020202020202020))) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

/* It is blind to case. It runs at every offset of a credential, so it takes whole words. */
static uint64_t hash_on(uint64_t hash, struct slice text)
{
    uint64_t word = 0;
    size_t at = 0;
    for (; text.length - at >= sizeof word; at += sizeof word) {
        memcpy(&word, text.data + at, sizeof word);
        hash = mix(hash, word);
    }
    for (word = 0; at < text.length; at++)
        word = word << 8 | (unsigned char)text.data[at];
    return mix(hash, word);
}

static uint64_t hash_of(struct slice scope, struct slice key)
{
    return hash_on(scope.length ? hash_on(0, scope) : 0, key);
}

static uint64_t bit_of(uint64_t hash, unsigned shift)
{
    return UINT64_C(1) << (hash >> shift & STEP_MASK);
}

static size_t position_of(const struct index_node *branch, uint64_t bit)
{
    return (size_t)__builtin_popcountll(branch->bits & (bit - 1));
}

static struct index_node *node_retain(struct index_node *node)
{
    if (node)
        atomic_fetch_add_explicit(&node->references, 1, memory_order_relaxed);
    return node;
}

static void node_release(const struct index_type *type, struct index_node *node)
{
    if (!node || atomic_fetch_sub_explicit(&node->references, 1, memory_order_acq_rel) > 1)
        return;
    for (size_t i = 0; i < node->count; i++) {
        if (!node->is_leaf)
            node_release(type, children_of(node)[i]);
        else if (type->release)
            type->release(entries_of(node)[i].value);
    }
    free(node);
}

static struct index_node *node_new(bool is_leaf, uint64_t bits, size_t room)
{
    struct index_node *node = calloc(1, size_of(is_leaf, room));
    if (node) {
        atomic_init(&node->references, 1);
        node->is_leaf = is_leaf;
        node->bits = bits;
    }
    return node;
}

/* Makes `*place` a node that no other index has, with room for one more item. */
static bool make_own(const struct index_type *type, struct index_node **place)
{
    struct index_node *node = *place;
    if (atomic_load_explicit(&node->references, memory_order_acquire) == 1) {
        node = realloc(node, size_of(node->is_leaf, node->count));
        *place = node ? node : *place;
        return node != NULL;
    }
    struct index_node *copy = node_new(node->is_leaf, node->bits, node->count);
    if (!copy)
        return false;
    for (; copy->count < node->count; copy->count++) {
        size_t i = copy->count;
        if (!node->is_leaf) {
            children_of(copy)[i] = node_retain(children_of(node)[i]);
            continue;
        }
        entries_of(copy)[i] = entries_of(node)[i];
        if (type->retain)
            type->retain(entries_of(node)[i].value);
    }
    node_release(type, node);
    *place = copy;
    return true;
}

struct index index_copy(const struct index *index)
{
    return (struct index){index->type, node_retain(index->root)};
}

void index_release(struct index *index)
{
    node_release(index->type, index->root);
    index->root = NULL;
}

/* Returns the place of the hash's leaf, which it makes if there is none. NULL without memory. */
static struct index_node **own_path(struct index *index, uint64_t hash)
{
    struct index_node **place = &index->root;
    if (!*place)
        *place = node_new(true, hash, 0);
    for (unsigned shift = 0; *place; shift += STEP_BITS) {
        /* Two hashes differ somewhere, so pushing the other leaf down comes to an end. */
        if ((*place)->is_leaf && (*place)->bits != hash) {
            struct index_node *above = node_new(false, bit_of((*place)->bits, shift), 1);
            if (!above)
                return NULL;
            children_of(above)[above->count++] = *place;
            *place = above;
        }
        if (!make_own(index->type, place))
            return NULL;
        struct index_node *node = *place;
        if (node->is_leaf)
            return place;
        uint64_t bit = bit_of(hash, shift);
        size_t at = position_of(node, bit);
        place = &children_of(node)[at];
        if (node->bits & bit)
            continue;
        struct index_node *leaf = node_new(true, hash, 0);
        if (!leaf)
            return NULL;
        memmove(place + 1, place, (node->count++ - at) * sizeof(void *));
        node->bits |= bit;
        *place = leaf;
    }
    return NULL;
}

bool index_add(struct index *index, struct index_entry entry)
{
    struct index_node **place = own_path(index, hash_of(entry.scope, entry.key));
    if (!place)
        return false;
    struct index_entry *entries = entries_of(*place);
    size_t count = (*place)->count++;
    size_t low = index->type->order ? 0 : count;
    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (index->type->order(entry.value, entries[middle].value) < 0)
            high = middle;
        else
            low = middle + 1;
    }
    memmove(entries + low + 1, entries + low, (count + 1 - low) * sizeof *entries);
    entries[low] = entry;
    if (index->type->retain)
        index->type->retain(entry.value);
    return true;
}

/* Drops the nodes of a path that have become empty. They are all this index's own. */
static void prune(struct index_node **place, uint64_t hash, unsigned shift)
{
    struct index_node *node = *place;
    if (!node->is_leaf) {
        size_t at = position_of(node, bit_of(hash, shift));
        struct index_node **child = &children_of(node)[at];
        prune(child, hash, shift + STEP_BITS);
        if (*child)
            return;
        memmove(child, child + 1, (--node->count - at) * sizeof(void *));
        node->bits &= ~bit_of(hash, shift);
    }
    if (!node->count) {
        free(node);
        *place = NULL;
    }
}

static bool has_key(const struct index *index, const struct index_entry *entry, struct slice scope,
                    struct slice key)
{
    return slice_equal(entry->scope, scope) &&
           (index->type->ignores_case ? slice_equal_nocase : slice_equal)(entry->key, key);
}

bool index_remove(struct index *index, struct index_entry entry)
{
    uint64_t hash = hash_of(entry.scope, entry.key);
    struct index_node **place = own_path(index, hash);
    if (!place)
        return false;
    struct index_entry *entries = entries_of(*place);
    size_t at = 0;
    while (entries[at].value && (entries[at].value != entry.value ||
                                 !has_key(index, &entries[at], entry.scope, entry.key)))
        at++;
    bool is_there = entries[at].value != NULL;
    if (is_there)
        memmove(entries + at, entries + at + 1, ((*place)->count-- - at) * sizeof *entries);
    prune(&index->root, hash, 0);
    if (is_there && index->type->release)
        index->type->release(entry.value);
    return true;
}

static const struct index_entry *find_from(const struct index *index,
                                           const struct index_entry *entry, struct slice scope,
                                           struct slice key)
{
    while (entry->value && !has_key(index, entry, scope, key))
        entry++;
    return entry->value ? entry : NULL;
}

const struct index_entry *index_first(const struct index *index, struct slice scope,
                                      struct slice key)
{
    const struct index_node *node = index->root;
    uint64_t hash = node ? hash_of(scope, key) : 0;
    for (unsigned shift = 0; node && !node->is_leaf; shift += STEP_BITS) {
        uint64_t bit = bit_of(hash, shift);
        node = node->bits & bit ? children_of(node)[position_of(node, bit)] : NULL;
    }
    return node && node->bits == hash ? find_from(index, entries_of(node), scope, key) : NULL;
}

const struct index_entry *index_next(const struct index *index, const struct index_entry *entry)
{
    return find_from(index, entry + 1, entry->scope, entry->key);
}

const void *index_get(const struct index *index, struct slice key)
{
    const struct index_entry *entry = index_first(index, SLICE(""), key);
    return entry ? entry->value : NULL;
}

static void visit_node(const struct index_node *node, void (*visit)(void *, const void *),
                       void *context)
{
    for (size_t i = 0; node && i < node->count; i++) {
        if (node->is_leaf)
            visit(context, entries_of(node)[i].value);
        else
            visit_node(children_of(node)[i], visit, context);
    }
}

void index_each(const struct index *index, void (*visit)(void *context, const void *value),
                void *context)
{
    visit_node(index->root, visit, context);
}

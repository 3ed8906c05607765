#include "tokenizer/scan/grams.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "tokenizer/scan/simd.h"

enum {
    GRAM = 8,
    /* A word of the filter for each gram lets about one foreign gram in 300 pass. */
    WORDS_PER_ANCHOR = GRAM,
    /* Beyond 8 MiB, cache misses cost more than a fuller filter does. */
    WORDS_MAX = 1 << 21,
    PATTERN_COUNT = 1024,
    HUGE_PAGE = 2 << 20,
    /* Anchors wait so long for the memory that they will change, which is fetched meanwhile. */
    QUEUE_LENGTH = 8,
};

/* Sets the bit in which a letter's two cases differ. */
static const uint64_t FOLD = 0x2020202020202020;

/* Words with three bits set: looking one up is faster than three variable shifts. */
#define PATTERN(i) (1U << (i) % 32 | 1U << (i) / 32 | 1U << (i)*0x9e3779b1U / 0x8000000U)
#define PATTERNS_4(i) PATTERN(i), PATTERN((i) + 1), PATTERN((i) + 2), PATTERN((i) + 3)
#define PATTERNS_16(i) PATTERNS_4(i), PATTERNS_4((i) + 4), PATTERNS_4((i) + 8), PATTERNS_4((i) + 12)
#define PATTERNS_64(i) \
    PATTERNS_16(i), PATTERNS_16((i) + 16), PATTERNS_16((i) + 32), PATTERNS_16((i) + 48)
#define PATTERNS_256(i) \
    PATTERNS_64(i), PATTERNS_64((i) + 64), PATTERNS_64((i) + 128), PATTERNS_64((i) + 192)
static const uint32_t PATTERNS[PATTERN_COUNT] = {PATTERNS_256(0U), PATTERNS_256(256U),
                                                 PATTERNS_256(512U), PATTERNS_256(768U)};

struct node {
    uint32_t next; /* counted from 1, as in `buckets`; 0 ends the chain */
    uint32_t tag;
    uint32_t label;
};

struct waiting {
    char anchor[GRAMS_LONG];
    uint32_t label;
};

struct grams {
    enum grams_anchor anchor;
    uint64_t key;
    unsigned filter_shift, bucket_shift;
    uint32_t count, queued; /* of the anchors that are in, and of all that were added */
    struct waiting queue[QUEUE_LENGTH];
    size_t size;
    uint32_t *buckets;
    struct node *nodes;
    uint32_t filter[];
};

static unsigned bits_for(size_t count)
{
    unsigned bits = 1;
    while ((size_t)1 << bits < count)
        bits++;
    return bits;
}

static size_t filter_words(size_t capacity)
{
    size_t words = capacity * WORDS_PER_ANCHOR;
    return words < WORDS_MAX ? words : WORDS_MAX;
}

/* A large set is read and written all over, so it gains much from huge pages. */
static void *allocate(size_t size)
{
    if (size < HUGE_PAGE)
        return calloc(1, size);
    void *memory;
    if (posix_memalign(&memory, HUGE_PAGE, size) != 0)
        return NULL;
    (void)madvise(memory, size, MADV_HUGEPAGE);
    return memset(memory, 0, size);
}

struct grams *grams_new(enum grams_anchor anchor, size_t capacity, uint64_t key)
{
    if (capacity >= UINT32_MAX / 2)
        return NULL;
    unsigned filter_bits = bits_for(filter_words(capacity));
    unsigned bucket_bits = bits_for(capacity);
    size_t size = sizeof(struct grams) + (sizeof(uint32_t) << filter_bits) +
                  (sizeof(uint32_t) << bucket_bits) + capacity * sizeof(struct node);
    struct grams *grams = allocate(size);
    if (!grams)
        return NULL;
    grams->anchor = anchor;
    grams->key = key | 1;
    grams->filter_shift = 64 - filter_bits;
    grams->bucket_shift = 64 - bucket_bits;
    grams->size = size;
    grams->buckets = grams->filter + ((size_t)1 << filter_bits);
    grams->nodes = (struct node *)(grams->buckets + ((size_t)1 << bucket_bits));
    return grams;
}

void grams_free(struct grams **grams)
{
    if (*grams)
        explicit_bzero(*grams, (*grams)->size);
    free(*grams);
    *grams = NULL;
}

static inline uint64_t hash_gram(uint64_t key, const char *at)
{
    uint64_t gram;
    memcpy(&gram, at, sizeof gram);
    return (gram | FOLD) * key;
}

static inline uint64_t hash_anchor(const struct grams *grams, const char *at)
{
    if (grams->anchor == GRAMS_SHORT) {
        uint32_t all;
        memcpy(&all, at, sizeof all);
        return (all | FOLD) * grams->key;
    }
    uint64_t first = hash_gram(grams->key, at);
    return ((first ^ first >> 32) + hash_gram(grams->key, at + GRAM)) * grams->key;
}

/* The top of a hash picks a word of the filter, and what comes below picks three of its bits. */
static inline uint32_t filter_pattern(uint64_t hash)
{
    return PATTERNS[(hash >> 32) % PATTERN_COUNT];
}

static inline bool filter_has(const uint32_t *filter, unsigned shift, uint64_t hash)
{
    return (filter_pattern(hash) & ~filter[hash >> shift]) == 0;
}

static inline uint32_t tag_of(uint64_t hash)
{
    return (uint32_t)(hash >> 16);
}

static void insert_next(struct grams *grams)
{
    const struct waiting *next = &grams->queue[grams->count % QUEUE_LENGTH];
    const char *anchor = next->anchor;
    uint64_t hash = hash_anchor(grams, anchor);
    uint32_t *bucket = &grams->buckets[hash >> grams->bucket_shift];
    grams->nodes[grams->count] = (struct node){*bucket, tag_of(hash), next->label};
    *bucket = ++grams->count;

    if (grams->anchor == GRAMS_SHORT) {
        grams->filter[hash >> grams->filter_shift] |= filter_pattern(hash);
        return;
    }
    const uint64_t key = grams->key;
    const unsigned shift = grams->filter_shift;
    for (size_t i = 0; i < GRAM; i++) {
        hash = hash_gram(key, anchor + i);
        grams->filter[hash >> shift] |= filter_pattern(hash);
    }
}

void grams_add(struct grams *grams, const char *anchor, uint32_t label)
{
    if (grams->queued - grams->count == QUEUE_LENGTH)
        insert_next(grams);
    struct waiting *last = &grams->queue[grams->queued++ % QUEUE_LENGTH];
    last->label = label;
    if (grams->anchor == GRAMS_SHORT) {
        memcpy(last->anchor, anchor, GRAMS_SHORT);
        return;
    }
    memcpy(last->anchor, anchor, GRAMS_LONG);
    __builtin_prefetch(&grams->buckets[hash_anchor(grams, anchor) >> grams->bucket_shift]);
    for (size_t i = 0; i < GRAM; i++)
        __builtin_prefetch(
            &grams->filter[hash_gram(grams->key, anchor + i) >> grams->filter_shift]);
}

void grams_finish(struct grams *grams)
{
    if (!grams)
        return;
    while (grams->count < grams->queued)
        insert_next(grams);
    explicit_bzero(grams->queue, sizeof grams->queue);
}

static void visit_chain(const struct grams *grams, uint64_t hash, size_t at, grams_visit *visit,
                        void *context)
{
    for (uint32_t link = grams->buckets[hash >> grams->bucket_shift]; link;) {
        const struct node *node = &grams->nodes[link - 1];
        if (node->tag == tag_of(hash))
            visit(context, node->label, at);
        link = node->next;
    }
}

static inline bool has_gram(const struct grams *grams, const char *at)
{
    return filter_has(grams->filter, grams->filter_shift, hash_gram(grams->key, at));
}

/*
 * Tries each place where an anchor would hold the gram at `sample`. All of an anchor's grams are in
 * the filter, so it cannot reach across one that is not.
 */
static __attribute__((noinline)) void try_sample(const struct grams *grams, struct slice text,
                                                 size_t sample, grams_visit *visit, void *context)
{
    size_t at = sample;
    while (at > sample - (GRAM - 1) && has_gram(grams, text.data + at - 1))
        at--;
    for (; at <= sample && at + GRAMS_LONG <= text.length; at++) {
        if (!has_gram(grams, text.data + at + GRAM - 1))
            return;
        visit_chain(grams, hash_anchor(grams, text.data + at), at, visit, context);
    }
}

LANE_LOOP static void search_long(const struct grams *grams, struct slice text, grams_visit *visit,
                                  void *context)
{
    const uint64_t key = grams->key;
    const unsigned shift = grams->filter_shift;
    if (text.length < GRAMS_LONG)
        return;
#pragma GCC unroll 4
    for (size_t sample = GRAM - 1; sample <= text.length - GRAM; sample += GRAM) {
        if (__builtin_expect(filter_has(grams->filter, shift, hash_gram(key, text.data + sample)),
                             0))
            try_sample(grams, text, sample, visit, context);
    }
}

static void search_short(const struct grams *grams, struct slice text, grams_visit *visit,
                         void *context)
{
    for (size_t at = 0; at + GRAMS_SHORT <= text.length; at++) {
        uint64_t hash = hash_anchor(grams, text.data + at);
        if (filter_has(grams->filter, grams->filter_shift, hash))
            visit_chain(grams, hash, at, visit, context);
    }
}

void grams_search(const struct grams *grams, struct slice text, grams_visit *visit, void *context)
{
    if (!grams)
        return;
    if (grams->anchor == GRAMS_LONG)
        search_long(grams, text, visit, context);
    else
        search_short(grams, text, visit, context);
}

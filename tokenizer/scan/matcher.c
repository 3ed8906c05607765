#include "tokenizer/scan/matcher.h"

#include <openssl/rand.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "tokenizer/base/buffer.h"
#include "tokenizer/scan/form.h"
#include "tokenizer/scan/internal.h"
#include "tokenizer/scan/simd.h"
#include "tokenizer/scan/view.h"
#include "tokenizer/secret_private.h"
#include "tokenizer/shape/shape.h"

/*
 * A set of anchors (short strings of one length) that finds where in a text they may stand,
 * whatever the case. It holds hashes only, so the caller verifies each candidate.
 *
 * A long anchor is found by sampling. Wherever it stands, one of its first eight 8-byte grams
 * starts at a sampled place, so only every eighth place is tried against a Bloom filter of the
 * grams.
 */

enum grams_anchor {
    GRAMS_SHORT = 4,
    GRAMS_LONG = 16,
};

typedef void grams_visit(void *context, uint32_t label, size_t at);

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

struct grams_node {
    uint32_t next; /* counted from 1, as in `buckets`; 0 ends the chain */
    uint32_t tag;
    uint32_t label;
};

struct grams_waiting {
    char anchor[GRAMS_LONG];
    uint32_t label;
};

struct grams {
    enum grams_anchor anchor;
    uint64_t key;
    unsigned filter_shift, bucket_shift;
    uint32_t count, queued; /* of the anchors that are in, and of all that were added */
    struct grams_waiting queue[QUEUE_LENGTH];
    size_t size;
    uint32_t *buckets;
    struct grams_node *nodes;
    uint32_t filter[];
};

static unsigned bits_for(size_t count)
{
    unsigned bits = 1;
    while ((size_t)1 << bits < count)
        bits++;
    return bits;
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

/* For at most `capacity` anchors, hashed under `key`. NULL without memory. */
static struct grams *grams_new(enum grams_anchor anchor, size_t capacity, uint64_t key)
{
    if (capacity >= UINT32_MAX / 2)
        return NULL;
    size_t words = capacity * WORDS_PER_ANCHOR;
    unsigned filter_bits = bits_for(words < WORDS_MAX ? words : WORDS_MAX);
    unsigned bucket_bits = bits_for(capacity);
    size_t size = sizeof(struct grams) + (sizeof(uint32_t) << filter_bits) +
                  (sizeof(uint32_t) << bucket_bits) + capacity * sizeof(struct grams_node);
    struct grams *grams = allocate(size);
    if (!grams)
        return NULL;
    grams->anchor = anchor;
    grams->key = key | 1;
    grams->filter_shift = 64 - filter_bits;
    grams->bucket_shift = 64 - bucket_bits;
    grams->size = size;
    grams->buckets = grams->filter + ((size_t)1 << filter_bits);
    grams->nodes = (struct grams_node *)(grams->buckets + ((size_t)1 << bucket_bits));
    return grams;
}

/* Wipes the set. */
static void grams_free(struct grams **grams)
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
    const struct grams_waiting *next = &grams->queue[grams->count % QUEUE_LENGTH];
    const char *anchor = next->anchor;
    uint64_t hash = hash_anchor(grams, anchor);
    uint32_t *bucket = &grams->buckets[hash >> grams->bucket_shift];
    grams->nodes[grams->count] = (struct grams_node){*bucket, tag_of(hash), next->label};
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

static void grams_add(struct grams *grams, const char *anchor, uint32_t label)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): make_sets counted this anchor */
    if (grams->queued - grams->count == QUEUE_LENGTH)
        insert_next(grams);
    struct grams_waiting *last = &grams->queue[grams->queued++ % QUEUE_LENGTH];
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

/* Due after the last grams_add, and before any search. The set may be NULL. */
static void grams_finish(struct grams *grams)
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
        const struct grams_node *node = &grams->nodes[link - 1];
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

SIMD_LOOP static void search_long(const struct grams *grams, struct slice text, grams_visit *visit,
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

/*
 * The matcher: the start of every spelling of every block is an anchor, and a candidate is a hit
 * only if the text spells the whole block. So what an agent observes tests no shorter guess.
 */

enum {
    /* A label is a block's number and a form's, or an entry's number and LABEL_PLACEHOLDER. */
    LABEL_KINDS = 32,
    LABEL_PLACEHOLDER = FORM_COUNT,
    LABEL_NUMBER_MAX = UINT32_MAX / LABEL_KINDS,
};

_Static_assert(LABEL_PLACEHOLDER < LABEL_KINDS, "a label has room for every form");
_Static_assert((int)SHAPE_BLOCK_MAX <= FORM_TEXT_MAX, "every block can be spelled");
_Static_assert((int)GRAMS_LONG == FORM_ANCHOR, "a form gives a whole anchor");
_Static_assert((int)GRAMS_LONG <= SHAPE_PRIVATE_MIN && (int)GRAMS_SHORT <= SECRET_LENGTH_MIN,
               "every core holds an anchor");

/* 2^64 over the golden ratio: the hash key of a matcher that lives too briefly to be probed. */
static const uint64_t FIXED_KEY = 0x9e3779b97f4a7c15;

struct matcher_block {
    const struct matcher_entry *entry;
    const char *escapes;    /* those that it gained, or NULL */
    uint32_t start;         /* of what the forms spell, within the matcher's `texts` */
    uint32_t forms;         /* a bit for each in which it is looked for */
    uint32_t before, after; /* how much of its part lies on either side */
    uint8_t length;
    bool is_short, is_number;
    bool has_unindexed_part;
};

struct matcher {
    struct grams *long_anchors, *short_anchors; /* NULL where there are none */
    struct buffer blocks;                       /* of struct matcher_block */
    struct buffer texts;
    struct runs_filter filter;
    const struct matcher *base; /* or NULL */
    uintptr_t *removed;         /* the owners of the base's entries that are skipped, sorted */
    size_t removed_count;
    size_t entry_count;
    struct matcher_entry entries[];
};

static size_t block_count(const struct matcher *matcher)
{
    return buffer_length(&matcher->blocks) / sizeof(struct matcher_block);
}

static const struct matcher_block *block_at(const struct matcher *matcher, size_t number)
{
    return (const struct matcher_block *)(const void *)buffer_view(&matcher->blocks).data + number;
}

static struct slice text_of(const struct matcher *matcher, const struct matcher_block *block)
{
    return (struct slice){buffer_view(&matcher->texts).data + block->start, block->length};
}

static bool is_short(struct slice literal)
{
    return literal.length < GRAMS_LONG;
}

static void add_text(struct matcher *matcher, struct matcher_block block, struct slice text)
{
    block.start = (uint32_t)buffer_length(&matcher->texts);
    block.length = (uint8_t)text.length;
    block.forms &= form_all_that_fit(text.length);
    buffer_append(&matcher->texts, text);
    buffer_append(&matcher->blocks, (struct slice){(const char *)&block, sizeof block});
}

static void add_colon_hex(struct matcher *matcher, struct matcher_block block, struct slice number)
{
    struct escaped hex;
    escaper_spell_number(slice_take(number, SHAPE_PRIVATE_MIN), &hex);
    block.forms = 1U << FORM_PLAIN;
    block.escapes = hex.name;
    block.before *= 3;
    block.after = 3 * (block.after + (uint32_t)number.length - SHAPE_PRIVATE_MIN);
    add_text(matcher, block, (struct slice){hex.bytes, hex.length});
    explicit_bzero(&hex, sizeof hex);
}

static void add_escaped(struct matcher *matcher, struct matcher_block block, struct slice text)
{
    struct escaped spellings[ESCAPER_COUNT];
    size_t count = escaper_spell(text, spellings);
    if (!count)
        return;
    /* Escapes around the plain form are peeled, unless peeling would change the value itself. */
    bool changes = view_may_change(text) || view_may_change(secret_expose(block.entry->value));
    uint32_t forms = changes ? 1U << FORM_PLAIN : 0;
    for (unsigned i = 0; i < FORM_COUNT; i++)
        forms |= form_is_base64(&FORMS[i]) ? 1U << i : 0;
    block.forms &= forms;
    for (size_t i = 0; i < count; i++) {
        block.escapes = spellings[i].name;
        add_text(matcher, block, (struct slice){spellings[i].bytes, spellings[i].length});
    }
    explicit_bzero(spellings, sizeof spellings);
}

struct block_adder {
    struct matcher *matcher;
    const struct matcher_entry *entry;
    enum matcher_scope scope;
};

static void add_block(void *context, const struct shape_block *found)
{
    const struct block_adder *adder = context;
    struct matcher *matcher = adder->matcher;
    if (adder->scope == (found->is_short ? MATCHER_SHARED : MATCHER_SHORT))
        return;
    const struct matcher_block block = {
        .entry = adder->entry,
        .forms = (1U << (found->is_short ? FORM_BASIC_COUNT : FORM_COUNT)) - 1,
        .before = (uint32_t)found->before,
        .after = (uint32_t)found->after,
        .is_short = is_short(found->text),
        .is_number = found->is_number,
    };
    add_text(matcher, block, found->text);
    if (found->is_number) {
        /* Raw bytes would widen the filter to all text, so they get a search of their own. */
        matcher->filter.has_numbers = true;
        add_colon_hex(matcher, block, found->text);
    } else {
        matcher->filter = runs_filter_join(matcher->filter, runs_filter_for(found->text));
        add_escaped(matcher, block, found->text);
    }
}

static void add_entry(struct matcher *matcher, const struct matcher_entry *entry,
                      enum matcher_scope scope)
{
    struct block_adder adder = {matcher, entry, scope};
    size_t first = block_count(matcher);
    struct shape shape = shape_read(secret_expose(entry->value), add_block, &adder);
    matcher->blocks.failed |= shape.failed;
    struct matcher_block *blocks = (void *)buffer_bytes(&matcher->blocks);
    for (size_t i = first; i < block_count(matcher); i++)
        blocks[i].has_unindexed_part =
            shape.has_doubtful_part || (scope == MATCHER_SHARED && shape.has_short_part);
    if (entry->placeholder.length >= GRAMS_SHORT)
        matcher->filter = runs_filter_join(matcher->filter, runs_filter_for(entry->placeholder));
}

static bool make_sets(struct matcher *matcher, enum matcher_scope scope)
{
    size_t longs = 0;
    size_t shorts = 0;
    for (size_t i = 0; i < block_count(matcher); i++) {
        const struct matcher_block *block = block_at(matcher, i);
        *(block->is_short ? &shorts : &longs) += (size_t)__builtin_popcount(block->forms);
    }
    for (size_t i = 0; i < matcher->entry_count; i++) {
        struct slice placeholder = matcher->entries[i].placeholder;
        *(is_short(placeholder) ? &shorts : &longs) += placeholder.length >= GRAMS_SHORT;
    }

    /*
     * An agent can tell by timing which texts pass the filter. If it knew the hash key, it could
     * work out from that, offline, which grams the secrets have.
     */
    uint64_t key = FIXED_KEY;
    if (scope != MATCHER_OWN && RAND_bytes((unsigned char *)&key, sizeof key) != 1)
        return false;
    matcher->long_anchors = longs ? grams_new(GRAMS_LONG, longs, key) : NULL;
    matcher->short_anchors = shorts ? grams_new(GRAMS_SHORT, shorts, key) : NULL;
    return (!longs || matcher->long_anchors) && (!shorts || matcher->short_anchors);
}

/* Placeholders begin alike, so theirs is at the end. */
static size_t anchor_offset(struct slice placeholder)
{
    return placeholder.length - (is_short(placeholder) ? GRAMS_SHORT : GRAMS_LONG);
}

static void fill_sets(struct matcher *matcher)
{
    char core[FORM_CORE_MAX];
    for (uint32_t i = 0; i < block_count(matcher); i++) {
        const struct matcher_block *block = block_at(matcher, i);
        struct slice text = text_of(matcher, block);
        for (uint32_t form = 0; form < FORM_COUNT; form++) {
            if (block->forms >> form & 1 && form_anchor(&FORMS[form], text, core))
                grams_add(block->is_short ? matcher->short_anchors : matcher->long_anchors, core,
                          i * LABEL_KINDS + form);
        }
    }
    explicit_bzero(core, sizeof core);

    for (uint32_t i = 0; i < matcher->entry_count; i++) {
        struct slice placeholder = matcher->entries[i].placeholder;
        struct grams *set = is_short(placeholder) ? matcher->short_anchors : matcher->long_anchors;
        if (placeholder.length >= GRAMS_SHORT)
            grams_add(set, placeholder.data + anchor_offset(placeholder),
                      i * LABEL_KINDS + LABEL_PLACEHOLDER);
    }
    grams_finish(matcher->long_anchors);
    grams_finish(matcher->short_anchors);
}

struct matcher *matcher_new(const struct matcher_entry *entries, size_t count,
                            enum matcher_scope scope)
{
    if (count > LABEL_NUMBER_MAX)
        return NULL;
    struct matcher *matcher = malloc(sizeof *matcher + count * sizeof *entries);
    if (!matcher)
        return NULL;
    *matcher = (struct matcher){
        .blocks = BUFFER_UP_TO(LABEL_NUMBER_MAX * sizeof(struct matcher_block)),
        .texts = BUFFER_UP_TO(UINT32_MAX),
        .filter = runs_filter_narrowest(),
        .entry_count = count,
    };
    for (size_t i = 0; i < count; i++) {
        matcher->entries[i] = entries[i];
        if (scope == MATCHER_SHORT)
            matcher->entries[i].placeholder = SLICE("");
        add_entry(matcher, &matcher->entries[i], scope);
    }
    if (matcher->blocks.failed || matcher->texts.failed || !make_sets(matcher, scope)) {
        matcher_free(&matcher);
        return NULL;
    }
    fill_sets(matcher);
    return matcher;
}

static int compare_owners(const void *a, const void *b)
{
    uintptr_t first = *(const uintptr_t *)a;
    uintptr_t second = *(const uintptr_t *)b;
    return (first > second) - (first < second);
}

struct matcher *matcher_new_over(struct matcher_base base, const struct matcher_entry *entries,
                                 size_t count, enum matcher_scope scope)
{
    struct matcher *matcher = matcher_new(entries, count, scope);
    if (!matcher || !base.matcher)
        return matcher;
    matcher->removed = calloc(base.removed_count + 1, sizeof *matcher->removed);
    if (!matcher->removed || base.matcher->base) {
        matcher_free(&matcher);
        return NULL;
    }
    for (size_t i = 0; i < base.removed_count; i++)
        matcher->removed[i] = (uintptr_t)base.removed[i];
    qsort(matcher->removed, base.removed_count, sizeof *matcher->removed, compare_owners);
    matcher->removed_count = base.removed_count;
    matcher->base = base.matcher;
    /* A filter that is wider than the remaining entries need costs time, and hides nothing. */
    matcher->filter = runs_filter_join(matcher->filter, base.matcher->filter);
    return matcher;
}

void matcher_free(struct matcher **matcher)
{
    if (!*matcher)
        return;
    grams_free(&(*matcher)->long_anchors);
    grams_free(&(*matcher)->short_anchors);
    buffer_release(&(*matcher)->blocks);
    buffer_release(&(*matcher)->texts);
    free((*matcher)->removed);
    free(*matcher);
    *matcher = NULL;
}

struct hit_verifier {
    const struct matcher *matcher;
    const struct matcher *over; /* the matcher of which that one is the base, or NULL */
    const struct hit_search *search;
};

/* It reads only the base's own copy of the entry, since what that points to may have been freed. */
static bool is_removed(const struct hit_verifier *verifier, const struct matcher_entry *entry)
{
    const struct matcher *over = verifier->over;
    uintptr_t owner = (uintptr_t)entry->owner;
    return over &&
           bsearch(&owner, over->removed, over->removed_count, sizeof owner, compare_owners);
}

static void verify_placeholder(const struct hit_search *search, const struct matcher_entry *entry,
                               size_t at)
{
    size_t offset = anchor_offset(entry->placeholder);
    if (at < offset)
        return;
    struct hit hit = {.entry = entry,
                      .place = {at - offset, at - offset + entry->placeholder.length}};
    struct slice rest = slice_drop(search->text, hit.place.start);
    if ((search->nocase ? slice_starts_with_nocase : slice_starts_with)(rest, entry->placeholder))
        search->visit(search->context, &hit);
}

static void verify(void *context, uint32_t label, size_t at)
{
    const struct hit_verifier *verifier = context;
    const struct hit_search *search = verifier->search;
    size_t number = label / LABEL_KINDS;
    size_t kind = label % LABEL_KINDS;
    if (kind == LABEL_PLACEHOLDER) {
        const struct matcher_entry *entry = &verifier->matcher->entries[number];
        if (!search->skips_placeholders && !is_removed(verifier, entry))
            verify_placeholder(search, entry, at);
        return;
    }
    const struct matcher_block *block = block_at(verifier->matcher, number);
    if (is_removed(verifier, block->entry))
        return;
    struct hit hit = {.entry = block->entry,
                      .form = &FORMS[kind],
                      .block = text_of(verifier->matcher, block),
                      .part = {block->before, block->after},
                      .is_number = block->is_number,
                      .has_unindexed_part = block->has_unindexed_part,
                      .escapes = block->escapes};
    if ((search->nocase ? form_verify_nocase : form_verify)(hit.form, hit.block, search->text, at,
                                                            &hit.place))
        search->visit(search->context, &hit);
}

struct runs_filter matcher_filter(const struct matcher *matcher)
{
    return matcher ? matcher->filter : runs_filter_narrowest();
}

void matcher_search(const struct matcher *matcher, const struct hit_search *search)
{
    for (const struct matcher *over = NULL; matcher; over = matcher, matcher = matcher->base) {
        struct hit_verifier verifier = {matcher, over, search};
        /* Each visits its candidates from left to right. */
        if (matcher->long_anchors)
            search_long(matcher->long_anchors, search->text, verify, &verifier);
        if (matcher->short_anchors)
            search_short(matcher->short_anchors, search->text, verify, &verifier);
    }
}

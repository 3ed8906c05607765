/*
 * A set of anchors (short strings of one length) that finds where in a text they may stand,
 * whatever the case. It holds hashes only, so the caller verifies each candidate.
 *
 * A long anchor is found by sampling. Wherever it stands, one of its first eight 8-byte grams
 * starts at a sampled place, so only every eighth place is tried against a Bloom filter of the
 * grams.
 */
#pragma once

#include "tokenizer/base/slice.h"

enum grams_anchor {
    GRAMS_SHORT = 4,
    GRAMS_LONG = 16,
};

struct grams;

/* For at most `capacity` anchors, hashed under `key`. NULL without memory. */
MUST_CHECK struct grams *grams_new(enum grams_anchor anchor, size_t capacity, uint64_t key);
/* Wipes the set. */
void grams_free(struct grams **grams);

void grams_add(struct grams *grams, const char *anchor, uint32_t label);
/* Due after the last grams_add, and before any search. The set may be NULL. */
void grams_finish(struct grams *grams);

typedef void grams_visit(void *context, uint32_t label, size_t at);

/* Visits the candidates from left to right. A NULL set has none. */
void grams_search(const struct grams *grams, struct slice text, grams_visit *visit, void *context);

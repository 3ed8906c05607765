/*
 * How a text is searched, for this folder only. A matcher finds hits in one text as it stands. A
 * walk searches with all the matchers of some rules, at every depth of the text's escapes.
 */
#pragma once

#include "tokenizer/scan/form.h"
#include "tokenizer/scan/matcher.h"
#include "tokenizer/scan/runs.h"
#include "tokenizer/scan/scan.h"
#include "tokenizer/scan/view.h"

struct hit {
    const struct matcher_entry *entry;
    const struct form *form; /* NULL for the entry's placeholder */
    struct slice block;      /* what the form spells */
    struct form_reach part;  /* how many bytes of the same private part lie on either side */
    bool is_number;          /* the block is a piece of a private key's number */
    bool has_unindexed_part; /* the value has other private text, which is not looked for */
    const char *escapes;     /* those that the block gained before it was spelled, or NULL */
    struct form_place place; /* within the text */
};

struct hit_search {
    struct slice text;
    bool nocase;
    void (*visit)(void *context, const struct hit *hit);
    void *context;
    bool skips_placeholders;
};

/* The runs of a text that can hold a hit, at any depth of escapes. The matcher may be NULL. */
struct runs_filter matcher_filter(const struct matcher *matcher);

/* A NULL matcher finds nothing. */
void matcher_search(const struct matcher *matcher, const struct hit_search *search);

/* As matcher_search and matcher_filter, for all the matchers. */
void walk_matchers(const struct scan_rules *rules, const struct hit_search *search);
struct runs_filter walk_filter(const struct scan_rules *rules);

/* The hit's place is within the view's text. A placeholder is a hit only at depth 0. */
typedef void walk_visit(void *context, const struct view *view, const struct hit *hit);

/* Takes the view over, and releases it. False without memory. */
MUST_CHECK bool walk(const struct scan_rules *rules, struct view view, walk_visit *visit,
                     void *context);

/* Where a place in a mapped view lies in its source. */
struct form_place walk_source_place(const struct view *view, struct form_place place);

/* `copy` starts as a copy of `text`, and gets a mask over each secret. False without memory. */
MUST_CHECK bool mask_paint(const struct scan_rules *rules, struct slice text, char *copy);

/*
 * The first, cheap pass over a text. However a block is spelled and escaped, it is a long run of
 * certain characters, and most text has few such runs. Only they need peeling and searching.
 */
#pragma once

#include "tokenizer/base/slice.h"

/*
 * Each includes the one before. They are few and fixed, because an agent can tell by timing which
 * is in use: a set made to measure would show the characters that secrets have.
 */
enum runs_alphabet {
    RUNS_TOKEN,   /* what tokens, encodings, escapes and line breaks are made of */
    RUNS_VISIBLE, /* ASCII, but for the space */
    RUNS_ANY,
};

/* What a run must be to hold any of some literals. */
struct runs_filter {
    enum runs_alphabet alphabet;
    size_t shortest;  /* a power of two */
    bool has_numbers; /* the raw bytes of a key are sought too, which lie in no such run */
};

/* For no literal at all. */
struct runs_filter runs_filter_narrowest(void);
struct runs_filter runs_filter_for(struct slice literal);
struct runs_filter runs_filter_join(struct runs_filter a, struct runs_filter b);

/* `runs` is one run, or a copy of several with a byte between them. It lives during the call. */
typedef void runs_visit(void *context, struct slice runs);

/* Visits every run that passes the filter, with any indented lines that continue it. */
void runs_each(struct runs_filter filter, struct slice text, runs_visit *visit, void *context);

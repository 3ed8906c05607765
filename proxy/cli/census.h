/* Counts of texts, in bounded memory. Start one as {0}. */
#pragma once

#include "proxy/policy/text_list.h"
#include "tokenizer/base/error.h"

enum {
    CENSUS_ROWS_MAX = 10000
};

struct census_row {
    char *text; /* first, so that a pointer to a text is a key of the tree */
    uint64_t count;
    struct text_list notes; /* for the user of the census */
};

struct census {
    void *tree;
    struct census_row *rows[CENSUS_ROWS_MAX];
    size_t count;
    uint64_t left_out;
};

/* `*row` is NULL if the text is new and the census is full. */
MUST_CHECK bool census_count(struct census *census, const char *text, struct census_row **row,
                             struct error *error);
/* By text. */
void census_sort(struct census *census);
/* The most frequent first, and then by text. */
void census_rank(struct census *census);
void census_release(struct census *census);

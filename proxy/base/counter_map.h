/* Counts of texts, in bounded memory. Start one as {0}. */
#pragma once

#include "tokenizer/base/error.h"
#include "tokenizer/base/text_list.h"

enum {
    COUNTER_MAP_ROWS_MAX = 10000
};

struct counter_map_row {
    char *text; /* first, so that a pointer to a text is a key of the tree */
    uint64_t count;
    struct text_list notes; /* for the caller to use */
};

struct counter_map {
    void *tree;
    struct counter_map_row *rows[COUNTER_MAP_ROWS_MAX];
    size_t count;
    uint64_t left_out;
};

/* `*row` is NULL if the text is new and the map is full. */
MUST_CHECK bool counter_map_count(struct counter_map *map, const char *text,
                                  struct counter_map_row **row, struct error *error);
/* By text. */
void counter_map_sort(struct counter_map *map);
/* The most frequent first, and then by text. */
void counter_map_rank(struct counter_map *map);
void counter_map_release(struct counter_map *map);

/* An ordered set of owned strings: the lists of a record. Start one as {0}. */
#pragma once

#include "tokenizer/base/slice.h"

struct text_list {
    char **items;
    size_t count;
};

/* Copies `text`, unless the list has it already. False without memory. */
MUST_CHECK bool text_list_add(struct text_list *list, const char *text);
MUST_CHECK bool text_list_add_all(struct text_list *list, const struct text_list *more);
/* As text_list_add without the search, for text that is known to be new. */
MUST_CHECK bool text_list_append(struct text_list *list, const char *text);
/* False if the list does not have it. */
bool text_list_remove(struct text_list *list, const char *text);
bool text_list_has(const struct text_list *list, const char *text);
/* The same items, in any order. */
bool text_list_same(const struct text_list *a, const struct text_list *b);
void text_list_sort(struct text_list *list);
/* Leaves an empty list. Fits SCOPED. */
void text_list_clear(struct text_list *list);

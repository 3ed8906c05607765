#include "tokenizer/base/text_list.h"

#include <stdlib.h>
#include <string.h>

static size_t position_of(const struct text_list *list, const char *text)
{
    size_t at = 0;
    while (at < list->count && strcmp(list->items[at], text) != 0)
        at++;
    return at;
}

bool text_list_has(const struct text_list *list, const char *text)
{
    return position_of(list, text) < list->count;
}

bool text_list_same(const struct text_list *a, const struct text_list *b)
{
    for (size_t i = 0; i < a->count; i++) {
        if (!text_list_has(b, a->items[i]))
            return false;
    }
    return a->count == b->count;
}

bool text_list_append(struct text_list *list, const char *text)
{
    char **items = reallocarray(list->items, list->count + 1, sizeof *items);
    if (!items)
        return false;
    list->items = items;
    items[list->count] = strdup(text);
    if (!items[list->count])
        return false;
    list->count++;
    return true;
}

bool text_list_add(struct text_list *list, const char *text)
{
    return text_list_has(list, text) || text_list_append(list, text);
}

bool text_list_remove(struct text_list *list, const char *text)
{
    size_t at = position_of(list, text);
    if (at == list->count)
        return false;
    free(list->items[at]);
    list->count--;
    memmove(list->items + at, list->items + at + 1, (list->count - at) * sizeof *list->items);
    return true;
}

void text_list_clear(struct text_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    *list = (struct text_list){0};
}

bool text_list_add_all(struct text_list *list, const struct text_list *more)
{
    for (size_t i = 0; i < more->count; i++) {
        if (!text_list_add(list, more->items[i]))
            return false;
    }
    return true;
}

static int compare_items(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void text_list_sort(struct text_list *list)
{
    if (list->count)
        qsort((void *)list->items, list->count, sizeof *list->items, compare_items);
}

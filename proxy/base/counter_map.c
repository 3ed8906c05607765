#include "proxy/base/counter_map.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/base/text.h"

static int compare_rows(const void *a, const void *b)
{
    return text_order(*(const void *const *)a, *(const void *const *)b);
}

static int compare_ranks(const void *a, const void *b)
{
    uint64_t count_a = (*(const struct counter_map_row *const *)a)->count;
    uint64_t count_b = (*(const struct counter_map_row *const *)b)->count;
    if (count_a == count_b)
        return compare_rows(a, b);
    return count_a > count_b ? -1 : 1;
}

static void free_row(void *item)
{
    struct counter_map_row *row = item;
    text_list_clear(&row->notes);
    free(row->text);
    free(row);
}

bool counter_map_count(struct counter_map *map, const char *text, struct counter_map_row **row,
                       struct error *error)
{
    struct counter_map_row *const *found = tfind(&text, &map->tree, text_order);
    *row = found ? *found : NULL;
    if (*row || map->count == COUNTER_MAP_ROWS_MAX) {
        ++*(*row ? &(*row)->count : &map->left_out);
        return true;
    }
    struct counter_map_row *added = malloc(sizeof *added);
    if (!added)
        return error_no_memory(error);
    *added = (struct counter_map_row){.text = strdup(text), .count = 1};
    if (!added->text || !tsearch(added, &map->tree, text_order)) {
        free_row(added);
        return error_no_memory(error);
    }
    *row = map->rows[map->count++] = added;
    return true;
}

void counter_map_sort(struct counter_map *map)
{
    qsort(map->rows, map->count, sizeof(struct counter_map_row *), compare_rows);
}

void counter_map_rank(struct counter_map *map)
{
    qsort(map->rows, map->count, sizeof(struct counter_map_row *), compare_ranks);
}

void counter_map_release(struct counter_map *map)
{
    tdestroy(map->tree, free_row);
    map->tree = NULL;
    map->count = 0;
}

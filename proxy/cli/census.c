#include "proxy/cli/census.h"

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
    uint64_t count_a = (*(const struct census_row *const *)a)->count;
    uint64_t count_b = (*(const struct census_row *const *)b)->count;
    if (count_a == count_b)
        return compare_rows(a, b);
    return count_a > count_b ? -1 : 1;
}

static void free_row(void *item)
{
    struct census_row *row = item;
    text_list_clear(&row->notes);
    free(row->text);
    free(row);
}

bool census_count(struct census *census, const char *text, struct census_row **row,
                  struct error *error)
{
    struct census_row *const *found = tfind(&text, &census->tree, text_order);
    *row = found ? *found : NULL;
    if (*row || census->count == CENSUS_ROWS_MAX) {
        ++*(*row ? &(*row)->count : &census->left_out);
        return true;
    }
    struct census_row *added = malloc(sizeof *added);
    if (!added)
        return error_set(error, "out of memory");
    *added = (struct census_row){.text = strdup(text), .count = 1};
    if (!added->text || !tsearch(added, &census->tree, text_order)) {
        free_row(added);
        return error_set(error, "out of memory");
    }
    *row = census->rows[census->count++] = added;
    return true;
}

void census_sort(struct census *census)
{
    qsort(census->rows, census->count, sizeof(struct census_row *), compare_rows);
}

void census_rank(struct census *census)
{
    qsort(census->rows, census->count, sizeof(struct census_row *), compare_ranks);
}

void census_release(struct census *census)
{
    tdestroy(census->tree, free_row);
    census->tree = NULL;
    census->count = 0;
}

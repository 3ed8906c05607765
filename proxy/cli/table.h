/* Aligned tables on stdout, for people. */
#pragma once

#include "proxy/cli/output.h"

enum {
    TABLE_COLUMNS_MAX = 12
};

/* Rows of cells, held until their widths are known. */
struct table {
    struct buffer cells;
};

#define TABLE_EMPTY ((struct table){BUFFER_UP_TO(OUTPUT_MAX)})

/* It is made printable. A row has at most TABLE_COLUMNS_MAX. */
void table_add_cell(struct table *table, struct slice text);
void table_end_row(struct table *table);
MUST_CHECK bool table_print(const struct table *table, struct error *error);
void table_release(struct table *table);

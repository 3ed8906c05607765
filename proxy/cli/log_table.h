/*
 * Records as a table for people. Rows are held a page at a time to line them up, and a column never
 * narrows, so the table can be of any length.
 */
#pragma once

#include "proxy/audit/json.h"
#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"

enum {
    LOG_TABLE_PADDED_COLUMNS = 5,
    LOG_TABLE_PAGE_MAX = 16 << 20,
};

struct log_table {
    struct buffer page; /* a tab ends a padded cell, and a newline a row */
    size_t widths[LOG_TABLE_PADDED_COLUMNS];
    bool has_heading;
};

#define LOG_TABLE_EMPTY ((struct log_table){.page = BUFFER_UP_TO(LOG_TABLE_PAGE_MAX)})

/* A request's destination and path, made printable. */
void log_append_url(struct buffer *row, const cJSON *record);

/* Prints the page if that fills it. */
MUST_CHECK bool log_table_add(struct log_table *table, const cJSON *record, struct error *error);
MUST_CHECK bool log_table_print(struct log_table *table, struct error *error);
void log_table_release(struct log_table *table);

/* What commands print: results on stdout, as text, JSON or tables, and progress on stderr. */
#pragma once

#include "proxy/audit/files/catalog.h"
#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"
#include "tokenizer/base/json_writer.h"

enum {
    OUTPUT_MAX = 256 * 1024 * 1024,
    TABLE_COLUMNS_MAX = 16,
};

/* An error if the buffer has failed. What stdio holds back is checked by output_flush. */
MUST_CHECK bool output_text(const struct buffer *text, struct error *error);
/* What the writer has written, and a line break. */
MUST_CHECK bool output_json(struct json_writer *json, struct error *error);
MUST_CHECK bool output_line(const char *text, struct error *error);
/* An error if anything written so far was lost. It follows every command that succeeds. */
MUST_CHECK bool output_flush(struct error *error);

/* A number of bytes as people read it: "812 B", "19.9 KiB". */
void output_append_size(struct buffer *out, uint64_t bytes);

/* Rows of cells, held until their widths are known. */
struct table {
    struct buffer cells;
};

#define TABLE_EMPTY ((struct table){BUFFER_UP_TO(OUTPUT_MAX)})

/* It is made printable. A row has at most TABLE_COLUMNS_MAX. */
void table_add_cell(struct table *table, struct slice text);
void table_end_row(struct table *table);
/* Adds the cells that tabs separate, and ends the row. */
void table_add_row(struct table *table, struct slice cells);
/* Adds a cell with the key in capitals. */
void table_add_title(struct table *table, const char *key);
MUST_CHECK bool table_print(const struct table *table, struct error *error);
void table_release(struct table *table);

/* Shows how far long work on the log has come. Short work, and a pipe, show nothing. */
struct progress_line {
    const char *activity; /* "Verifying" */
    int64_t due_ms;
    bool is_shown;
};

/* The line must outlive what is returned. */
struct audit_progress progress_line_start(struct progress_line *line, const char *activity);
/* Call it before printing anything else. The line may come back afterwards. */
void progress_line_erase(struct progress_line *line);
/* The same, for good. */
void progress_line_end(struct progress_line *line);

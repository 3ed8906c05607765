/* Results on stdout: plain text, aligned tables for people, JSON for scripts. */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"

enum {
    OUTPUT_MAX = 256 * 1024 * 1024,
    TABLE_COLUMNS_MAX = 12
};

/* An error if the buffer has failed. What stdio holds back is checked by output_flush. */
MUST_CHECK bool output_text(const struct buffer *text, struct error *error);
MUST_CHECK bool output_line(const char *text, struct error *error);
/* An error if anything written to stdout so far was lost. It follows every command that succeeds.
 */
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
MUST_CHECK bool table_print(const struct table *table, struct error *error);
void table_release(struct table *table);

/* One JSON value, written as it is described. `key` is NULL but for the members of an object. */
struct json_writer {
    struct buffer text;
    unsigned depth;
    bool needs_comma;
};

#define JSON_WRITER_EMPTY ((struct json_writer){.text = BUFFER_UP_TO(OUTPUT_MAX)})

/* `bracket` is one of {, }, [ and ]. */
void json_open(struct json_writer *json, const char *key, char bracket);
void json_close(struct json_writer *json, char bracket);
/* NULL is written as null. */
void json_string(struct json_writer *json, const char *key, const char *value);
void json_bool(struct json_writer *json, const char *key, bool value);
void json_number(struct json_writer *json, const char *key, uint64_t value);
MUST_CHECK bool json_print(struct json_writer *json, struct error *error);
void json_release(struct json_writer *json);

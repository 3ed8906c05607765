#include "proxy/cli/output.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"

enum {
    COLUMN_GAP = 2,
    PROGRESS_DELAY_MS = 500,
    PROGRESS_REDRAW_MS = 100,
};

bool output_text(const struct buffer *text, struct error *error)
{
    if (text->failed)
        return error_no_memory(error);
    struct slice bytes = buffer_view(text);
    if (bytes.length && fwrite(bytes.data, 1, bytes.length, stdout) != bytes.length)
        return error_set_errno(error, "cannot write to stdout");
    return true;
}

bool output_json(struct json_writer *json, struct error *error)
{
    buffer_append_byte(json->out, '\n');
    return output_text(json->out, error);
}

bool output_line(const char *text, struct error *error)
{
    return puts(text) != EOF || error_set_errno(error, "cannot write to stdout");
}

bool output_flush(struct error *error)
{
    if (fflush(stdout))
        return error_set_errno(error, "cannot write to stdout");
    return !ferror(stdout) || error_set(error, "cannot write to stdout");
}

void output_append_size(struct buffer *out, uint64_t bytes)
{
    static const char *const UNITS[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes;
    size_t unit = 0;
    for (; amount >= 1024 && unit + 1 < COUNT_OF(UNITS); unit++)
        amount /= 1024;
    buffer_printf(out, "%.*f %s", unit ? 1 : 0, amount, UNITS[unit]);
}

/* Printable text holds neither tabs nor newlines, which leaves those free to end cells and rows. */
void table_add_cell(struct table *table, struct slice text)
{
    text_append_printable(&table->cells, text);
    buffer_append_byte(&table->cells, '\t');
}

void table_end_row(struct table *table)
{
    buffer_append_byte(&table->cells, '\n');
}

void table_add_row(struct table *table, struct slice cells)
{
    while (cells.length)
        table_add_cell(table, slice_cut(&cells, '\t'));
    table_end_row(table);
}

void table_add_title(struct table *table, const char *key)
{
    for (; *key; key++)
        buffer_append_byte(&table->cells, ascii_upper(*key));
    buffer_append_byte(&table->cells, '\t');
}

static size_t cell_width(struct slice cell)
{
    size_t width = 0;
    for (uint32_t code = 0; cell.length; width++) {
        size_t size = utf8_decode(cell, &code);
        cell = slice_drop(cell, MAX(size, 1));
    }
    return width;
}

bool table_print(const struct table *table, struct error *error)
{
    size_t widths[TABLE_COLUMNS_MAX] = {0};
    for (struct slice rows = buffer_view(&table->cells); rows.length;) {
        struct slice row = slice_cut(&rows, '\n');
        for (size_t i = 0; row.length && i < TABLE_COLUMNS_MAX; i++) {
            size_t width = cell_width(slice_cut(&row, '\t'));
            widths[i] = MAX(widths[i], width);
        }
    }

    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(OUTPUT_MAX);
    text.failed = table->cells.failed;
    for (struct slice rows = buffer_view(&table->cells); rows.length;) {
        struct slice row = slice_cut(&rows, '\n');
        for (size_t i = 0; row.length && i < TABLE_COLUMNS_MAX; i++) {
            struct slice cell = slice_cut(&row, '\t');
            buffer_append(&text, cell);
            if (row.length)
                buffer_printf(&text, "%*s", (int)(widths[i] - cell_width(cell) + COLUMN_GAP), "");
        }
        buffer_append_byte(&text, '\n');
    }
    return output_text(&text, error);
}

void table_release(struct table *table)
{
    buffer_release(&table->cells);
}

static void draw(void *context, uint64_t done, uint64_t total)
{
    struct progress_line *line = context;
    int64_t now_ms = clock_steady_ms();
    if (now_ms < line->due_ms || !total)
        return;
    (void)fprintf(stderr, "\r%s: %" PRIu64 "%%\033[K", line->activity, done * 100 / total);
    line->is_shown = true;
    line->due_ms = now_ms + PROGRESS_REDRAW_MS;
}

struct audit_progress progress_line_start(struct progress_line *line, const char *activity)
{
    *line = (struct progress_line){.activity = activity,
                                   .due_ms = clock_steady_ms() + PROGRESS_DELAY_MS};
    return (struct audit_progress){isatty(STDERR_FILENO) ? draw : NULL, line};
}

void progress_line_erase(struct progress_line *line)
{
    if (line->is_shown)
        (void)fputs("\r\033[K", stderr);
    line->is_shown = false;
}

void progress_line_end(struct progress_line *line)
{
    progress_line_erase(line);
    line->due_ms = INT64_MAX;
}

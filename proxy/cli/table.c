#include "proxy/cli/table.h"

#include <sys/param.h>

#include "proxy/base/text.h"
#include "tokenizer/base/utf8.h"

enum {
    COLUMN_GAP = 2
};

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

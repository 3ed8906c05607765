#include "tokenizer/base/json_text.h"

#include "tokenizer/base/utf8.h"

static size_t plain_run(struct slice text)
{
    size_t run = 0;
    while (run < text.length && text.data[run] >= ' ' && text.data[run] <= '~' &&
           text.data[run] != '"' && text.data[run] != '\\')
        run++;
    return run;
}

/* Appends the first character of `text`, and returns its size there. */
static size_t append_special(struct buffer *out, struct slice text)
{
    uint32_t code = 0;
    size_t size = utf8_decode(text, &code);
    if (!size)
        buffer_append_text(out, "\\ufffd");
    else if (code == '"' || code == '\\')
        buffer_printf(out, "\\%c", (char)code);
    else if (code == '\n')
        buffer_append_text(out, "\\n");
    else if (!utf8_is_printable(code))
        buffer_printf(out, "\\u%04x", code);
    else
        buffer_append(out, slice_take(text, size));
    return size ? size : 1;
}

void json_append_string(struct buffer *out, struct slice text)
{
    buffer_append_byte(out, '"');
    while (text.length) {
        size_t run = plain_run(text);
        buffer_append(out, slice_take(text, run));
        text = slice_drop(text, run ? run : append_special(out, text));
    }
    buffer_append_byte(out, '"');
}

#include "tokenizer/base/json_writer.h"

#include "tokenizer/base/encode.h"

enum {
    JSON_INDENT = 2
};

static size_t plain_run(struct slice text)
{
    size_t run = 0;
    while (run < text.length && text.data[run] >= ' ' && text.data[run] <= '~' &&
           text.data[run] != '"' && text.data[run] != '\\')
        run++;
    return run;
}

/* Appends the first character of `text`, and returns its size there. */
static size_t append_special(struct buffer *out, struct slice text, bool keeps_bytes)
{
    uint32_t code = 0;
    size_t size = utf8_decode(text, &code);
    if (!size)
        buffer_append(out, keeps_bytes ? slice_take(text, 1) : SLICE("\\ufffd"));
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

static void append_string(struct buffer *out, struct slice text, bool keeps_bytes)
{
    buffer_append_byte(out, '"');
    while (text.length) {
        size_t run = plain_run(text);
        buffer_append(out, slice_take(text, run));
        text = slice_drop(text, run ? run : append_special(out, text, keeps_bytes));
    }
    buffer_append_byte(out, '"');
}

void json_append_string(struct buffer *out, struct slice text)
{
    append_string(out, text, false);
}

static void break_line(struct json_writer *json)
{
    if (json->is_indented)
        buffer_printf(json->out, "\n%*s", (int)(json->depth * JSON_INDENT), "");
}

struct buffer *json_value(struct json_writer *json, const char *key)
{
    if (json->needs_comma)
        buffer_append_byte(json->out, ',');
    if (json->depth)
        break_line(json);
    if (key) {
        json_append_string(json->out, slice_of(key));
        buffer_append(json->out, json->is_indented ? SLICE(": ") : SLICE(":"));
    }
    json->needs_comma = true;
    return json->out;
}

void json_open(struct json_writer *json, const char *key, char bracket)
{
    buffer_append_byte(json_value(json, key), bracket);
    json->depth++;
    json->needs_comma = false;
}

void json_close(struct json_writer *json, char bracket)
{
    json->depth--;
    if (json->needs_comma)
        break_line(json);
    buffer_append_byte(json->out, bracket);
    json->needs_comma = true;
}

void json_string(struct json_writer *json, const char *key, const char *value)
{
    if (value)
        json_slice(json, key, slice_of(value));
    else
        buffer_append_text(json_value(json, key), "null");
}

void json_slice(struct json_writer *json, const char *key, struct slice value)
{
    append_string(json_value(json, key), value, json->keeps_bytes);
}

void json_bool(struct json_writer *json, const char *key, bool value)
{
    buffer_append_text(json_value(json, key), value ? "true" : "false");
}

void json_number(struct json_writer *json, const char *key, uint64_t value)
{
    buffer_append_number(json_value(json, key), value);
}

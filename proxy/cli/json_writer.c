#include "proxy/cli/json_writer.h"

#include "tokenizer/base/json_text.h"

enum {
    JSON_INDENT = 2
};

static void json_break_line(struct json_writer *json)
{
    buffer_printf(&json->text, "\n%*s", (int)(json->depth * JSON_INDENT), "");
}

static void json_begin_value(struct json_writer *json, const char *key)
{
    if (json->needs_comma)
        buffer_append_byte(&json->text, ',');
    if (json->depth)
        json_break_line(json);
    if (key) {
        json_append_string(&json->text, slice_of(key));
        buffer_append_text(&json->text, ": ");
    }
    json->needs_comma = true;
}

void json_open(struct json_writer *json, const char *key, char bracket)
{
    json_begin_value(json, key);
    buffer_append_byte(&json->text, bracket);
    json->depth++;
    json->needs_comma = false;
}

void json_close(struct json_writer *json, char bracket)
{
    json->depth--;
    if (json->needs_comma)
        json_break_line(json);
    buffer_append_byte(&json->text, bracket);
    json->needs_comma = true;
}

void json_string(struct json_writer *json, const char *key, const char *value)
{
    json_begin_value(json, key);
    if (value)
        json_append_string(&json->text, slice_of(value));
    else
        buffer_append_text(&json->text, "null");
}

void json_bool(struct json_writer *json, const char *key, bool value)
{
    json_begin_value(json, key);
    buffer_append_text(&json->text, value ? "true" : "false");
}

void json_number(struct json_writer *json, const char *key, uint64_t value)
{
    json_begin_value(json, key);
    buffer_append_number(&json->text, value);
}

bool json_print(struct json_writer *json, struct error *error)
{
    buffer_append_byte(&json->text, '\n');
    return output_text(&json->text, error);
}

void json_release(struct json_writer *json)
{
    buffer_release(&json->text);
}

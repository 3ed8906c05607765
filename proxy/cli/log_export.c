#include "proxy/cli/log_export.h"

#include <string.h>

#include "proxy/base/text.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/utf8.h"

static const char *const COLUMNS[] = {
    "kind",   "id",      "time",        "agent",      "client",     "method",      "scheme",
    "host",   "port",    "path",        "protocol",   "verdict",    "reason",      "rule",
    "status", "secrets", "findings",    "bytes_up",   "bytes_down", "duration_ms", "count",
    "action", "object",  "name",        "decided_by", "detail",     "run",         "command",
    "folder", "preset",  "exit_status",
};

/* cJSON escapes only what JSON requires, which leaves some that would steer a terminal. */
static void append_for_terminal(struct buffer *out, struct slice json)
{
    while (json.length) {
        size_t size = 0;
        while (size < json.length && json.data[size] >= ' ' && json.data[size] <= '~')
            size++;
        uint32_t code = ' ';
        size = size ? size : utf8_decode(json, &code);
        if (size && utf8_is_printable(code))
            buffer_append(out, slice_take(json, size));
        else
            buffer_printf(out, "\\u%04x", size ? code : 0xfffd);
        json = slice_drop(json, size ? size : 1);
    }
}

void log_append_json(struct buffer *out, const cJSON *json)
{
    char *text = cJSON_PrintUnformatted(json);
    out->failed |= !text;
    append_for_terminal(out, slice_of(text));
    cJSON_free(text);
}

/*
 * An apostrophe keeps a spreadsheet from taking text for a formula. One that splits at semicolons,
 * as in much of Europe, ignores our quotes, so a cell may also begin after each of those.
 */
static void append_cell(struct buffer *out, struct slice text)
{
    bool may_begin = true;
    buffer_append_byte(out, '"');
    for (size_t i = 0; i < text.length; i++) {
        char c = text.data[i];
        if (may_begin && ascii_is_one_of(c, "=+-@"))
            buffer_append_byte(out, '\'');
        may_begin = c == ';' || (may_begin && ascii_is_one_of(c, " \""));
        buffer_append(out, c == '"' ? SLICE("\"\"") : (struct slice){&c, 1});
    }
    buffer_append_byte(out, '"');
}

static void append_value(struct buffer *text, const cJSON *value)
{
    const cJSON *item = NULL;
    if (cJSON_IsString(value)) {
        text_append_printable(text, slice_of(value->valuestring));
    } else if (cJSON_IsArray(value) && cJSON_IsString(value->child)) {
        cJSON_ArrayForEach (item, value) {
            buffer_append_text(text, item == value->child ? "" : " ");
            text_append_printable(text, slice_of(cJSON_GetStringValue(item)));
        }
    } else if (value && value->child) {
        log_append_json(text, value);
    }
}

void log_append_csv_heading(struct buffer *out)
{
    for (size_t i = 0; i < COUNT_OF(COLUMNS); i++)
        buffer_printf(out, "%s%s", i ? "," : "", COLUMNS[i]);
    buffer_append_text(out, "\r\n");
}

void log_append_csv(struct buffer *out, const cJSON *record)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(out->limit);
    for (size_t i = 0; i < COUNT_OF(COLUMNS); i++) {
        const cJSON *value = cJSON_GetObjectItemCaseSensitive(record, COLUMNS[i]);
        buffer_append_text(out, i ? "," : "");
        buffer_clear(&text);
        append_value(&text, value);
        out->failed |= text.failed;
        if (cJSON_IsNumber(value))
            buffer_append_number(out, audit_json_number(record, COLUMNS[i]));
        else if (buffer_length(&text))
            append_cell(out, buffer_view(&text));
    }
    buffer_append_text(out, "\r\n");
}

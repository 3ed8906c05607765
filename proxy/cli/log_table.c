#include "proxy/cli/log_table.h"

#include <inttypes.h>

#include "proxy/base/address.h"
#include "proxy/base/text.h"
#include "proxy/cli/output.h"
#include "proxy/policy/eval/decide.h"

enum {
    PAGE_FULL = 256 * 1024,
    /* A longer cell pushes its own row aside, and not all the others. */
    WIDTH_MAX = 40,
};

/* Printable text holds neither tabs nor newlines, so no record can forge a cell or a row. */
static bool add_text(struct buffer *row, const char *before, const cJSON *object, const char *key)
{
    struct slice text = audit_json_text(object, key);
    if (text.length) {
        buffer_append_text(row, before);
        text_append_printable(row, text);
    }
    return text.length > 0;
}

static void end_cell(struct buffer *row)
{
    buffer_append_text(row, slice_ends_with(buffer_view(row), SLICE("\t")) ? "-\t" : "\t");
}

void log_append_url(struct buffer *row, const cJSON *record)
{
    struct slice host = audit_json_text(record, "host");
    uint64_t port = audit_json_number(record, "port");
    enum scheme scheme = SCHEME_HTTPS;
    if (scheme_parse(audit_json_text(record, "scheme"), &scheme)) {
        bool is_v6 = slice_contains(host, SLICE(":"));
        buffer_printf(row, "%s://%s", scheme_name(scheme), is_v6 ? "[" : "");
        text_append_printable(row, host);
        buffer_append_text(row, is_v6 ? "]" : "");
        if (port && port != scheme_default_port(scheme))
            buffer_printf(row, ":%" PRIu64, port);
    }
    add_text(row, "", record, "path");
    if (audit_json_is_true(record, "path_truncated"))
        buffer_append_text(row, "[...]");
}

static void add_findings(struct buffer *row, const cJSON *record)
{
    const cJSON *finding = NULL;
    cJSON_ArrayForEach (finding, cJSON_GetObjectItemCaseSensitive(record, "findings")) {
        buffer_append_text(row, "  [");
        add_text(row, "", finding, "kind");
        add_text(row, " ", finding, "secret");
        add_text(row, " in ", finding, "where");
        if (!slice_equal(audit_json_text(finding, "encoding"), SLICE("plain")))
            add_text(row, ", ", finding, "encoding");
        buffer_append_byte(row, ']');
    }
}

static void add_folded(struct buffer *row, const cJSON *record)
{
    uint64_t count = audit_json_number(record, "count");
    if (!count)
        return;
    buffer_printf(row, "  [stands for %" PRIu64, count);
    const cJSON *reasons = cJSON_GetObjectItemCaseSensitive(record, "reasons");
    const cJSON *reason = NULL;
    cJSON_ArrayForEach (reason, reasons) {
        buffer_printf(row, "%s %.0f ", reason == reasons->child ? ":" : ",", reason->valuedouble);
        text_append_printable(row, slice_of(reason->string));
    }
    buffer_append_byte(row, ']');
}

static void add_request(struct buffer *row, const cJSON *record)
{
    if (!add_text(row, "", record, "agent"))
        add_text(row, "", record, "client");
    end_cell(row);
    add_text(row, "", record, "verdict");
    add_text(row, " ", record, "reason");
    end_cell(row);
    if (audit_json_number(record, "status"))
        buffer_append_number(row, audit_json_number(record, "status"));
    end_cell(row);
    const cJSON *secrets = cJSON_GetObjectItemCaseSensitive(record, "secrets");
    const cJSON *secret = NULL;
    cJSON_ArrayForEach (secret, secrets) {
        buffer_append_text(row, secret == secrets->child ? "" : ",");
        text_append_printable(row, slice_of(cJSON_GetStringValue(secret)));
    }
    end_cell(row);
    if (!add_text(row, "", record, "method"))
        buffer_append_byte(row, '-');
    if (audit_json_text(record, "scheme").length || audit_json_text(record, "path").length)
        buffer_append_byte(row, ' ');
    log_append_url(row, record);
    if (cJSON_IsFalse(cJSON_GetObjectItemCaseSensitive(record, "inspected")))
        buffer_append_text(row, "  [not inspected]");
    if (slice_equal(audit_json_text(record, "rule"), SLICE(RULE_WATCH)))
        buffer_append_text(row, "  [watched]");
    add_findings(row, record);
    add_folded(row, record);
}

static void add_run(struct buffer *row, const cJSON *record)
{
    add_text(row, "", record, "agent");
    end_cell(row);
    add_text(row, "run ", record, "action");
    buffer_append_text(row, "\t-\t-\t");
    add_text(row, "", record, "command");
    if (add_text(row, "  [in ", record, "folder"))
        buffer_append_byte(row, ']');
    if (add_text(row, "  [preset ", record, "preset"))
        buffer_append_byte(row, ']');
    if (cJSON_IsNumber(cJSON_GetObjectItemCaseSensitive(record, "exit_status")))
        buffer_printf(row, "  [exit status %" PRIu64 "]", audit_json_number(record, "exit_status"));
}

static void add_row(struct buffer *row, const cJSON *record)
{
    struct slice kind = audit_json_text(record, "kind");
    add_text(row, "", record, "time");
    end_cell(row);
    if (slice_equal(kind, SLICE("request"))) {
        add_request(row, record);
    } else if (slice_equal(kind, SLICE("run"))) {
        add_run(row, record);
    } else if (slice_equal(kind, SLICE("gap"))) {
        buffer_printf(row, "-\tgap\t-\t-\t%" PRIu64 " lost while the log could not be written",
                      audit_json_number(record, "count"));
    } else {
        buffer_append_text(row, "-\tchange\t-\t-\t");
        add_text(row, "", record, "object");
        add_text(row, " ", record, "action");
        add_text(row, " ", record, "name");
    }
    if (add_text(row, "  (", record, "detail"))
        buffer_append_byte(row, ')');
    buffer_append_byte(row, '\n');
}

bool log_table_add(struct log_table *table, const cJSON *record, struct error *error)
{
    if (!table->has_heading)
        buffer_append_text(&table->page, "TIME\tAGENT\tVERDICT\tSTATUS\tSECRETS\tREQUEST\n");
    table->has_heading = true;
    add_row(&table->page, record);
    return buffer_length(&table->page) < PAGE_FULL || log_table_print(table, error);
}

static void widen(struct log_table *table)
{
    for (struct slice rows = buffer_view(&table->page); rows.length;) {
        struct slice row = slice_cut(&rows, '\n');
        for (size_t i = 0; i < LOG_TABLE_PADDED_COLUMNS; i++) {
            size_t width = slice_cut(&row, '\t').length;
            if (width > table->widths[i] && width <= WIDTH_MAX)
                table->widths[i] = width;
        }
    }
}

bool log_table_print(struct log_table *table, struct error *error)
{
    widen(table);
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(OUTPUT_MAX);
    text.failed = table->page.failed;
    for (struct slice rows = buffer_view(&table->page); rows.length;) {
        struct slice row = slice_cut(&rows, '\n');
        for (size_t i = 0; i < LOG_TABLE_PADDED_COLUMNS; i++) {
            struct slice cell = slice_cut(&row, '\t');
            buffer_append(&text, cell);
            for (size_t width = cell.length; width < table->widths[i]; width++)
                buffer_append_byte(&text, ' ');
            buffer_append_text(&text, "  ");
        }
        buffer_append(&text, row);
        buffer_append_byte(&text, '\n');
    }
    buffer_clear(&table->page);
    return output_text(&text, error);
}

void log_table_release(struct log_table *table)
{
    buffer_release(&table->page);
}

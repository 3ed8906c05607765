/*
 * `log`: records as a table for people, or as JSON or CSV for programs. Agents chose
 * much of the text in them, so each form keeps that from steering a terminal or a spreadsheet.
 */
#include <inttypes.h>

#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/log_filter.h"
#include "proxy/cli/log_reading.h"
#include "proxy/cli/record_text.h"
#include "proxy/policy/eval/decide.h"
#include "tokenizer/base/ascii.h"

enum {
    PAGE_FULL = 256 * 1024,
    PAGE_MAX = 16 << 20,
    PADDED_COLUMNS = 5,
    /* A longer cell pushes its own row aside, and not all the others. */
    WIDTH_MAX = 40,
    ACTIONS_SHOWN = 3,
};

/*
 * The table's rows are held a page at a time to line them up, and a column never narrows, so the
 * table can be of any length. A tab ends a padded cell, and a newline a row.
 */
struct log_listing {
    struct buffer page;
    size_t widths[PADDED_COLUMNS];
    bool has_heading;
};

/* CSV. */

static const char *const COLUMNS[] = {
    "kind",
    "id",
    "time",
    "agent",
    "client",
    "method",
    "scheme",
    "host",
    "port",
    "path",
    "protocol",
    "verdict",
    "reason",
    "rule",
    "status",
    "secrets",
    "findings",
    "bytes_up",
    "bytes_down",
    "duration_ms",
    "count",
    "action",
    "object",
    "name",
    "decided_by",
    "detail",
    "run",
    "command",
    "folder",
    "preset",
    "exit_status",
    "actor",
    "actions",
    "turn_of",
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "estimated_tokens",
    "steps",
    "steps_omitted",
    "subject",
    "held",
    "held_secrets",
};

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

static void append_joined(struct buffer *out, const cJSON *strings, const char *separator)
{
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, strings) {
        text_append_printable(out, slice_of(cJSON_GetStringValue(item)));
        buffer_append_text(out, item->next ? separator : "");
    }
}

static void append_value(struct buffer *text, const cJSON *value)
{
    if (cJSON_IsString(value))
        text_append_printable(text, slice_of(value->valuestring));
    else if (cJSON_IsTrue(value))
        buffer_append_text(text, "true");
    else if (cJSON_IsArray(value) && cJSON_IsString(value->child))
        append_joined(text, value, " ");
    else if (value && value->child)
        json_tree(&(struct json_writer){.out = text}, NULL, value);
}

static void append_csv(struct buffer *out, const cJSON *record)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(out->limit);
    const cJSON *usage = cJSON_GetObjectItemCaseSensitive(record, "usage");
    for (size_t i = 0; i < COUNT_OF(COLUMNS); i++) {
        /* Each count of tokens has a column, so that a spreadsheet can add them up. */
        const cJSON *owner = cJSON_GetObjectItemCaseSensitive(usage, COLUMNS[i]) ? usage : record;
        const cJSON *value = cJSON_GetObjectItemCaseSensitive(owner, COLUMNS[i]);
        buffer_append_text(out, i ? "," : "");
        buffer_clear(&text);
        append_value(&text, value);
        out->failed |= text.failed;
        if (cJSON_IsNumber(value))
            buffer_append_number(out, audit_json_number(owner, COLUMNS[i]));
        else if (buffer_length(&text))
            append_cell(out, buffer_view(&text));
    }
    buffer_append_text(out, "\r\n");
}

static bool flush_csv(void *lines, struct error *error)
{
    bool is_printed = output_text(lines, error);
    buffer_clear(lines);
    return is_printed;
}

static bool print_csv(void *lines, const cJSON *record, struct error *error)
{
    append_csv(lines, record);
    return flush_csv(lines, error);
}

/* The table. Printable text holds neither tabs nor newlines, so no record can forge a row. */

static void add_enclosed(struct buffer *row, const char *before, const cJSON *object,
                         const char *key, char after)
{
    if (record_append_text(row, before, object, key))
        buffer_append_byte(row, after);
}

static void end_cell(struct buffer *row)
{
    buffer_append_text(row, slice_ends_with(buffer_view(row), SLICE("\t")) ? "-\t" : "\t");
}

static void add_findings(struct buffer *row, const cJSON *record)
{
    const cJSON *finding = NULL;
    cJSON_ArrayForEach (finding, cJSON_GetObjectItemCaseSensitive(record, "findings")) {
        buffer_append_text(row, "  [");
        record_append_text(row, "", finding, "kind");
        record_append_text(row, " ", finding, "secret");
        record_append_text(row, " in ", finding, "where");
        if (!slice_equal(audit_json_text(finding, "encoding"), SLICE("plain")))
            record_append_text(row, ", ", finding, "encoding");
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
    if (!record_append_text(row, "", record, "agent"))
        record_append_text(row, "", record, "client");
    end_cell(row);
    record_append_text(row, "", record, "verdict");
    record_append_text(row, " ", record, "reason");
    end_cell(row);
    if (audit_json_number(record, "status"))
        buffer_append_number(row, audit_json_number(record, "status"));
    end_cell(row);
    append_joined(row, cJSON_GetObjectItemCaseSensitive(record, "secrets"), ",");
    end_cell(row);
    if (!record_append_text(row, "", record, "method"))
        buffer_append_byte(row, '-');
    if (audit_json_text(record, "scheme").length || audit_json_text(record, "path").length)
        buffer_append_byte(row, ' ');
    record_append_url(row, record);
    if (record_has_actions(record)) {
        buffer_append_text(row, "  [");
        record_append_actions(row, record, ACTIONS_SHOWN);
        buffer_append_byte(row, ']');
    }
    if (cJSON_IsFalse(cJSON_GetObjectItemCaseSensitive(record, "inspected")))
        buffer_append_text(row, "  [not inspected]");
    if (audit_json_is_true(record, "held"))
        buffer_append_text(row, "  [held]");
    if (slice_equal(audit_json_text(record, "rule"), SLICE(RULE_WATCH)))
        buffer_append_text(row, "  [watched]");
    add_findings(row, record);
    add_folded(row, record);
}

static void add_run(struct buffer *row, const cJSON *record)
{
    record_append_text(row, "", record, "agent");
    end_cell(row);
    record_append_text(row, "run ", record, "action");
    buffer_append_text(row, "\t-\t-\t");
    record_append_text(row, "", record, "command");
    add_enclosed(row, "  [in ", record, "folder", ']');
    add_enclosed(row, "  [preset ", record, "preset", ']');
    if (cJSON_IsNumber(cJSON_GetObjectItemCaseSensitive(record, "exit_status")))
        buffer_printf(row, "  [exit status %" PRIu64 "]", audit_json_number(record, "exit_status"));
    add_enclosed(row, "  [by ", record, "actor", ']');
}

static void add_row(struct buffer *row, const cJSON *record)
{
    struct slice kind = audit_json_text(record, "kind");
    record_append_text(row, "", record, "time");
    end_cell(row);
    if (slice_equal(kind, SLICE("request"))) {
        add_request(row, record);
    } else if (slice_equal(kind, SLICE("run"))) {
        add_run(row, record);
    } else if (slice_equal(kind, SLICE("gap"))) {
        uint64_t count = audit_json_number(record, "count");
        buffer_append_text(row, "-\tgap\t-\t-\t");
        if (count)
            buffer_printf(row, "%" PRIu64 " lost while the log could not be written", count);
        else
            buffer_append_text(row, "some lost before they were read");
    } else {
        buffer_append_text(row, "-\tchange\t-\t-\t");
        record_append_text(row, "", record, "object");
        record_append_text(row, " ", record, "action");
        record_append_text(row, " ", record, "name");
        add_enclosed(row, "  [by ", record, "actor", ']');
    }
    add_enclosed(row, "  (", record, "detail", ')');
    buffer_append_byte(row, '\n');
}

static bool print_page(void *context, struct error *error)
{
    struct log_listing *listing = context;
    for (struct slice rows = buffer_view(&listing->page); rows.length;) {
        struct slice row = slice_cut(&rows, '\n');
        for (size_t i = 0; i < PADDED_COLUMNS; i++) {
            size_t width = slice_cut(&row, '\t').length;
            if (width > listing->widths[i] && width <= WIDTH_MAX)
                listing->widths[i] = width;
        }
    }

    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(OUTPUT_MAX);
    text.failed = listing->page.failed;
    for (struct slice rows = buffer_view(&listing->page); rows.length;) {
        struct slice row = slice_cut(&rows, '\n');
        for (size_t i = 0; i < PADDED_COLUMNS; i++) {
            struct slice cell = slice_cut(&row, '\t');
            buffer_append(&text, cell);
            for (size_t width = cell.length; width < listing->widths[i]; width++)
                buffer_append_byte(&text, ' ');
            buffer_append_text(&text, "  ");
        }
        buffer_append(&text, row);
        buffer_append_byte(&text, '\n');
    }
    buffer_clear(&listing->page);
    return output_text(&text, error);
}

/* `log`. */

static const struct cli_option csv_option = {
    "csv", .help = "Print CSV that is safe to open in a spreadsheet"};

static void listing_release(struct log_listing *listing)
{
    buffer_release(&listing->page);
}

static bool print_row(void *context, const cJSON *record, struct error *error)
{
    struct log_listing *listing = context;
    if (!listing->has_heading)
        buffer_append_text(&listing->page, "TIME\tAGENT\tVERDICT\tSTATUS\tSECRETS\tREQUEST\n");
    listing->has_heading = true;
    add_row(&listing->page, record);
    return buffer_length(&listing->page) < PAGE_FULL || print_page(listing, error);
}

static bool run_log(struct call *call)
{
    struct audit_query query;
    if (!log_filter_parse(call, &query))
        return false;
    if (!call_switch(call, &csv_option, false)) {
        SCOPED(listing_release) struct log_listing listing = {.page = BUFFER_UP_TO(PAGE_MAX)};
        return log_print_records(call, query,
                                 (struct log_printer){print_row, print_page, &listing});
    }
    if (call->as_json)
        return call_misuse(call, "choose one of --json and --csv");
    SCOPED(buffer_release) struct buffer lines = BUFFER_UP_TO(OUTPUT_MAX);
    for (size_t i = 0; i < COUNT_OF(COLUMNS); i++)
        buffer_printf(&lines, "%s%s", COLUMNS[i], i + 1 < COUNT_OF(COLUMNS) ? "," : "\r\n");
    return log_print_records(call, query, (struct log_printer){print_csv, flush_csv, &lines});
}

const struct command log_command = {
    .name = "log",
    .summary = "Print the audit log, oldest first",
    .details = "One line for each request, for each change to a secret, agent or rule, and for\n"
               "the start and the end of each run. Filters combine. Times are in UTC.",
    .example = "coatcheck log --agent builder --verdict refused --since 12h",
    .options = OPTIONS(&log_follow_option, &log_after_option, &json_option, &csv_option,
                       LOG_FILTER_OPTIONS, &log_actor_option, &log_name_option),
    .run = run_log,
    .remote = {PLACE_SERVER, .needs = PERMIT_READ},
};

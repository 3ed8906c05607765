/*
 * `log` and `log show`: records as a table for people, or as JSON or CSV for programs. Agents chose
 * much of the text in them, so each form keeps that from steering a terminal or a spreadsheet.
 */
#include <inttypes.h>
#include <poll.h>
#include <unistd.h>

#include "proxy/audit/files/reader.h"
#include "proxy/base/address.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/log_filter.h"
#include "proxy/policy/eval/decide.h"
#include "tokenizer/base/ascii.h"

enum {
    FOLLOW_POLL_MS = 100,
    PAGE_FULL = 256 * 1024,
    PAGE_MAX = 16 << 20,
    PADDED_COLUMNS = 5,
    /* A longer cell pushes its own row aside, and not all the others. */
    WIDTH_MAX = 40,
};

struct log_listing {
    struct audit_reader *reader;
    bool as_json, as_csv;
    struct progress_line progress;
    bool shares_terminal; /* with that line */
    struct buffer line;

    /*
     * The table's rows are held a page at a time to line them up, and a column never narrows, so
     * the table can be of any length. A tab ends a padded cell, and a newline a row.
     */
    struct buffer page;
    size_t widths[PADDED_COLUMNS];
    bool has_heading;
};

/* JSON and CSV. */

static const char *const COLUMNS[] = {
    "kind",   "id",      "time",        "agent",      "client",     "method",      "scheme",
    "host",   "port",    "path",        "protocol",   "verdict",    "reason",      "rule",
    "status", "secrets", "findings",    "bytes_up",   "bytes_down", "duration_ms", "count",
    "action", "object",  "name",        "decided_by", "detail",     "run",         "command",
    "folder", "preset",  "exit_status", "actor",
};

/* With no newline, so that it also serves for a part of a record. */
static void append_json(struct buffer *out, const cJSON *value)
{
    json_tree(&(struct json_writer){.out = out}, NULL, value);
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
    else if (cJSON_IsArray(value) && cJSON_IsString(value->child))
        append_joined(text, value, " ");
    else if (value && value->child)
        append_json(text, value);
}

static void append_csv(struct buffer *out, const cJSON *record)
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

/* The table. */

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

static void add_enclosed(struct buffer *row, const char *before, const cJSON *object,
                         const char *key, char after)
{
    if (add_text(row, before, object, key))
        buffer_append_byte(row, after);
}

static void end_cell(struct buffer *row)
{
    buffer_append_text(row, slice_ends_with(buffer_view(row), SLICE("\t")) ? "-\t" : "\t");
}

/* A request's destination and path, made printable. */
static void append_url(struct buffer *row, const cJSON *record)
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
    append_joined(row, cJSON_GetObjectItemCaseSensitive(record, "secrets"), ",");
    end_cell(row);
    if (!add_text(row, "", record, "method"))
        buffer_append_byte(row, '-');
    if (audit_json_text(record, "scheme").length || audit_json_text(record, "path").length)
        buffer_append_byte(row, ' ');
    append_url(row, record);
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
    add_enclosed(row, "  [in ", record, "folder", ']');
    add_enclosed(row, "  [preset ", record, "preset", ']');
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
        add_enclosed(row, "  [by ", record, "actor", ']');
    }
    add_enclosed(row, "  (", record, "detail", ')');
    buffer_append_byte(row, '\n');
}

static bool print_page(struct log_listing *listing, struct error *error)
{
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

static const struct cli_option follow_option = {"follow",
                                                .help = "Keep printing, each request when it ends"};
static const struct cli_option csv_option = {
    "csv", .help = "Print CSV that is safe to open in a spreadsheet"};

static void listing_release(struct log_listing *listing)
{
    progress_line_end(&listing->progress);
    audit_reader_close(&listing->reader);
    buffer_release(&listing->page);
    buffer_release(&listing->line);
}

static bool print_record(struct log_listing *listing, const cJSON *record, struct error *error)
{
    if (listing->as_csv || listing->as_json) {
        buffer_clear(&listing->line);
        if (listing->as_csv) {
            append_csv(&listing->line, record);
        } else {
            append_json(&listing->line, record);
            buffer_append_byte(&listing->line, '\n');
        }
        return output_text(&listing->line, error);
    }
    if (!listing->has_heading)
        buffer_append_text(&listing->page, "TIME\tAGENT\tVERDICT\tSTATUS\tSECRETS\tREQUEST\n");
    listing->has_heading = true;
    add_row(&listing->page, record);
    return buffer_length(&listing->page) < PAGE_FULL || print_page(listing, error);
}

static bool print_records(struct log_listing *listing, struct error *error)
{
    for (;;) {
        SCOPED(json_free) cJSON *record = NULL;
        if (!audit_reader_next(listing->reader, &record, error))
            return false;
        if (!record)
            break;
        if (listing->shares_terminal)
            progress_line_erase(&listing->progress);
        if (!print_record(listing, record, error))
            return false;
    }
    progress_line_end(&listing->progress);
    return print_page(listing, error) && output_flush(error);
}

static bool run_log(struct call *call)
{
    struct audit_query query;
    if (!log_filter_parse(call, &query))
        return false;
    query.waits_for_ends = call_switch(call, &follow_option, false);
    bool as_csv = call_switch(call, &csv_option, false);
    if (call->as_json && as_csv)
        return call_misuse(call, "choose one of --json and --csv");
    if (query.waits_for_ends && query.until_ms)
        return call_misuse(call, "--follow has no end, and so takes no --until");
    SCOPED(home_close) struct home *home = call_open_home(call);
    if (!home)
        return false;
    SCOPED(listing_release)
    struct log_listing listing = {
        .as_json = call->as_json,
        .as_csv = as_csv,
        .shares_terminal = isatty(STDOUT_FILENO),
        .page = BUFFER_UP_TO(PAGE_MAX),
        .line = BUFFER_UP_TO(OUTPUT_MAX),
    };
    for (size_t i = 0; as_csv && i < COUNT_OF(COLUMNS); i++)
        buffer_printf(&listing.line, "%s%s", COLUMNS[i], i + 1 < COUNT_OF(COLUMNS) ? "," : "\r\n");
    query.progress = progress_line_start(&listing.progress, "Reading");
    listing.reader = audit_reader_open(home, query, &call->error);
    if (!listing.reader || !output_text(&listing.line, &call->error))
        return false;
    uint64_t damage_reported = 0;
    do {
        if (!print_records(&listing, &call->error))
            return false;
        uint64_t damaged = audit_reader_damaged_lines(listing.reader);
        log_report_damage(damaged - damage_reported);
        damage_reported = damaged;
        /* The pause ends early only if whoever read our output has gone, as after `| head`. */
        if (!query.waits_for_ends ||
            poll(&(struct pollfd){.fd = STDOUT_FILENO}, 1, FOLLOW_POLL_MS) > 0)
            return true;
    } while (audit_reader_refresh(listing.reader, &call->error));
    return false;
}

const struct command log_command = {
    .name = "log",
    .summary = "Print the audit log, oldest first",
    .details = "One line for each request, for each change to a secret, agent or rule, and for\n"
               "the start and the end of each run. Filters combine. Times are in UTC.",
    .example = "coatcheck log --agent builder --verdict refused --since 12h",
    .options = OPTIONS(&follow_option, &json_option, &csv_option, LOG_FILTER_OPTIONS),
    .run = run_log,
};

/* `log show`. */

static const struct {
    const char *word, *meaning;
} MEANINGS[] = {
    {"allowed", "It was sent on, and the answer came back."},
    {"incomplete", "It was about to be sent. It is still under way, or the proxy was killed."},
    {"refused", "coatcheck stopped it."},
    {"failed", "It could not be completed."},
    {"bad_request", "It was malformed."},
    {"ambiguous_path", "Its path could be read in more than one way."},
    {"host_not_allowed", "No rule or secret opens this destination to the agent."},
    {"rule_denied", "A deny rule matches it."},
    {"address_not_allowed", "The host's address is not public, and no rule opens that."},
    {"secret_not_granted", "It has the placeholder of a secret that the agent was not granted."},
    {"secret_expired", "It has the placeholder of a secret that has expired."},
    {"secret_exhausted", "It has the placeholder of a secret whose uses are spent."},
    {"secret_paused", "It has the placeholder of a secret that is paused."},
    {"agent_paused", "The agent is paused."},
    {"body_not_allowed", "Its body does not meet a --require-json condition."},
    {"rate_limited", "It is over the rate of the agent or of a secret."},
    {"credential_unavailable", "A secret's credential could not be obtained."},
    {"approval_denied", "A person said no to it."},
    {"approval_timeout", "It waited for a person, and nobody answered in time."},
    {"placeholder_misdirected", "It took a placeholder to where that secret may not go."},
    {"foreign_credential", "It has a credential that is not one of this home's."},
    {"secret_leak", "A real secret was found in it."},
    {"overwrites_secret", "It would have written a placeholder or a mask over a real secret."},
    {"unscannable", "Its content could not be searched for secrets."},
    {"unsignable", "It could not be signed."},
    {"mints_credential", "Its answer would have given the agent a real credential."},
    {"unauthenticated", "It did not have an agent's key."},
    {"agent_expired", "The agent has expired."},
    {"source_not_allowed", "The agent may not connect from this address."},
    {"too_large", "A part of it is over a limit."},
    {"host_mismatch", "It names another host than the one that it connected to."},
    {"origin_unreachable", "The origin could not be reached."},
    {"origin_tls", "TLS with the origin failed."},
    {"origin_protocol", "The origin's answer was malformed or cut short."},
    {"origin_timeout", "The origin was silent for too long."},
    {"parent_refused", "The parent proxy refused it."},
    {"audit_unavailable", "The audit log could not be written."},
    {"overloaded", "The proxy was at one of its limits."},
    {"client_tls", "TLS with the agent failed; it may not trust coatcheck's CA."},
    {"client_gone", "The agent hung up."},
    {"client_timeout", "The agent was silent for too long."},
    {"shutdown", "The proxy was stopped."},
};

static void append_meaning(struct buffer *out, const char *before, struct slice word)
{
    for (size_t i = 0; i < COUNT_OF(MEANINGS); i++) {
        if (slice_equal(word, slice_of(MEANINGS[i].word)))
            buffer_printf(out, "%s%s", before, MEANINGS[i].meaning);
    }
}

static void append_summary(struct buffer *out, const cJSON *record)
{
    struct slice agent = audit_json_text(record, "agent");
    struct slice method = audit_json_text(record, "method");
    text_append_printable(out, agent.length ? agent : SLICE("An unknown client"));
    buffer_append_text(out, ": ");
    text_append_printable(out, method.length ? method : SLICE("a connection"));
    buffer_append_byte(out, ' ');
    append_url(out, record);
    append_meaning(out, "\n", audit_json_text(record, "verdict"));
    append_meaning(out, " ", audit_json_text(record, "reason"));
    buffer_append_text(out, "\n\n");
}

static void append_plain(struct buffer *out, const cJSON *value)
{
    if (cJSON_IsString(value))
        buffer_append_text(out, value->valuestring);
    else
        append_json(out, value);
}

static void add_field(struct table *table, const char *label, const cJSON *value)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(OUTPUT_MAX);
    const cJSON *member = NULL;
    if (!cJSON_IsObject(value))
        append_plain(&text, value);
    const cJSON *members = cJSON_IsObject(value) ? value : NULL;
    cJSON_ArrayForEach (member, members) {
        if (cJSON_IsNull(member))
            continue;
        buffer_printf(&text, "%s%s: ", buffer_length(&text) ? ", " : "", member->string);
        append_plain(&text, member);
    }
    table->cells.failed |= text.failed;
    table_add_cell(table, slice_of(label));
    table_add_cell(table, buffer_view(&text));
    table_end_row(table);
}

static bool print_fields(const cJSON *record, struct error *error)
{
    SCOPED(table_release) struct table table = TABLE_EMPTY;
    const cJSON *field = NULL;
    cJSON_ArrayForEach (field, record) {
        const cJSON *item = NULL;
        if (!cJSON_IsArray(field) && !cJSON_IsNull(field))
            add_field(&table, field->string, field);
        const cJSON *items = cJSON_IsArray(field) ? field : NULL;
        cJSON_ArrayForEach (item, items)
            add_field(&table, item == field->child ? field->string : "", item);
    }
    return table_print(&table, error);
}

static bool run_show(struct call *call)
{
    struct audit_query query = {0};
    struct error error;
    if (!audit_query_set(&query, "id", call->operands[0], &error))
        return call_misuse(call, "ID %s", error.text);
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(json_free) cJSON *record = NULL;
    if (!home || !audit_find(home, query.id, &record, &call->error))
        return false;
    if (!record)
        return error_set(&call->error, "no record has this id; it may have been pruned, or folded "
                                       "into one record with a flood of other refusals");
    if (call->as_json) {
        append_json(&call->json_text, record);
        return call_print(call);
    }
    if (slice_equal(audit_json_text(record, "kind"), SLICE("request")))
        append_summary(&call->text, record);
    return output_text(&call->text, &call->error) && print_fields(record, &call->error);
}

const struct command log_show_command = {
    .name = "log show",
    .operands = "ID",
    .summary = "Explain one request",
    .details = "ID is the Coatcheck-Id of a refusal, or an id from 'coatcheck log --json'.",
    .example = "coatcheck log show 01kgb0f3rv8m2q7x5d9c4n6t1w",
    .options = OPTIONS(&json_option),
    .run = run_show,
};

/* `log show`: one record, explained. */
#include "proxy/audit/files/reader.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/record_text.h"

static void append_json(struct buffer *out, const cJSON *value)
{
    json_tree(&(struct json_writer){.out = out}, NULL, value);
}

static void append_meaning(struct buffer *out, const char *before, struct slice word)
{
    const char *meaning = record_meaning(word);
    if (meaning)
        buffer_printf(out, "%s%s", before, meaning);
}

static void append_summary(struct buffer *out, const cJSON *record)
{
    struct slice agent = audit_json_text(record, "agent");
    struct slice method = audit_json_text(record, "method");
    text_append_printable(out, agent.length ? agent : SLICE("An unknown client"));
    buffer_append_text(out, ": ");
    text_append_printable(out, method.length ? method : SLICE("a connection"));
    buffer_append_byte(out, ' ');
    record_append_url(out, record);
    struct slice verdict = audit_json_text(record, "verdict");
    if (slice_equal(verdict, SLICE("incomplete")) && record_is_unanswered(record))
        buffer_append_text(out, "\nIt was held for approval, and has not been sent. It still "
                                "waits, or the proxy was killed.");
    else
        append_meaning(out, "\n", verdict);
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
    enum audit_integrity integrity = AUDIT_SIGNED;
    if (!home || !audit_find(home, query.id, &record, &integrity, &call->error))
        return false;
    if (!record)
        return error_set(&call->error, AUDIT_NOT_FOUND);
    if (integrity >= AUDIT_UNCONFIRMED)
        text_notice("warning: this record %s altered; run 'coatcheck log verify'",
                    integrity == AUDIT_ALTERED ? "was" : "may have been");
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
    .remote = {PLACE_SERVER, .needs = PERMIT_READ},
};

/* `log show`. */
#include "proxy/audit/files/reader.h"
#include "proxy/base/json.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/log_export.h"
#include "proxy/cli/log_table.h"
#include "proxy/cli/output.h"
#include "proxy/cli/table.h"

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

static void append_story(struct buffer *out, const cJSON *record)
{
    struct slice agent = audit_json_text(record, "agent");
    struct slice method = audit_json_text(record, "method");
    text_append_printable(out, agent.length ? agent : SLICE("An unknown client"));
    buffer_append_text(out, ": ");
    text_append_printable(out, method.length ? method : SLICE("a connection"));
    buffer_append_byte(out, ' ');
    log_append_url(out, record);
    append_meaning(out, "\n", audit_json_text(record, "verdict"));
    append_meaning(out, " ", audit_json_text(record, "reason"));
    buffer_append_text(out, "\n\n");
}

static void append_plain(struct buffer *out, const cJSON *value)
{
    if (cJSON_IsString(value))
        buffer_append_text(out, value->valuestring);
    else
        log_append_json(out, value);
}

static void add_row(struct table *table, const char *label, const cJSON *value)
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
            add_row(&table, field->string, field);
        const cJSON *items = cJSON_IsArray(field) ? field : NULL;
        cJSON_ArrayForEach (item, items)
            add_row(&table, item == field->child ? field->string : "", item);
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
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(OUTPUT_MAX);
    if (call_switch(call, &json_option, false)) {
        log_append_json(&text, record);
        buffer_append_byte(&text, '\n');
        return output_text(&text, &call->error);
    }
    if (slice_equal(audit_json_text(record, "kind"), SLICE("request")))
        append_story(&text, record);
    return output_text(&text, &call->error) && print_fields(record, &call->error);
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

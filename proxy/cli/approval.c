/* `approval list`, `show`, `allow`, `deny`, `grants` and `revoke`. */

#include <inttypes.h>

#include "proxy/admin/timed_approvals.h"
#include "proxy/base/json.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/record_text.h"
#include "proxy/state/approval.h"

enum {
    PREVIEW_LENGTH = 60,
    ACTIONS_LISTED = 3,
};

static const struct cli_option for_option = {
    "for", "DURATION", .help = "And do not ask again for this agent, rule and host"};

static bool print_json(struct call *call, const cJSON *value)
{
    json_tree(&(struct json_writer){.out = &call->json_text}, NULL, value);
    return call_print(call);
}

static void append_items(struct buffer *out, const cJSON *request, const char *key,
                         const char *separator)
{
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, cJSON_GetObjectItemCaseSensitive(request, key))
        buffer_printf(out, "%s%s", cJSON_GetStringValue(item), item->next ? separator : "");
}

static void add_row(struct table *table, const cJSON *request, bool has_actions)
{
    table_add_cell(table, audit_json_text(request, "id"));
    table_add_cell(table, audit_json_text(request, "agent"));
    SCOPED(buffer_release) struct buffer cell = BUFFER_UP_TO(OUTPUT_MAX);
    record_append_actions(&cell, request, ACTIONS_LISTED);
    if (has_actions)
        table_add_cell(table, buffer_length(&cell) ? buffer_view(&cell) : SLICE("-"));
    table_add_cell(table, audit_json_text(request, "method"));
    table_add_cell(table, audit_json_text(request, "url"));

    buffer_clear(&cell);
    append_items(&cell, request, "secrets", ",");
    table_add_cell(table, buffer_length(&cell) ? buffer_view(&cell) : SLICE("-"));

    buffer_clear(&cell);
    struct slice body = audit_json_text(request, "body");
    buffer_append(&cell, slice_take(body, PREVIEW_LENGTH));
    buffer_append_text(&cell, body.length > PREVIEW_LENGTH ? "..." : body.length ? "" : "-");
    struct slice note = audit_json_text(request, "note");
    table_add_cell(table, note.length ? note : buffer_view(&cell));
    table_end_row(table);
}

static bool run_list(struct call *call)
{
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(json_free) cJSON *heads = home ? approval_list(home, &call->error) : NULL;
    if (!heads)
        return false;
    SCOPED(table_release) struct table table = TABLE_EMPTY;
    bool has_actions = false;
    const cJSON *head = NULL;
    cJSON_ArrayForEach (head, heads)
        has_actions |= record_has_actions(head);
    table_add_row(&table, has_actions ? SLICE("ID\tAGENT\tACTIONS\tMETHOD\tURL\tSECRETS\tBODY")
                                      : SLICE("ID\tAGENT\tMETHOD\tURL\tSECRETS\tBODY"));

    SCOPED(json_free) cJSON *requests = cJSON_CreateArray();
    cJSON_ArrayForEach (head, heads) {
        /* A request that has stopped waiting since the list was read is left out. */
        bool is_gone = false;
        struct error error;
        cJSON *request = approval_find(home, approval_text(head, "id"), &is_gone, &error);
        if (!request && !is_gone)
            return error_set(&call->error, "%s", error.text);
        if (cJSON_AddItemToArray(requests, request))
            add_row(&table, request, has_actions);
        else
            cJSON_Delete(request);
    }
    if (call->as_json)
        return print_json(call, requests);
    if (cJSON_GetArraySize(requests))
        return table_print(&table, &call->error);
    text_notice("no request is waiting");
    return true;
}

const struct command approval_list_command = {
    .name = "approval list",
    .summary = "List the requests that wait for a person, oldest first",
    .example = "coatcheck approval list",
    .options = OPTIONS(&json_option),
    .run = run_list,
    .remote = {PLACE_SERVER, .needs = PERMIT_READ},
};

/* One item to a line, none of which begins in the margin. */
static void append_list(struct buffer *out, const char *label, const cJSON *request,
                        const char *key)
{
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, cJSON_GetObjectItemCaseSensitive(request, key)) {
        buffer_printf(out, "%-9s%.*s\n", label, SLICE_ARGS(slice_of(cJSON_GetStringValue(item))));
        label = "";
    }
}

static bool print_request(struct call *call, const cJSON *request)
{
    append_list(&call->text, "actions", request, "actions");
    uint64_t omitted = audit_json_number(request, "actions_omitted");
    if (omitted)
        buffer_printf(&call->text, "%-9sand %" PRIu64 " more\n", "", omitted);
    append_list(&call->text, "fetches", request, "fetch_urls");
    static const char *const keys[] = {"id",      "agent", "subject", "client",  "rule",
                                       "pattern", "host",  "time",    "expires", "note"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        struct slice value = audit_json_text(request, keys[i]);
        if (value.length)
            buffer_printf(&call->text, "%-9s%.*s\n", keys[i], SLICE_ARGS(value));
    }
    buffer_append_text(&call->text, "secrets  ");
    size_t before = buffer_length(&call->text);
    append_items(&call->text, request, "secrets", ", ");
    buffer_append_text(&call->text, buffer_length(&call->text) == before ? "(none)\n\n" : "\n\n");

    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(OUTPUT_MAX);
    buffer_printf(&text, "%.*s %.*s\n", SLICE_ARGS(audit_json_text(request, "method")),
                  SLICE_ARGS(audit_json_text(request, "url")));
    append_items(&text, request, "headers", "\n");
    buffer_printf(&text, "\n\n%.*s\n", SLICE_ARGS(audit_json_text(request, "body")));
    append_items(&text, request, "trailers", "\n");
    /* What came from the agent is set off, so that it cannot pass for our words. */
    for (struct slice rest = buffer_view(&text); rest.length;) {
        struct slice line = slice_cut(&rest, '\n');
        buffer_printf(&call->text, "| %.*s\n", SLICE_ARGS(line));
    }
    /* After a long body, the note at the top has left the screen. */
    if (cJSON_IsTrue(cJSON_GetObjectItemCaseSensitive(request, "partial")))
        buffer_append_text(&call->text,
                           "\nThe body does not end here. The rest cannot be shown.\n");
    call->text.failed |= text.failed;
    return call_print(call);
}

static bool run_show(struct call *call)
{
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(json_free)
    cJSON *request = home ? approval_find(home, call->operands[0], &(bool){0}, &call->error) : NULL;
    return request && (call->as_json ? print_json : print_request)(call, request);
}

const struct command approval_show_command = {
    .name = "approval show",
    .operands = "ID",
    .summary = "Show a waiting request, with its secrets masked",
    .example = "coatcheck approval show 01jq3v8k2m5x7c9b4n6t0r1wzd",
    .options = OPTIONS(&json_option),
    .run = run_show,
    .remote = {PLACE_SERVER, .needs = PERMIT_READ},
};

static bool run_allow(struct call *call)
{
    struct admin_op op = {ADMIN_ALLOW, .name = call->operands[0]};
    return call_duration(call, &for_option, NULL, &op.duration_ms) &&
           call_apply_one(call, op, NULL);
}

const struct command approval_allow_command = {
    .name = "approval allow",
    .operands = "ID",
    .summary = "Let a waiting request go on",
    .details = "It is decided again first, against the policy as it is now.",
    .example = "coatcheck approval allow 01jq3v8k2m5x7c9b4n6t0r1wzd --for 15m",
    .options = OPTIONS(&for_option),
    .run = run_allow,
    .remote = {PLACE_SERVER, .needs = PERMIT_DECIDE},
};

const struct command approval_deny_command = {
    .name = "approval deny",
    .operands = "ID",
    .summary = "Refuse a waiting request",
    .example = "coatcheck approval deny 01jq3v8k2m5x7c9b4n6t0r1wzd",
    .run = call_apply_verb,
    .verb = ADMIN_DENY,
    .remote = {PLACE_SERVER, .needs = PERMIT_DECIDE},
};

static bool run_grants(struct call *call)
{
    static const char *const keys[] = {"id",   "agent",      "rule",   "pattern",
                                       "host", "decided_by", "expires"};
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(json_free) cJSON *grants = home ? timed_approvals_list(home, &call->error) : NULL;
    if (!grants)
        return false;
    if (call->as_json)
        return print_json(call, grants);
    if (!grants->child) {
        text_notice("no timed approval is in force");
        return true;
    }
    SCOPED(table_release) struct table table = TABLE_EMPTY;
    table_add_row(&table, SLICE("ID\tAGENT\tRULE\tPATTERN\tHOST\tBY\tEXPIRES"));
    for (const cJSON *grant = grants->child; grant; grant = grant->next) {
        for (size_t i = 0; i < COUNT_OF(keys); i++)
            table_add_cell(&table, audit_json_text(grant, keys[i]));
        table_end_row(&table);
    }
    return table_print(&table, &call->error);
}

const struct command approval_grants_command = {
    .name = "approval grants",
    .summary = "List the timed approvals that are in force",
    .example = "coatcheck approval grants",
    .options = OPTIONS(&json_option),
    .run = run_grants,
    .remote = {PLACE_SERVER, .needs = PERMIT_READ},
};

const struct command approval_revoke_command = {
    .name = "approval revoke",
    .operands = "ID",
    .summary = "End a timed approval",
    .details = "The agent's requests are held again, and those that it let through and that are\n"
               "still running are cut. 'approval grants' shows the id.",
    .example = "coatcheck approval revoke 5b1f0c9e7a3d4e21",
    .run = call_apply_verb,
    .verb = ADMIN_REVOKE,
    .remote = {PLACE_SERVER, .needs = PERMIT_DECIDE},
};

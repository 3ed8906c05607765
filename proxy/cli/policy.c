/* `policy export` and `policy apply`. */
#include <inttypes.h>

#include "proxy/admin/policy_file.h"
#include "proxy/base/clock.h"
#include "proxy/base/counter_map.h"
#include "proxy/base/json.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/input.h"
#include "proxy/cli/log_replay.h"
#include "tokenizer/base/duration.h"
#include <string.h>

enum {
    REPLAYED_MAX = 100 * 1000,
    ACTIONS_SHOWN_MAX = 8,
};

static const struct cli_option dry_run_option = {
    "dry-run", .help = "Change nothing; also show the requests it would decide otherwise"};
static const struct cli_option since_option = {
    "since", "WHEN", .help = "With --dry-run: the requests to try; by default 7d"};

static bool run_export(struct call *call)
{
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(store_abort) struct store_txn *txn = call_begin_reading(call, home);
    SCOPED(json_free) cJSON *document = txn ? policy_export(txn, &call->error) : NULL;
    store_abort(&txn);
    if (!document)
        return false;
    json_tree(&call->json, NULL, document);
    return output_json(&call->json, &call->error);
}

const struct command policy_export_command = {
    .name = "policy export",
    .summary = "Print the agents, rules, captures and secrets' settings as JSON",
    .details = "It holds no value, key or token, so it can go into version control. Operators and\n"
               "identities are in it, but not the agents that they made, nor those agents' rules.",
    .example = "coatcheck policy export > policy.json",
    .options = OPTIONS(&json_option),
    .run = run_export,
    .remote = {PLACE_SERVER, .needs = PERMIT_READ},
};

/* Which requests of the log two policies would decide differently. */
struct policy_replay {
    const struct snapshot *before, *after;
    uint64_t requests;
    /* A row is the outcomes before and after, agent, method, URL and each action, between tabs. */
    struct counter_map *differences;
    bool has_actions;
};

/* As the proxy would judge the placeholder of this secret, in its slot. */
static enum reason judge_secret(const struct snapshot *snapshot, const struct agent *agent,
                                const struct policy_request *question, const char *name,
                                bool *judges_body)
{
    const struct secret_record *secret = snapshot_secret(snapshot, slice_of(name));
    /* A captured token is no grant of the policy's. */
    if (slice_starts_with(slice_of(name), SLICE(CAPTURED_PREFIX)) || !secret)
        return REASON_NONE;
    if (!text_list_has(&agent_record_of(agent)->secrets, name))
        return REASON_SECRET_NOT_GRANTED;
    if (secret->paused)
        return REASON_SECRET_PAUSED;
    if (record_is_expired(secret->expires_ms, clock_wall_ms()))
        return REASON_SECRET_EXPIRED;
    *judges_body |= secret->require_json.count > 0;
    return decide_could_carry(snapshot, agent, question, clock_wall_ms(), name)
               ? REASON_NONE
               : REASON_PLACEHOLDER_MISDIRECTED;
}

static enum reason judge_secrets(const struct snapshot *snapshot, const struct agent *agent,
                                 const struct past_request *request, bool *judges_body)
{
    const struct policy_request question = past_question(request);
    enum reason found = REASON_NONE;
    for (size_t i = 0; i < request->secrets->count && !found; i++)
        found = judge_secret(snapshot, agent, &question, request->secrets->items[i], judges_body);
    return found;
}

static enum reason judge_source(const struct agent *agent, const struct past_request *request)
{
    const struct text_list *sources = &agent_record_of(agent)->sources;
    struct slice client = audit_json_text(request->record, "client");
    while (client.length && client.data[--client.length] != ':') {
    }
    if (slice_starts_with(client, SLICE("[")))
        client = slice_drop(slice_take(client, client.length - 1), 1);
    struct ip ip;
    if (!sources->count || !ip_parse(client, &ip))
        return REASON_NONE;
    for (size_t i = 0; i < sources->count; i++) {
        struct cidr range;
        if (cidr_parse(slice_of(sources->items[i]), &range, ERROR_IGNORED) &&
            cidr_contains(&range, &ip))
            return REASON_NONE;
    }
    return REASON_SOURCE_NOT_ALLOWED;
}

/*
 * The log has a fetch's host alone, so nobody can say whether rules for a part of that host would
 * allow it. Of a refusal for that reason, this leaves what the other actions would get.
 */
static bool depends_on_url(const struct snapshot *snapshot, const struct agent *agent,
                           const struct past_request *request, struct decision *decision)
{
    if (!decision->is_about_action || !decision->refusal.remedy[0])
        return false;
    struct policy_request question = past_question(request);
    for (size_t i = 0; i < request->actions.count; i++) {
        question.actions = (struct action_span){&request->actions.items[i], 1};
        decide_as_carrying(snapshot, agent, &question, clock_wall_ms(), request->secrets, decision);
        struct host host;
        if (decision->refusal.reason && !(decision->refusal.remedy[0] &&
                                          host_parse(action_name(question.actions.items), &host) &&
                                          decide_name(snapshot, agent, &host) == REASON_NONE))
            return false;
    }
    decision->refusal.reason = REASON_NONE;
    return true;
}

static const char *outcome_under(const struct snapshot *snapshot,
                                 const struct past_request *request)
{
    const struct agent *agent = snapshot_agent(snapshot, request->agent);
    if (!agent)
        return reason_name(REASON_UNAUTHENTICATED);
    enum reason reason = judge_source(agent, request);
    if (!reason && record_is_expired(agent_record_of(agent)->expires_ms, clock_wall_ms()))
        reason = REASON_AGENT_EXPIRED;
    if (reason)
        return reason_name(reason);

    struct decision decision = {0};
    const struct policy_request question = past_question(request);
    if (request->is_lookup)
        decision.refusal.reason = decide_name(snapshot, agent, &request->destination.host);
    else if (!slice_equal(request->method, SLICE("CONNECT")))
        decide_as_carrying(snapshot, agent, &question, clock_wall_ms(), request->secrets,
                           &decision);
    else if (!decide_tunnel(snapshot, agent, &request->destination, &decision))
        return "inspected";
    bool needs_url = depends_on_url(snapshot, agent, request, &decision);
    reason = judge_secrets(snapshot, agent, request, &decision.judges_body);
    if (decision.refusal.reason && reason != REASON_PLACEHOLDER_MISDIRECTED)
        reason = decision.refusal.reason;
    if (reason)
        return reason_name(reason);
    if (needs_url)
        return "depends_on_url";
    if (decision.grant.ask.state == ASK_HOLDS)
        return "held";
    if (decision.judges_body)
        return "depends_on_body";
    return strcmp(decision.rule, RULE_WATCH) == 0 ? "watched" : "allowed";
}

/* Only those that would be decided otherwise by themselves, since they are the cause. */
static void append_actions(struct buffer *row, struct policy_replay *replay,
                           const struct past_request *request)
{
    struct past_request part = *request;
    for (size_t i = 0, shown = 0; i < request->actions.count && shown < ACTIONS_SHOWN_MAX; i++) {
        part.actions = (struct action_span){&request->actions.items[i], 1};
        if (text_equal(outcome_under(replay->before, &part), outcome_under(replay->after, &part)))
            continue;
        buffer_printf(row, "\t%s", part.actions.items->text);
        replay->has_actions = true;
        shown++;
    }
}

static bool replay_one(void *context, const struct past_request *request, struct error *error)
{
    struct policy_replay *replay = context;
    if (strcmp(request->destination.host.name, OWN_HOST_NAME) == 0)
        return true;
    replay->requests++;
    const char *before = outcome_under(replay->before, request);
    const char *after = outcome_under(replay->after, request);
    if (strcmp(before, after) == 0)
        return true;

    const struct destination *to = &request->destination;
    char authority[AUTHORITY_TEXT_SIZE];
    authority_format(&to->host, to->port == scheme_default_port(to->scheme) ? 0 : to->port,
                     authority);
    struct slice target = request->target;
    SCOPED(buffer_release) struct buffer row = BUFFER_UP_TO(OUTPUT_MAX);
    buffer_printf(&row, "%s\t%s\t", before, after);
    text_append_printable(&row, request->agent);
    buffer_append_byte(&row, '\t');
    text_append_printable(&row, request->is_lookup ? SLICE("DNS") : request->method);
    buffer_printf(&row, "\t%s://%s", scheme_name(to->scheme), authority);
    if (slice_starts_with(target, SLICE("/")))
        text_append_printable(&row, slice_cut(&target, '?'));
    append_actions(&row, replay, request);
    struct counter_map_row *counted = NULL;
    return counter_map_count(replay->differences, buffer_string(&row), &counted, error);
}

static const char *const columns[] = {"before", "after", "agent", "method", "url"};

static bool print_json(struct call *call, const struct admin_result *result,
                       const struct policy_replay *replay)
{
    json_open(&call->json, NULL, '{');
    json_open(&call->json, "changes", '[');
    for (size_t i = 0; i < result->differences.count; i++)
        json_string(&call->json, NULL, result->differences.items[i]);
    json_close(&call->json, ']');
    json_open(&call->json, "requests", '[');
    const struct counter_map *differences = replay->differences;
    for (size_t i = 0; i < differences->count; i++) {
        json_open(&call->json, NULL, '{');
        struct slice rest = slice_of(differences->rows[i]->text);
        for (size_t k = 0; k < COUNT_OF(columns); k++)
            json_slice(&call->json, columns[k], slice_cut(&rest, '\t'));
        if (rest.length) {
            json_open(&call->json, "actions", '[');
            while (rest.length)
                json_slice(&call->json, NULL, slice_cut(&rest, '\t'));
            json_close(&call->json, ']');
        }
        json_number(&call->json, "count", differences->rows[i]->count);
        json_close(&call->json, '}');
    }
    json_close(&call->json, ']');
    json_close(&call->json, '}');
    return output_json(&call->json, &call->error);
}

static void add_difference(struct table *table, const struct counter_map_row *row)
{
    SCOPED(buffer_release) struct buffer cells = BUFFER_UP_TO(OUTPUT_MAX);
    buffer_append_number(&cells, row->count);
    struct slice rest = slice_of(row->text);
    for (size_t k = 0; rest.length; k++) {
        buffer_append_byte(&cells, k <= COUNT_OF(columns) ? '\t' : ' ');
        buffer_append(&cells, slice_cut(&rest, '\t'));
    }
    table_add_row(table, buffer_view(&cells));
    table->cells.failed |= cells.failed;
}

static bool print_replay(const struct policy_replay *replay, struct error *error)
{
    SCOPED(table_release) struct table table = TABLE_EMPTY;
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(OUTPUT_MAX);
    table_add_title(&table, "count");
    for (size_t k = 0; k < COUNT_OF(columns); k++)
        table_add_title(&table, columns[k]);
    if (replay->has_actions)
        table_add_title(&table, "actions");
    table_end_row(&table);
    uint64_t total = replay->differences->left_out;
    for (size_t i = 0; i < replay->differences->count; i++) {
        const struct counter_map_row *row = replay->differences->rows[i];
        total += row->count;
        add_difference(&table, row);
    }
    buffer_printf(&text, "\n%" PRIu64 " of %" PRIu64 " recent requests would be decided otherwise",
                  total, replay->requests);
    return output_line(buffer_string(&text), error) && (!total || table_print(&table, error));
}

static bool print_outcome(struct call *call, const struct admin_result *result,
                          const struct policy_replay *replay)
{
    for (size_t i = 0; i < result->unlisted_secrets.count; i++)
        text_notice("the secret %s is not in the file, and stays; 'coatcheck secret rm' removes it",
                    result->unlisted_secrets.items[i]);
    if (call->as_json)
        return print_json(call, result, replay);
    if (!result->differences.count) {
        text_notice("nothing to change");
        return true;
    }
    for (size_t i = 0; i < result->differences.count; i++) {
        text_append_printable(&call->text, slice_of(result->differences.items[i]));
        buffer_append_byte(&call->text, '\n');
    }
    return output_text(&call->text, &call->error) &&
           (!replay->before || print_replay(replay, &call->error));
}

static const struct input file_input = {"file", POLICY_FILE_MAX, .is_text_file = true};

static cJSON *read_document(struct call *call)
{
    const char *name = text_equal(call->operands[0], "-") ? "stdin" : call->operands[0];
    SCOPED(buffer_release) struct buffer text = {0};
    return input_get(call, &file_input, &text) ? policy_read(&text, name, &call->error) : NULL;
}

static bool run_apply(struct call *call)
{
    bool is_dry = call_switch(call, &dry_run_option, false);
    const char *since = call_value(call, &since_option);
    if (since && !is_dry)
        return call_misuse(call, "--since goes with --dry-run");
    int64_t since_ms = 0;
    struct error error;
    if (!moment_parse(since ? since : "7d", clock_wall_ms(), &since_ms, &error))
        return call_misuse(call, "--since %s", error.text);
    /* First, so that an error that quotes the file is checked for secrets. */
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(json_free) cJSON *document = home ? read_document(call) : NULL;
    if (!document)
        return false;
    const struct actor actor = call_actor(call);
    const struct admin_op op = {ADMIN_APPLY_POLICY, .document = document};
    SCOPED(admin_result_release) struct admin_result result = {0};
    struct admin_error failure;
    bool is_applied =
        admin_apply(&(struct admin){.home = home}, &actor, &op, 1, is_dry, &result, &failure);
    warnings_print(&result.warnings);
    if (!is_applied) {
        call->error = failure.text;
        return failure.code != ADMIN_UNAVAILABLE &&
               error_prefix(&call->error, "%s", call->operands[0]);
    }

    SCOPED(counter_map_release) struct counter_map differences = {0};
    struct policy_replay replay = {.differences = &differences};
    if (is_dry) {
        replay.before = result.before;
        replay.after = result.after;
        const struct audit_query query = {.since_ms = since_ms, .limit = REPLAYED_MAX};
        if (!past_each(home, query, replay_one, &replay, &call->error))
            return false;
        counter_map_sort(&differences);
    }
    return print_outcome(call, &result, &replay);
}

const struct command policy_apply_command = {
    .name = "policy apply",
    .operands = "FILE",
    .summary = "Make the policy what a file says, all at once, and print the difference",
    .details = "FILE is as 'policy export' prints it; - is stdin. Agents, rules and captures that\n"
               "its lists leave out are removed. Secrets must have been added, and always stay.",
    .example = "coatcheck policy apply policy.json --dry-run",
    .options = OPTIONS(&dry_run_option, &since_option, &json_option),
    .run = run_apply,
    .remote = {PLACE_SERVER, .needs = PERMIT_ADMIN, .inputs = INPUTS(&file_input)},
};

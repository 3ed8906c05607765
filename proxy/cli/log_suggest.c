/* `log suggest`: the rules that would cover what was refused or watched. */
#include <inttypes.h>

#include "proxy/base/clock.h"
#include "proxy/base/counter_map.h"
#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/log_filter.h"
#include "proxy/cli/log_replay.h"
#include "proxy/policy/model/methods.h"

#define METHOD_OPTION " --method "

/* Each row is a command without its methods, which are the row's notes. */
struct suggest_ctx {
    struct snapshot *snapshot;
    struct counter_map commands;
    uint64_t uncovered;
};

static void ctx_release(struct suggest_ctx *ctx)
{
    snapshot_release(&ctx->snapshot);
    counter_map_release(&ctx->commands);
}

static bool has_reason(const cJSON *record, enum reason reason)
{
    return slice_equal(audit_json_text(record, "reason"), slice_of(reason_name(reason)));
}

/* It went by --watch, or by --ask-unlisted with no person's no. */
static bool was_unlisted(const cJSON *record)
{
    struct slice rule = audit_json_text(record, "rule");
    return (slice_equal(rule, SLICE(RULE_WATCH)) || slice_equal(rule, SLICE(RULE_ASK_UNLISTED))) &&
           !has_reason(record, REASON_APPROVAL_DENIED) &&
           !has_reason(record, REASON_ADDRESS_NOT_ALLOWED) &&
           !has_reason(record, REASON_SECRET_LEAK);
}

/* The agent of a `run` went with it, so the advice is for the next one. */
static void advise_run(const struct past_request *request, struct buffer *command)
{
    const struct destination *destination = &request->destination;
    bool usual = destination->port == scheme_default_port(destination->scheme);
    char authority[AUTHORITY_TEXT_SIZE];
    authority_format(&destination->host, usual ? 0 : destination->port, authority);
    SCOPED(buffer_release) struct buffer pattern = BUFFER_UP_TO(DECISION_TEXT_SIZE);
    buffer_printf(&pattern, "%s://%s", scheme_name(destination->scheme), authority);
    buffer_append_text(command, "# for 'coatcheck run': --allow ");
    text_append_shell_word(command, buffer_view(&pattern));
}

/* It is the advice that a refusal would give now, so none that is needless or could not help. */
static void advise_agent(const struct suggest_ctx *ctx, const struct agent *agent,
                         const struct past_request *request, struct buffer *command)
{
    struct policy_request question = past_question(request);
    question.ignores_watch = true;
    question.body = BODY_ABSENT;
    struct decision decision;
    decide(ctx->snapshot, agent, &question, clock_wall_ms(), &decision);
    struct slice remedy = slice_of(decision.refusal.remedy);
    buffer_append(command, slice_take(remedy, slice_find(remedy, SLICE(METHOD_OPTION))));
}

static bool consider(void *context, const struct past_request *request, struct error *error)
{
    struct suggest_ctx *ctx = context;
    if (!was_unlisted(request->record) && !has_reason(request->record, REASON_HOST_NOT_ALLOWED))
        return true;
    /* Advice without --method would let an agent have every method allowed. */
    if (slice_equal(request->method, SLICE("CONNECT")) || !methods_can_list(request->methods)) {
        ctx->uncovered++;
        return true;
    }
    SCOPED(buffer_release) struct buffer command = BUFFER_UP_TO(2 * (size_t)DECISION_TEXT_SIZE);
    const struct agent *agent = snapshot_agent(ctx->snapshot, request->agent);
    if (agent)
        advise_agent(ctx, agent, request, &command);
    else if (agent_name_is_ephemeral(request->agent))
        advise_run(request, &command);
    if (!buffer_length(&command))
        return true;
    struct counter_map_row *row = NULL;
    if (!counter_map_count(&ctx->commands, buffer_string(&command), &row, error))
        return false;
    SCOPED(buffer_release) struct buffer methods = BUFFER_UP_TO(DECISION_TEXT_SIZE);
    methods_append_list(&methods, request->methods);
    return !row || !agent || request->is_lookup ||
           methods_parse(&row->notes, buffer_string(&methods), error);
}

static void append_command(struct buffer *out, const struct counter_map_row *row)
{
    SCOPED(buffer_release) struct buffer methods = BUFFER_UP_TO(OUTPUT_MAX);
    for (size_t i = 0; i < row->notes.count; i++)
        buffer_printf(&methods, "%s%s", i ? "," : "", row->notes.items[i]);
    buffer_append_text(out, row->text);
    if (row->notes.count) {
        buffer_append_text(out, METHOD_OPTION);
        text_append_shell_word(out, buffer_view(&methods));
    }
    out->failed |= methods.failed;
}

static bool print_advice(struct call *call, const struct counter_map *counts)
{
    json_open(&call->json, NULL, '[');
    for (size_t i = 0; i < counts->count; i++) {
        size_t start = buffer_length(&call->text);
        append_command(&call->text, counts->rows[i]);
        const char *all = buffer_string(&call->text);
        if (call->text.failed)
            return error_no_memory(&call->error);
        json_open(&call->json, NULL, '{');
        json_string(&call->json, "command", all + start);
        json_number(&call->json, "requests", counts->rows[i]->count);
        json_close(&call->json, '}');
        buffer_append_byte(&call->text, '\n');
    }
    json_close(&call->json, ']');
    return call_print(call);
}

static bool run_suggest(struct call *call)
{
    struct audit_query query;
    if (!log_filter_parse(call, &query))
        return false;
    SCOPED(home_close) struct home *home = call_open_home(call);
    SCOPED(ctx_release)
    struct suggest_ctx ctx = {.snapshot = home ? snapshot_load(home, NULL, &call->error) : NULL};
    if (!ctx.snapshot || !past_each(home, query, consider, &ctx, &call->error))
        return false;
    counter_map_sort(&ctx.commands);
    if (ctx.uncovered)
        text_notice("requests with a method that no rule can list were left out (%" PRIu64 ")",
                    ctx.uncovered);
    if (ctx.commands.left_out)
        text_notice("there are more than %d commands; narrow them with --agent, --host or --since",
                    COUNTER_MAP_ROWS_MAX);
    if (!ctx.commands.count)
        text_notice("nothing to suggest");
    return print_advice(call, &ctx.commands);
}

const struct command log_suggest_command = {
    .name = "log suggest",
    .summary = "Print the allow commands for what was refused or watched",
    .details = "Read them before you run them: the agent chose these hosts. Nothing is suggested\n"
               "for what is allowed by now, is denied, or would need --private.",
    .example = "coatcheck log suggest --agent builder --since 12h",
    .options = OPTIONS(&log_agent_option, &last_run_option, &log_host_option, &log_since_option,
                       &log_until_option, &json_option),
    .run = run_suggest,
};

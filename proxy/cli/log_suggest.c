/* `log suggest`: the rules that would cover what was refused or watched. */
#include "proxy/cli/log_suggest.h"

#include <inttypes.h>

#include "proxy/base/text.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/log_filter.h"

static const struct cli_option actions_option = {
    "actions", .help = "Instead, limit each agent to the actions that it has used"};

static void ctx_release(struct suggest_ctx *ctx)
{
    snapshot_release(&ctx->snapshot);
    counter_map_release(&ctx->commands);
}

/* It went by --watch, or by --ask-unlisted with no person's no. */
static bool was_unlisted(const struct past_request *request)
{
    struct slice rule = audit_json_text(request->record, "rule");
    return (slice_equal(rule, SLICE(RULE_WATCH)) || slice_equal(rule, SLICE(RULE_ASK_UNLISTED))) &&
           !past_has_reason(request, REASON_APPROVAL_DENIED) &&
           !past_has_reason(request, REASON_ADDRESS_NOT_ALLOWED) &&
           !past_has_reason(request, REASON_SECRET_LEAK);
}

static bool consider(void *ctx, const struct past_request *request, struct error *error)
{
    bool lacks_rule = was_unlisted(request) || past_has_reason(request, REASON_HOST_NOT_ALLOWED);
    return (!lacks_rule || suggest_destination(ctx, request, error)) &&
           suggest_for_actions(ctx, request, error);
}

static bool print_advice(struct call *call, const struct counter_map *counts, bool needs_actions)
{
    json_open(&call->json, NULL, '[');
    for (size_t i = 0; i < counts->count; i++) {
        size_t start = buffer_length(&call->text);
        suggest_append_command(&call->text, counts->rows[i]);
        const char *all = buffer_string(&call->text);
        if (call->text.failed)
            return error_no_memory(&call->error);
        if (needs_actions && text_equal(all + start, counts->rows[i]->text)) {
            buffer_truncate(&call->text, start);
            continue;
        }
        json_open(&call->json, NULL, '{');
        json_string(&call->json, "command", all + start);
        json_number(&call->json, "requests", counts->rows[i]->count);
        json_close(&call->json, '}');
        buffer_append_byte(&call->text, '\n');
    }
    json_close(&call->json, ']');
    if (!buffer_length(&call->text))
        text_notice("nothing to suggest");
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
    bool wants_limits = call_switch(call, &actions_option, false);
    if (!ctx.snapshot ||
        !past_each(home, query, wants_limits ? suggest_limit : consider, &ctx, &call->error))
        return false;
    counter_map_sort(&ctx.commands);
    if (ctx.uncovered)
        text_notice("requests with a method that no rule can list were left out (%" PRIu64 ")",
                    ctx.uncovered);
    if (ctx.commands.left_out)
        text_notice("there are more than %d commands; narrow them with --agent, --host or --since",
                    COUNTER_MAP_ROWS_MAX);
    if (ctx.has_unnamed)
        text_notice("actions that no glob can name alone, such as KIND:? or one with a *, were "
                    "left out, and so were new limits on their families; 'coatcheck log steps' "
                    "shows them");
    return print_advice(call, &ctx.commands, wants_limits);
}

const struct command log_suggest_command = {
    .name = "log suggest",
    .summary = "Print the commands that would allow what was refused or watched",
    .details = "Read them before you run them: the agent chose these hosts and actions. Nothing\n"
               "is suggested for what is allowed by now, is denied, or would need --private.",
    .example = "coatcheck log suggest --agent builder --since 12h",
    .options = OPTIONS(&log_agent_option, &last_run_option, &log_host_option, &log_since_option,
                       &log_until_option, &actions_option, &json_option),
    .run = run_suggest,
    .remote = {PLACE_SERVER, .needs = PERMIT_READ},
};

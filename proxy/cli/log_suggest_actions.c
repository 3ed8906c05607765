/* The part of `log suggest` that proposes limits on actions, and widens those that refused. */
#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/cli/log_suggest.h"
#include "proxy/cli/output.h"
#include "proxy/cli/record_text.h"

#define COMMAND(name) SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(OUTPUT_MAX)

/* Limits */

bool suggest_limit(void *context, const struct past_request *request, struct error *error)
{
    struct suggest_ctx *ctx = context;
    const struct agent *agent = snapshot_agent(ctx->snapshot, request->agent);
    if (!request->actions.count || (!agent && !agent_name_is_ephemeral(request->agent)) ||
        record_is_unanswered(request->record) ||
        slice_equal(audit_json_text(request->record, "verdict"), SLICE("refused")))
        return true;
    COMMAND(command);
    if (agent)
        buffer_printf(&command, "coatcheck agent edit %s", agent_name(agent));
    else
        buffer_append_text(&command, SUGGEST_FOR_RUN);
    /* --action replaces the list, so the command repeats the globs that are there. */
    const struct text_list *present =
        agent ? &agent_record_of(agent)->actions : &(struct text_list){0};
    for (size_t i = 0; i < present->count; i++)
        suggest_append_option(&command, "action", present->items[i]);
    struct counter_map_row *row = NULL;
    if (command.failed)
        return error_no_memory(error);
    return counter_map_count(&ctx->commands, buffer_string(&command), &row, error) &&
           (!row ||
            suggest_note_actions(ctx, row, request, ~action_globs_families(present), error));
}

/* Refusals */

/* Ends the command with the action. Each has a command of its own, to be taken or left. */
static bool propose(struct suggest_ctx *ctx, struct buffer *command, const char *option,
                    const struct action *action, struct error *error)
{
    if (!suggest_can_name(action)) {
        ctx->has_unnamed = true;
        return true;
    }
    suggest_append_option(command, option, action->text);
    struct counter_map_row *row = NULL;
    return command->failed ? error_no_memory(error)
                           : counter_map_count(&ctx->commands, buffer_string(command), &row, error);
}

/* The log does not tell a page that was to be read from a server that was to be called. */
static bool propose_fetched_host(struct suggest_ctx *ctx, const struct past_request *request,
                                 const struct action *action, struct error *error)
{
    struct past_request fetch = {
        .agent = request->agent,
        .method = SLICE("GET"),
        .target = SLICE("/"),
        .destination = {SCHEME_HTTPS, .port = scheme_default_port(SCHEME_HTTPS)},
        .is_fetch = true,
    };
    fetch.methods.own = fetch.method;
    if (host_parse(action_name(action), &fetch.destination.host))
        return suggest_destination(ctx, &fetch, error);
    ctx->has_unnamed = true;
    return true;
}

/* An action of a request, and whether a limit of the agent or of a secret binds its family. */
struct widening {
    struct suggest_ctx *ctx;
    const struct action *action;
    bool is_bound;
};

static bool widen_limit(struct widening *widening, const struct record_type *type,
                        const struct record *holder, const struct text_list *globs,
                        struct error *error)
{
    if (!(action_globs_families(globs) & action_family_of(widening->action->kind)))
        return true;
    widening->is_bound = true;
    COMMAND(command);
    buffer_printf(&command, "coatcheck %s edit %s", type->noun, holder->name);
    return action_globs_admit(globs, widening->action) ||
           propose(widening->ctx, &command, "add-action", widening->action, error);
}

static bool widen_secrets(struct widening *widening, const struct text_list *names,
                          struct error *error)
{
    for (size_t i = 0; i < names->count; i++) {
        const struct secret_record *secret =
            snapshot_secret(widening->ctx->snapshot, slice_of(names->items[i]));
        if (secret &&
            !widen_limit(widening, &secret_record_type, &secret->record, &secret->actions, error))
            return false;
    }
    return true;
}

/*
 * The agent's limit is judged first, and its refusal names no secret. If just one could have been
 * carried, that one's limit would be the next in the way.
 */
static bool widen_likely_secret(struct widening *widening, const struct agent *agent,
                                const struct policy_request *question, struct error *error)
{
    const struct text_list *granted = &agent_record_of(agent)->secrets;
    struct text_list found = {0};
    for (size_t i = 0; i < granted->count; i++) {
        if (decide_could_carry(widening->ctx->snapshot, agent, question, clock_wall_ms(),
                               granted->items[i]))
            found = (struct text_list){&granted->items[i], found.count + 1};
    }
    return found.count != 1 || widen_secrets(widening, &found, error);
}

struct rule_search {
    struct slice label;
    const struct rule_record *found;
};

static void match_label(void *context, const struct rule_record *rule)
{
    struct rule_search *search = context;
    struct slice id = search->label;
    if (slice_equal(slice_cut(&id, ':'), SLICE("rule")) &&
        slice_equal(id, slice_of(rule->record.name)))
        search->found = rule;
}

/* A rule cannot be edited, but a second allow for the same requests adds to what it admits. */
static bool widen_rule(struct widening *widening, const struct agent *agent, const char *label,
                       struct error *error)
{
    struct rule_search search = {.label = slice_of(label)};
    snapshot_each_rule(widening->ctx->snapshot, agent, match_label, &search);
    if (!search.found ||
        !(action_globs_families(&search.found->actions) & action_family_of(widening->action->kind)))
        return true;
    COMMAND(command);
    buffer_append_text(&command, "coatcheck allow ");
    text_append_shell_word(&command, slice_of(search.found->pattern));
    suggest_append_option(&command, "agent", agent_name(agent));
    for (size_t i = 0; i < search.found->methods.count; i++)
        suggest_append_option(&command, "method", search.found->methods.items[i]);
    return propose(widening->ctx, &command, "action", widening->action, error);
}

/* Several limits may refuse one action, and it passes only once each is widened. */
static bool widen_for_agent(struct widening *widening, const struct agent *agent,
                            const struct past_request *request, struct error *error)
{
    struct policy_request question = past_question(request);
    question.actions = (struct action_span){widening->action, 1};
    question.ignores_own_limit = true;
    struct decision decision;
    decide(widening->ctx->snapshot, agent, &question, clock_wall_ms(), &decision);
    if (decision.refusal.reason && decision.refusal.reason != REASON_ACTION_NOT_ALLOWED)
        return true;
    const struct agent_record *record = agent_record_of(agent);
    if (!widen_limit(widening, &agent_record_type, &record->record, &record->actions, error))
        return false;
    bool was_own_limit = widening->is_bound && !audit_json_text(request->record, "rule").length;
    if (was_own_limit && !request->secrets->count
            ? !widen_likely_secret(widening, agent, &question, error)
            : !widen_secrets(widening, request->secrets, error))
        return false;
    if (!decision.refusal.reason)
        return true;
    if (decision.rule[0])
        return widen_rule(widening, agent, decision.rule, error);
    return widening->is_bound ||
           propose_fetched_host(widening->ctx, request, widening->action, error);
}

/* The limits of a run went with it, so only the record's detail tells which action was refused. */
static bool widen_for_run(struct widening *widening, const struct past_request *request,
                          struct error *error)
{
    const struct action *action = widening->action;
    COMMAND(mention);
    buffer_printf(&mention, "action %s is ", action->text);
    if (!widen_secrets(widening, request->secrets, error))
        return false;
    struct slice detail = audit_json_text(request->record, "detail");
    if (audit_json_text(request->record, "rule").length ||
        !slice_contains(detail, buffer_view(&mention)))
        return true;
    COMMAND(command);
    buffer_append_text(&command, SUGGEST_FOR_RUN);
    /* Under a limit on fetches, an allow of the host would change nothing. */
    return action->kind == ACTION_FETCH && !slice_contains(detail, SLICE(" is limited to "))
               ? propose_fetched_host(widening->ctx, request, action, error)
               : propose(widening->ctx, &command, "action", action, error);
}

bool suggest_for_actions(struct suggest_ctx *ctx, const struct past_request *request,
                         struct error *error)
{
    const struct agent *agent = snapshot_agent(ctx->snapshot, request->agent);
    bool was_refused = past_has_reason(request, REASON_ACTION_NOT_ALLOWED);
    /* A fetch that went by --watch or --ask-unlisted leaves no mark of that in its record. */
    bool may_be_unlisted =
        agent && agent_record_unlisted(agent_record_of(agent)) != UNLISTED_REFUSED &&
        !slice_equal(audit_json_text(request->record, "verdict"), SLICE("refused"));
    bool is_done = true;
    for (size_t i = 0; is_done && i < request->actions.count; i++) {
        struct widening widening = {ctx, .action = &request->actions.items[i]};
        if (was_refused && agent)
            is_done = widen_for_agent(&widening, agent, request, error);
        else if (was_refused && agent_name_is_ephemeral(request->agent))
            is_done = widen_for_run(&widening, request, error);
        else if (may_be_unlisted && widening.action->kind == ACTION_FETCH)
            is_done = propose_fetched_host(ctx, request, widening.action, error);
    }
    return is_done;
}

/*
 * The part of `log suggest` that writes commands, and proposes rules for destinations. The names of
 * actions are an agent's, so each is quoted, and is used only if as a glob it matches itself alone.
 */
#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/cli/log_suggest.h"
#include "proxy/cli/output.h"

#define METHOD_OPTION " --method "

enum {
    /* On one command. A longer list would not be read. */
    NOTES_MAX = 100
};

bool suggest_can_name(const struct action *action)
{
    return !slice_contains(action_name(action), SLICE("*")) &&
           action_glob_check(action->text, ERROR_IGNORED);
}

void suggest_append_option(struct buffer *command, const char *option, const char *value)
{
    buffer_printf(command, " --%s ", option);
    text_append_shell_word(command, slice_of(value));
}

bool suggest_note_actions(struct suggest_ctx *ctx, struct counter_map_row *row,
                          const struct past_request *request, unsigned families,
                          struct error *error)
{
    for (size_t i = 0; i < request->actions.count; i++) {
        const struct action *action = &request->actions.items[i];
        /* A limit on fetches would stand in for the rules of their hosts, and so could widen. */
        if (action->kind == ACTION_FETCH || !(action_family_of(action->kind) & families) ||
            text_list_has(&row->notes, action->text))
            continue;
        bool is_named = suggest_can_name(action) && row->notes.count < NOTES_MAX;
        ctx->has_unnamed |= !is_named;
        SCOPED(buffer_release) struct buffer unknown = BUFFER_UP_TO(ACTION_NAME_MAX);
        buffer_printf(&unknown, "%s:?", action_kind_name(action->kind));
        if (!text_list_add(&row->notes, is_named ? action->text : buffer_string(&unknown)) ||
            unknown.failed)
            return error_no_memory(error);
    }
    return true;
}

/* It leaves out a family of which some action has no glob. */
static void append_actions(struct buffer *command, const struct counter_map_row *row)
{
    unsigned unnamed = 0;
    for (size_t i = 0; i < row->notes.count; i++) {
        if (slice_ends_with(slice_of(row->notes.items[i]), SLICE(":?")))
            unnamed |= action_glob_family(row->notes.items[i]);
    }
    for (size_t i = 0; i < row->notes.count; i++) {
        if (action_glob_family(row->notes.items[i]) & ~unnamed)
            suggest_append_option(command, "action", row->notes.items[i]);
    }
}

void suggest_append_command(struct buffer *out, const struct counter_map_row *row)
{
    SCOPED(buffer_release) struct buffer methods = BUFFER_UP_TO(OUTPUT_MAX);
    for (size_t i = 0; i < row->notes.count; i++) {
        if (!action_glob_family(row->notes.items[i]))
            buffer_printf(&methods, "%s%s", buffer_length(&methods) ? "," : "",
                          row->notes.items[i]);
    }
    buffer_append_text(out, row->text);
    if (buffer_length(&methods)) {
        buffer_append_text(out, METHOD_OPTION);
        text_append_shell_word(out, buffer_view(&methods));
    }
    append_actions(out, row);
    out->failed |= methods.failed;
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
    buffer_append_text(command, SUGGEST_FOR_RUN " --allow ");
    text_append_shell_word(command, buffer_view(&pattern));
}

/* It is the advice that a refusal would give now, so none that is needless or could not help. */
static void advise_agent(const struct suggest_ctx *ctx, const struct agent *agent,
                         const struct past_request *request, struct buffer *command)
{
    struct policy_request question = past_question(request);
    question.ignores_watch = true;
    question.body = BODY_ABSENT;
    question.actions.count = 0;
    struct decision decision;
    decide(ctx->snapshot, agent, &question, clock_wall_ms(), &decision);
    struct slice remedy = slice_of(decision.refusal.remedy);
    buffer_append(command, slice_take(remedy, slice_find(remedy, SLICE(METHOD_OPTION))));
}

bool suggest_destination(struct suggest_ctx *ctx, const struct past_request *request,
                         struct error *error)
{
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
    if (request->is_fetch)
        buffer_append_text(&methods, ",POST");
    return !row || !agent || request->is_lookup ||
           (methods_parse(&row->notes, buffer_string(&methods), error) &&
            suggest_note_actions(ctx, row, request, ~0U, error));
}

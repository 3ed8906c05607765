/*
 * The limits of --action, and the fetches that a provider is asked to make. A deny or an ask with
 * actions is an ordinary rule that covers fewer requests, and is in match_ctx.c.
 */
#include <string.h>

#include "proxy/policy/eval/identity.h"
#include "proxy/policy/eval/internal.h"

enum {
    /* Those of the secrets, of the agent, and of its `run`. */
    LIMITS_MAX = SWAPS_MAX + 2
};

/* A list that each action of its families must match. */
struct action_limit {
    const struct text_list *globs;
    const struct credential *credential; /* NULL for the agent's */
};

struct action_limits {
    struct action_limit items[LIMITS_MAX];
    size_t count;
    bool has_token_budget;
};

static void add_limit(struct action_limits *limits, struct action_limit limit)
{
    if (limit.globs->count && limits->count < LIMITS_MAX)
        limits->items[limits->count++] = limit;
}

static void add_secret(struct action_limits *limits, const struct match_ctx *ctx, const char *name)
{
    const struct credential *credential = snapshot_grant(ctx->snapshot, ctx->agent, name);
    if (!credential)
        return;
    add_limit(limits, (struct action_limit){&credential->record->actions, credential});
    limits->has_token_budget |= credential->record->token_budget != NULL;
}

/* As the policy of `ctx` has them, which may be later than the grant's. */
static void list_limits(const struct match_ctx *ctx, const struct grant *grant,
                        struct action_limits *limits)
{
    const struct agent_record *agent = ctx->agent->record;
    limits->count = 0;
    limits->has_token_budget = agent->token_budget != NULL;
    if (!ctx->request->ignores_own_limit)
        add_limit(limits, (struct action_limit){.globs = &agent->actions});
    if (ctx->agent->run_actions)
        add_limit(limits, (struct action_limit){.globs = ctx->agent->run_actions});
    if (!snapshot_has(ctx->snapshot, FEATURE_ACTION_RULE))
        return;
    for (size_t i = 0; i < grant->secret_count; i++)
        add_secret(limits, ctx, grant->secret_names[i]);
    const struct text_list *supposed = ctx->request->supposed_secrets;
    for (size_t i = 0; supposed && i < supposed->count; i++)
        add_secret(limits, ctx, supposed->items[i]);
}

/* Like --require-json, the limit of an allow binds every spelling of its endpoint. */
static bool covers(struct match_ctx *ctx, const struct entry *entry)
{
    if (!entry->rule || !entry->rule->actions.count)
        return false;
    enum match match = entry->rule->action == RULE_ALLOW
                           ? path_match_endpoint(&ctx->path, entry->pattern.path)
                           : path_match(&ctx->path, entry->pattern.path, true);
    return match != MATCH_NO;
}

struct family_search {
    struct match_ctx *ctx;
    unsigned families;
};

static void add_families(void *context, const struct entry *entry)
{
    struct family_search *search = context;
    if (covers(search->ctx, entry))
        search->families |= action_globs_families(&entry->rule->actions);
}

static unsigned find_bound(struct match_ctx *ctx, const struct action_limits *limits)
{
    struct family_search search = {ctx, limits->has_token_budget ? FAMILY_MODELS : 0};
    for (size_t i = 0; i < limits->count; i++)
        search.families |= action_globs_families(limits->items[i].globs);
    if (snapshot_has(ctx->snapshot, FEATURE_ACTION_RULE))
        match_ctx_visit(ctx, add_families, &search);
    return search.families;
}

static bool binds(const struct text_list *globs, const struct action *action)
{
    return action_globs_families(globs) & action_family_of(action->kind);
}

/* What the allows that limit an action's family say of it. One that admits it is enough. */
struct allow_search {
    struct match_ctx *ctx;
    const struct action *action;
    const struct entry *binding;
    bool is_admitted;
};

static void try_allow(void *context, const struct entry *entry)
{
    struct allow_search *search = context;
    struct match_ctx *ctx = search->ctx;
    const struct rule_record *rule = entry->rule;
    if (!covers(ctx, entry) || rule->action != RULE_ALLOW ||
        !methods_close(&rule->methods, ctx->methods) || !binds(&rule->actions, search->action))
        return;
    search->binding = entry;
    search->is_admitted |= action_globs_admit(&rule->actions, search->action) &&
                           methods_open(&rule->methods, ctx->methods) &&
                           path_match(&ctx->path, entry->pattern.path, false) == MATCH_YES;
}

static struct allow_search search_allows(struct match_ctx *ctx, const struct action *action)
{
    struct allow_search search = {.ctx = ctx, .action = action};
    if (snapshot_has(ctx->snapshot, FEATURE_ACTION_RULE))
        match_ctx_visit(ctx, try_allow, &search);
    return search;
}

/* The agent is told what would pass, so that it can do that instead. */
static bool refuse_past_limit(struct decision *decision, const struct action *action,
                              const struct text_list *globs, const char *holder)
{
    SCOPED(buffer_release) struct buffer list = BUFFER_UP_TO(DECISION_TEXT_SIZE);
    for (size_t i = 0; i < globs->count; i++) {
        const char *glob = globs->items[i];
        if (action_glob_family(glob) != action_family_of(action->kind))
            continue;
        bool fits = buffer_length(&list) + strlen(glob) < DECISION_TEXT_SIZE / 3;
        buffer_printf(&list, "%s%s", buffer_length(&list) ? ", " : "", fits ? glob : "...");
        if (!fits)
            break;
    }
    return explain_action(decision, REASON_ACTION_NOT_ALLOWED, action,
                          "is not allowed; %s is limited to %s", holder, buffer_string(&list));
}

/* `*is_named` tells whether some limit binds the action's family, and so has admitted it. */
static bool check_limits(struct match_ctx *ctx, const struct action_limits *limits,
                         const struct action *action, struct decision *decision, bool *is_named)
{
    for (size_t i = 0; i < limits->count; i++) {
        const struct action_limit *limit = &limits->items[i];
        if (!binds(limit->globs, action))
            continue;
        *is_named = true;
        if (action_globs_admit(limit->globs, action))
            continue;
        decision->rule[0] = '\0';
        if (limit->credential)
            explain_label_secret(decision, limit->credential->record);
        return refuse_past_limit(decision, action, limit->globs,
                                 limit->credential ? limit->credential->record->record.name
                                                   : "this agent");
    }
    struct allow_search search = search_allows(ctx, action);
    *is_named |= search.is_admitted;
    if (!search.binding || search.is_admitted)
        return true;
    explain_label(decision, search.binding);
    return refuse_past_limit(decision, action, &search.binding->rule->actions, "this destination");
}

static bool refuse_fetch(struct decision *decision, struct match_ctx *fetch,
                         const struct action *action, const struct ruling *ruling)
{
    if (ruling->entry && ruling->entry->pattern.use == PATTERN_DENY) {
        explain_label(decision, ruling->entry);
        return explain_action(decision, REASON_RULE_DENIED, action,
                              "is not allowed; a rule closes some or all of that host");
    }
    decision->rule[0] = '\0';
    if (!host_is_localhost(&fetch->request->destination->host))
        explain_remedy(decision, fetch, ruling->partly_open);
    return explain_action(decision, REASON_ACTION_NOT_ALLOWED, action,
                          "is not allowed; the provider is asked to reach %s, and no rule lets "
                          "this agent do that",
                          ruling->partly_open ? "more of that host" : "that host");
}

/* The provider's calls to an MCP server cannot be seen, so no rule on them could be kept. */
static bool has_unkeepable_rule(struct match_ctx *fetch, const struct action_limits *limits)
{
    const struct action_span actions = fetch->request->actions;
    if (!actions.count)
        return false;
    for (size_t i = 0; i < limits->count; i++) {
        const struct text_list *globs = limits->items[i].globs;
        if (binds(globs, actions.items) && !action_globs_admit(globs, actions.items))
            return true;
    }
    struct allow_search search = search_allows(fetch, actions.items);
    return (search.binding && !search.is_admitted) || body_rules_digest(fetch, &(struct grant){0});
}

/* Judges the request that the provider would make, as if the agent made it. */
static bool check_fetch(const struct match_ctx *ctx, const struct action_limits *limits,
                        const struct action *action, bool is_named, struct decision *decision,
                        struct ask *ask)
{
    static const struct action any_tool = {ACTION_TOOL, .text = "tool:?"};
    struct destination destination;
    struct policy_request request = {
        .ignores_watch = ctx->request->ignores_watch,
        .method = SLICE("GET"),
        .destination = &destination,
        .has_content = action->use == FETCH_CALLS,
        .actions = {&any_tool, action->use == FETCH_CALLS},
        /* A limit that names the host allows it as a grant would. */
        .sealed = is_named ? SEALED_FOR_THIS_HOST : SEALED_NONE,
    };
    bool is_read = action_locate_fetch(action, &destination, &request.message.target);
    if (!is_read && !is_named) {
        decision->rule[0] = '\0';
        return explain_action(decision, REASON_ACTION_NOT_ALLOWED, action,
                              "is not allowed; the provider could reach any host, which needs "
                              "--action 'fetch:*'");
    }
    if (!is_read)
        return true;

    SCOPED(match_ctx_end)
    struct match_ctx fetch = match_ctx_begin(ctx->snapshot, ctx->agent, &request, ctx->now_ms);
    const struct ruling ruling = match_ctx_apply_rules(&fetch);
    if (ruling.reason)
        return refuse_fetch(decision, &fetch, action, &ruling);
    struct ip ip;
    bool is_private = destination.host.is_ip && ip_parse(slice_of(destination.host.name), &ip)
                          ? !address_is_permitted(&ruling.permit, &ip)
                          : host_is_localhost(&destination.host) && !ruling.permit.allow_private;
    if (is_private && !is_named)
        return explain_action(decision, REASON_ACTION_NOT_ALLOWED, action,
                              "is not allowed; that is no public address");
    if (has_unkeepable_rule(&fetch, limits))
        return explain_action(decision, REASON_ACTION_NOT_ALLOWED, action,
                              "is not allowed; a rule limits the calls to that host, and those of "
                              "the provider cannot be seen");
    if (ruling.ask.state != ASK_NONE && ask->state != ASK_HOLDS) {
        *ask = ruling.ask;
        ask->fetch = 1 + (size_t)(action - ctx->request->actions.items);
    }
    return true;
}

bool action_rules_judge(struct match_ctx *ctx, const struct grant *grant, struct decision *decision,
                        struct ask *ask)
{
    struct action_limits limits;
    list_limits(ctx, grant, &limits);
    decision->grant.has_token_budget = limits.has_token_budget;
    decision->grant.bound_families = find_bound(ctx, &limits);
    const struct action_span actions = ctx->request->actions;
    for (size_t i = 0; i < actions.count; i++) {
        const struct action *action = &actions.items[i];
        bool is_named = false;
        if (!check_limits(ctx, &limits, action, decision, &is_named) ||
            (action->kind == ACTION_FETCH &&
             !check_fetch(ctx, &limits, action, is_named, decision, ask)))
            return false;
    }
    return true;
}

struct hold_search {
    struct match_ctx *ctx;
    struct ask *ask;
};

static void take_if_holding(void *context, const struct entry *entry)
{
    struct hold_search *search = context;
    if (entry->rule && entry->rule->actions.count && match_ctx_is_held_by(search->ctx, entry))
        *search->ask = (struct ask){ASK_HOLDS, .rule = entry->rule};
}

void decide_actions(const struct snapshot *current, const struct grant *grant,
                    const struct policy_request *request, int64_t now_ms, struct decision *decision)
{
    decision_clear(decision);
    SCOPED(match_ctx_end)
    struct match_ctx ctx =
        match_ctx_begin(current, identify_again(current, grant->agent), request, now_ms);
    struct ask *ask = &decision->grant.ask;
    if (request->actions.count && snapshot_has(current, FEATURE_ACTION_RULE)) {
        const struct ruling ruling = match_ctx_apply_rules(&ctx);
        if (ruling.reason) {
            if (ruling.entry)
                explain_label(decision, ruling.entry);
            explain_ruling(decision, &ctx, &ruling);
            return;
        }
        if (ruling.ask.rule && ruling.ask.rule->actions.count)
            *ask = ruling.ask;
        match_ctx_visit(&ctx, take_if_holding, &(struct hold_search){&ctx, ask});
    }
    if (action_rules_judge(&ctx, grant, decision, ask) && ask->state != ASK_NONE)
        explain_label_ask(decision, *ask);
}

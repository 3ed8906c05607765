/* A request that outlasts its snapshot: what it keeps, and whether it may go on. */
#include <string.h>

#include "proxy/policy/eval/identity.h"
#include "proxy/policy/eval/internal.h"
#include "proxy/policy/eval/kind_judge.h"

static void each_record(const struct grant *grant, void (*visit)(const void *compiled))
{
    visit(grant->agent);
    for (size_t i = 0; i < COUNT_OF(grant->awaited) && grant->awaited[i]; i++)
        visit(grant->awaited[i]);
    for (size_t i = 0; i < grant->secret_count; i++)
        visit(grant->credentials[i]);
    for (size_t i = 0; i < grant->capture_count; i++)
        visit(compiled_of(&grant->captures[i]->record));
    if (grant->ask.rule)
        visit(compiled_of(&grant->ask.rule->record));
    if (grant->token_reply_for)
        visit(compiled_of(&grant->token_reply_for->record));
}

void grant_retain(const struct grant *grant)
{
    each_record(grant, compiled_retain);
}

void grant_release(const struct grant *grant)
{
    each_record(grant, compiled_release);
}

/* A name that was removed and added again is another record. */
static bool is_same(const struct record *a, const struct record *b)
{
    return strcmp(a->uid, b->uid) == 0;
}

static enum reason check_agent(const struct agent_record *before, const struct agent *agent,
                               const struct ip *source, int64_t now_ms)
{
    if (!agent || !is_same(&agent->record->record, &before->record) ||
        !secret_equal(agent->record->key, before->key) ||
        (before->keyless && !agent->record->keyless))
        return REASON_UNAUTHENTICATED;
    if (!agent_may_come_from(agent, source))
        return REASON_SOURCE_NOT_ALLOWED;
    if (agent->record->paused)
        return REASON_AGENT_PAUSED;
    return record_is_expired(agent->record->expires_ms, now_ms) ? REASON_AGENT_EXPIRED
                                                                : REASON_NONE;
}

static enum reason check_secret(struct match_ctx *ctx, const struct credential *before)
{
    const struct credential *credential = match_ctx_find_again(ctx, before);
    if (!credential)
        return REASON_SECRET_NOT_GRANTED;
    enum reason lapse = match_ctx_lapse(ctx, credential);
    if (lapse)
        return lapse;
    if (match_ctx_goes_to(ctx, credential) != MATCH_YES)
        return REASON_PLACEHOLDER_MISDIRECTED;
    /* A kind's limits lie in the head. The body may be gone by now, and was judged when it came. */
    struct policy_request head = *ctx->request;
    head.message.body = SLICE("");
    head.body = BODY_UNREAD;
    enum reason reason = kind_judge(&credential->key, &head, ctx->now_ms).reason;
    return reason == REASON_PLACEHOLDER_MISDIRECTED ? reason : REASON_NONE;
}

/*
 * Whether a request that would be held now went without a yes that covers it. A yes to the request
 * itself covers it whatever asks. An exemption is for one rule, or for --ask-unlisted, and for no
 * other. A request outlasts one that runs out, but not one that is gone before its time.
 */
static bool lacks_approval(struct ask then, struct ask now, int64_t now_ms)
{
    if (then.state != ASK_EXEMPT)
        return then.state == ASK_NONE;
    if (now_ms < then.end_ms)
        return true;
    if (then.rule && now.rule)
        return !is_same(&then.rule->record, &now.rule->record);
    return then.rule || now.rule;
}

/* What the rules and the limits on actions say of the request. */
static struct ruling rule_again(struct match_ctx *ctx, const struct grant *grant)
{
    struct ruling ruling = match_ctx_apply_rules(ctx);
    if (ruling.reason || !ctx->request->actions.count)
        return ruling;
    struct decision decision;
    decision_clear(&decision);
    if (!action_rules_judge(ctx, grant, &decision, &ruling.ask))
        ruling.reason = decision.refusal.reason;
    return ruling;
}

bool decide_asks(const struct snapshot *current, const struct grant *grant,
                 const struct policy_request *request, int64_t now_ms)
{
    SCOPED(match_ctx_end)
    struct match_ctx ctx =
        match_ctx_begin(current, identify_again(current, grant->agent), request, now_ms);
    return rule_again(&ctx, grant).ask.state == ASK_HOLDS;
}

static enum reason check_request(struct match_ctx *ctx, const struct grant *grant)
{
    for (size_t i = 0; i < grant->secret_count; i++) {
        /* A sealed secret has no record, and cannot be withdrawn. */
        enum reason reason =
            grant->credentials[i] ? check_secret(ctx, grant->credentials[i]) : REASON_NONE;
        if (reason)
            return reason;
    }
    if (captures_were_added(ctx, grant))
        return REASON_UNSCANNABLE;
    /* The body was judged by other rules, and may be gone by now. */
    uint64_t body_rules = body_rules_digest(ctx, grant);
    if (body_rules && body_rules != grant->body_rules)
        return REASON_BODY_NOT_ALLOWED;
    /* A rule that came too late to hold the request ends it. */
    const struct ruling ruling = rule_again(ctx, grant);
    if (ruling.ask.state == ASK_HOLDS && lacks_approval(grant->ask, ruling.ask, ctx->now_ms))
        return ruling.ask.rule ? REASON_RULE_DENIED : REASON_HOST_NOT_ALLOWED;
    return ruling.reason;
}

enum reason reauthorize(const struct snapshot *current, const struct grant *grant,
                        const struct policy_request *request, const struct ip *source,
                        int64_t now_ms)
{
    const struct agent *agent = identify_again(current, grant->agent);
    enum reason reason = agent_is_bearer(agent)
                             ? REASON_NONE
                             : check_agent(grant->agent->record, agent, source, now_ms);
    if (reason || grant->token_reply_for)
        return reason;
    if (request->kind == REQUEST_TUNNEL) {
        struct decision now;
        return decide_tunnel(current, agent, request->destination, &now) ? now.refusal.reason
                                                                         : REASON_HOST_NOT_ALLOWED;
    }
    SCOPED(match_ctx_end) struct match_ctx ctx = match_ctx_begin(current, agent, request, now_ms);
    return check_request(&ctx, grant);
}

struct ask_listing {
    struct match_ctx *ctx;
    struct text_list *uids;
    bool is_complete;
};

static void list_if_holding(void *context, const struct entry *entry)
{
    struct ask_listing *listing = context;
    if (match_ctx_is_held_by(listing->ctx, entry))
        listing->is_complete &= text_list_add(listing->uids, entry->rule->record.uid);
}

bool asks_list(const struct snapshot *current, const struct grant *grant,
               const struct policy_request *request, int64_t now_ms, struct text_list *uids)
{
    SCOPED(match_ctx_end)
    struct match_ctx ctx =
        match_ctx_begin(current, identify_again(current, grant->agent), request, now_ms);
    /* The rule that held it at the decision counts, whatever has become of that since. */
    struct ask_listing listing = {&ctx, uids,
                                  grant->ask.state != ASK_HOLDS || !grant->ask.rule ||
                                      text_list_add(uids, grant->ask.rule->record.uid)};
    match_ctx_visit(&ctx, list_if_holding, &listing);
    return listing.is_complete;
}

struct exemption_search {
    const struct match_ctx *ctx;
    const char *uid, *person;
};

static void take_exemption(void *context, const struct entry *entry)
{
    struct exemption_search *search = context;
    if (entry->rule && strcmp(entry->rule->record.uid, search->uid) == 0)
        search->person = match_ctx_find_exemption(search->ctx, entry->rule);
}

const char *asks_find_exemption(const struct snapshot *current, const struct grant *grant,
                                const struct policy_request *request, int64_t now_ms,
                                const struct text_list *uids)
{
    if (decide_asks(current, grant, request, now_ms))
        return NULL;
    SCOPED(match_ctx_end)
    struct match_ctx ctx =
        match_ctx_begin(current, identify_again(current, grant->agent), request, now_ms);
    /* With no rule, it is the agent's --ask-unlisted that holds the request. */
    const char *person = uids->count ? "" : match_ctx_find_exemption(&ctx, NULL);
    for (size_t i = 0; person && i < uids->count; i++) {
        struct exemption_search search = {&ctx, uids->items[i], NULL};
        match_ctx_visit(&ctx, take_exemption, &search);
        person = search.person;
    }
    return person;
}

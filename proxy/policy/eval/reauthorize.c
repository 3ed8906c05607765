#include "proxy/policy/eval/reauthorize.h"

#include <string.h>

#include "proxy/policy/eval/body_rules.h"
#include "proxy/policy/eval/captures.h"
#include "proxy/policy/eval/identity.h"

static bool is_same(const struct record *a, const struct record *b)
{
    return strcmp(a->uid, b->uid) == 0;
}

static enum reason check_agent(const struct entitlement *entitlement, const struct agent *agent,
                               int64_t now_ms)
{
    const struct agent_record *before = entitlement->agent->record;
    if (!agent || !is_same(&agent->record->record, &before->record) ||
        !secret_equal(agent->record->key, entitlement->agent->record->key) ||
        (before->keyless && !agent->record->keyless))
        return REASON_UNAUTHENTICATED;
    if (!agent_may_come_from(agent, entitlement->source))
        return REASON_SOURCE_NOT_ALLOWED;
    if (agent->record->paused)
        return REASON_AGENT_PAUSED;
    return record_is_expired(agent->record->expires_ms, now_ms) ? REASON_AGENT_EXPIRED
                                                                : REASON_NONE;
}

/* A kind's limits lie in the head. The body may be gone by now, and was judged when it came. */
static bool is_within_limits(const struct inquiry *inquiry, const struct kind_key *key)
{
    struct policy_request head = *inquiry->request;
    head.message.body = SLICE("");
    head.body = BODY_UNREAD;
    return !key->kind->judge ||
           key->kind->judge(key, &head, inquiry->now_ms).reason != REASON_PLACEHOLDER_MISDIRECTED;
}

static enum reason check_secret(struct inquiry *inquiry, const struct secret_record *before)
{
    const struct credential *credential =
        snapshot_grant(inquiry->snapshot, inquiry->agent, before->record.name);
    if (!credential || !is_same(&credential->record->record, &before->record))
        return REASON_SECRET_NOT_GRANTED;
    enum reason lapse = match_ctx_lapse(inquiry, credential);
    if (lapse)
        return lapse;
    return match_ctx_goes_to(inquiry, credential) == MATCH_YES &&
                   is_within_limits(inquiry, &credential->key)
               ? REASON_NONE
               : REASON_PLACEHOLDER_MISDIRECTED;
}

/*
 * Whether a request that would be held now went without a yes that covers it. A yes to the request
 * itself covers it whatever asks. A pass is for one rule, or for --ask-unlisted, and for no other.
 */
static bool has_escaped(struct ask then, struct ask now)
{
    if (then.state != ASK_PASSES)
        return then.state == ASK_NONE;
    if (then.rule && now.rule)
        return !is_same(&then.rule->record, &now.rule->record);
    return then.rule || now.rule;
}

enum reason reauthorize(const struct entitlement *entitlement, const struct snapshot *current,
                        int64_t now_ms)
{
    const struct agent *agent = identify_again(current, entitlement->agent);
    enum reason reason =
        agent_is_bearer(agent) ? REASON_NONE : check_agent(entitlement, agent, now_ms);
    if (reason || entitlement->decision->stands_in_for)
        return reason;
    if (entitlement->request->kind == REQUEST_TUNNEL) {
        struct decision now;
        return decide_tunnel(current, agent, entitlement->request->destination, &now)
                   ? now.reason
                   : REASON_HOST_NOT_ALLOWED;
    }

    SCOPED(match_ctx_end)
    struct inquiry inquiry = match_ctx_begin(current, agent, entitlement->request, now_ms);
    const struct decision *decision = entitlement->decision;
    for (size_t i = 0; i < decision->secret_count && !reason; i++) {
        struct slice name = slice_of(decision->secret_names[i]);
        const struct secret_record *stored = snapshot_secret(entitlement->snapshot, name);
        if (stored) /* A sealed one is not, and cannot be withdrawn. */
            reason = check_secret(&inquiry, stored);
    }
    if (!reason && captures_were_added(&inquiry, decision))
        return REASON_UNSCANNABLE;
    if (!reason &&
        demands_have_changed(&inquiry, entitlement->snapshot, entitlement->agent, decision))
        return REASON_BODY_NOT_ALLOWED;
    if (reason)
        return reason;
    /* A rule that came too late to hold the request ends it. */
    const struct ruling ruling = match_ctx_apply_rules(&inquiry);
    if (ruling.ask.state == ASK_HOLDS && has_escaped(decision->ask, ruling.ask))
        return ruling.ask.rule ? REASON_RULE_DENIED : REASON_HOST_NOT_ALLOWED;
    return ruling.reason;
}

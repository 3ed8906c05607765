/*
 * An exchange's decision, and what it allows as the policy changes. Every decision is made by the
 * worker's present policy, and each change of policy is followed at once by a review. So whenever a
 * stage runs, the present policy has the exchange's agent, and allows what was last decided.
 *
 * An exchange keeps no snapshot, or streams would hold as many policies in memory as there had been
 * changes. Its grant keeps only the few records that it was allowed under.
 */
#include "proxy/base/clock.h"
#include "proxy/exchange/internal.h"

const struct agent *exchange_agent(const struct exchange *exchange)
{
    return identify_again(exchange_policy(exchange), exchange->request.agent);
}

static void forget_placeholder(struct exchange *exchange, const char *name, const struct swap *at)
{
    bool in_field = at->site == SWAP_FIELD || at->site == SWAP_BASIC;
    enum finding_place place = in_field                  ? PLACE_REQUEST_HEADER
                               : at->site == SWAP_TARGET ? PLACE_TARGET
                                                         : PLACE_REQUEST_BODY;
    const char *field = in_field ? exchange->request.head->fields[at->field].value.data : NULL;
    findings_forget_placeholder(&exchange->log.findings, name, place, field);
}

void exchange_forget_swapped(struct exchange *exchange, const struct decision *decision)
{
    for (size_t i = 0; i < decision->plan.count; i++) {
        const struct swap *swap = &decision->plan.swaps[i];
        if (swap->value == exchange->registry_token)
            forget_placeholder(exchange, decision->grant.token_of, swap);
        for (size_t j = 0; j < decision->grant.secret_count; j++) {
            if (decision->grant.secrets[j].value == swap->value)
                forget_placeholder(exchange, decision->grant.secrets[j].name, swap);
        }
    }
    for (size_t i = 0; i < decision->injection_count; i++) {
        const struct injection *injection = &decision->injections[i];
        if (injection->at.length)
            forget_placeholder(exchange, injection->key->record->record.name, &injection->at);
    }
}

static void decide_anew(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    struct decision *decision = &exchange->decision;
    const struct snapshot *policy = exchange_policy(exchange);
    request->agent = exchange_agent(exchange);
    request->agent_name = agent_name(request->agent);
    request->subject = agent_record_of(request->agent)->subject;
    SCOPED(grant_release) const struct grant before = decision->grant;
    exchange->generation = snapshot_generation(policy);
    /* A tunnel is decided only once, in the turn in which it was found to be one. */
    if (request->question.kind == REQUEST_TUNNEL)
        decide_tunnel(policy, request->agent, &request->destination, decision);
    else
        decide(policy, request->agent, &request->question, clock_wall_ms(), decision);
    if (!decision->refusal.reason && before.agent && !exchange->upload.is_approved)
        decide_carry_over(policy, &before, &request->question, decision);
    if (!decision->refusal.reason)
        realms_unwrap(policy, request->agent, &request->question, decision,
                      &exchange->registry_token);
    if (exchange->sealed && !decision->refusal.reason)
        sealed_judge(exchange->sealed, &request->question, decision);
    grant_retain(&decision->grant);
}

enum step exchange_decide(struct exchange *exchange, enum body_state body, struct slice content)
{
    struct request *request = &exchange->request;
    const struct decision *decision = &exchange->decision;
    request->question = (struct policy_request){
        .kind = request->question.kind,
        .method = request->head->method,
        .destination = &request->destination,
        .message = {request->target, request->head->fields, request->head->field_count, content},
        .body = body,
        .has_content = request->question.has_content ||
                       (request->head->body == HTTP_BODY_SIZED && request->head->length),
        .body_overrides = request->question.body_overrides,
        .actions = request->question.actions,
        .sealed = exchange->sealed ? sealed_reach(exchange->sealed) : SEALED_NONE,
    };
    decide_anew(exchange);
    if (decision->refusal.reason || write_back_watch(exchange) != STEP_NEXT)
        return STEP_FAILED;
    /* The watcher copies the slots, which belong to secrets that the grant need not keep. */
    exchange->upload.relay.slots = NULL;
    slot_watch_free(&exchange->upload.slots);
    if (decision->watched_slots.count) {
        exchange->upload.slots = slot_watch_new(&decision->watched_slots);
        if (!exchange->upload.slots)
            return stop_without_memory(exchange);
    }
    if (!decision->needs_body && !decision->signs_body)
        exchange_forget_swapped(exchange, decision);

    /*
     * While a body is held for its slots, the guard cannot tell a placeholder that will be swapped
     * from one that would be written back, and so lets both through. Each decision that knows the
     * slots therefore checks as much as can have been held in that way, whether that is all of the
     * body or only its start. The guard checks whatever comes later.
     */
    exchange->watch.awaits_slots = decision->needs_body;
    struct slice held = slice_take(buffer_view(&exchange->upload.relay.cleared),
                                   DECIDE_BODY_MAX + 2 * (size_t)GUARD_OUTPUT_MAX);
    return decision->needs_body ? STEP_NEXT : write_back_check(exchange, decision, held);
}

enum step exchange_reauthorize(struct exchange *exchange)
{
    if (stop_if_outdated(exchange) != STEP_NEXT)
        return STEP_FAILED;
    const struct client *client = exchange->client;
    int64_t now_ms = clock_wall_ms();
    /* A request may have a thousand actions, which are not judged again at every review. */
    struct policy_request question = exchange->request.question;
    uint64_t generation = snapshot_generation(exchange_policy(exchange));
    if (generation == exchange->generation || generation == exchange->actions_generation)
        question.actions.count = 0;
    exchange->actions_generation = generation;
    enum reason reason =
        reauthorize(exchange_policy(exchange), &exchange->decision.grant, &question,
                    client->listener_agent ? NULL : &client->peer.ip, now_ms);
    /* An address stops naming its agent once another agent claims it too. */
    if (!reason && client->tunnel && client->tunnel->redirected)
        reason = client_identify(client, exchange_policy(exchange), SLICE(""), now_ms).reason;
    if (!reason)
        return STEP_NEXT;
    return stop_because(exchange, reason, "What allowed this request was withdrawn or has expired");
}

size_t exchange_list_values(const struct exchange *exchange,
                            struct matcher_entry entries[static SWAPS_MAX])
{
    size_t count = 0;
    for (size_t i = 0; i < exchange->decision.grant.secret_count; i++) {
        struct matcher_entry entry = exchange->decision.grant.secrets[i];
        /* A secret with no value of its own only signs, or is exchanged for a token. */
        entry.source = entry.value ? VALUE_REGISTERED : VALUE_ISSUED;
        entry.value = exchange->values[i] ? exchange->values[i] : entry.value;
        if (entry.value)
            entries[count++] = entry;
    }
    return count;
}

static bool is_present(const struct snapshot *policy, const struct matcher_entry *entry)
{
    const struct credential *credential = snapshot_credential(policy, slice_of(entry->name));
    for (size_t i = 0; credential && i < credential->base.guarded_count; i++) {
        if (secret_equal(credential->base.guarded[i].value, entry->value))
            return !credential->base.guarded[i].is_old;
    }
    return false;
}

static bool watch_if_dropped(struct exchange *exchange, const struct matcher_entry *entries,
                             size_t count)
{
    for (const struct matcher_entry *entry = entries; entry < entries + count; entry++) {
        if (!entry->is_old && !is_present(exchange_policy(exchange), entry) &&
            !watch_has(&exchange->watch, entry->value) &&
            !watch_add(&exchange->watch, entry, 1, MATCHER_SHARED))
            return false;
    }
    return true;
}

/*
 * An origin may echo what it was sent long after the policy has dropped that value. The copies are
 * indexed as for all traffic, since the watch also guards what the agent sends, where a refusal for
 * a short value would confirm a guess. Short values are in `download.own_values`.
 */
enum step exchange_watch_values(struct exchange *exchange)
{
    if (snapshot_generation(exchange_policy(exchange)) == exchange->generation)
        return STEP_NEXT;
    struct matcher_entry entries[SWAPS_MAX + 1];
    size_t count = exchange_list_values(exchange, entries);
    /* A parent proxy's error page may quote the request, and with it our login. */
    if (exchange->parent_login)
        entries[count++] =
            (struct matcher_entry){.name = exchange->services->dialler.parent.secret_name,
                                   .value = exchange->parent_login};
    bool is_watched = watch_if_dropped(exchange, entries, count);
    /* A secret that signs may also send a part of itself, as AWS's does with its session token. */
    const struct grant *grant = &exchange->decision.grant;
    for (size_t i = 0; is_watched && i < grant->secret_count; i++) {
        const struct credential *used = grant->credentials[i];
        if (used && !grant->secrets[i].value)
            is_watched = watch_if_dropped(exchange, used->base.guarded, used->base.guarded_count);
    }
    return is_watched ? STEP_NEXT : stop_without_memory(exchange);
}

void exchange_release_grant(struct exchange *exchange)
{
    for (size_t i = 0; i < exchange->decision.grant.secret_count; i++)
        secret_free(&exchange->values[i]);
    secret_free(&exchange->registry_token);
    secret_free(&exchange->parent_login);
    slot_watch_free(&exchange->upload.slots);
    grant_release(&exchange->decision.grant);
}

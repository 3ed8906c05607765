#include "proxy/policy/eval/decide.h"

#include <string.h>

#include "proxy/policy/eval/body_rules.h"
#include "proxy/policy/eval/captures.h"
#include "proxy/policy/eval/explain.h"
#include "proxy/policy/eval/identity.h"
#include "proxy/policy/eval/injections.h"
#include "proxy/policy/eval/minting.h"
#include "proxy/policy/eval/token_reply.h"
#include "tokenizer/unpack/coding.h"

/* Each check returns true to go on, or fills in the refusal and returns false. */
struct trial {
    struct inquiry inquiry;
    struct sightings sightings;
    struct ruling ruling;
    struct decision *decision;
};

static bool check_count(struct trial *trial)
{
    return !trial->sightings.overflowed ||
           explain_malformed(trial->decision, "The request holds too many credentials.");
}

static bool check_directions(struct trial *trial)
{
    struct inquiry *inquiry = &trial->inquiry;
    for (size_t i = 0; i < trial->sightings.count; i++) {
        const struct credential *credential = trial->sightings.items[i].credential;
        if (match_ctx_goes_to(inquiry, credential) != MATCH_NO)
            continue;
        explain_misdirected(trial->decision, inquiry, credential);
        realms_advise(inquiry, credential, trial->decision);
        return false;
    }
    return true;
}

/* Of the sightings in their own slots, toward their own destinations. */
static bool check_grants(struct trial *trial)
{
    struct inquiry *inquiry = &trial->inquiry;
    for (size_t i = 0; i < trial->sightings.count; i++) {
        const struct sighting *sighting = &trial->sightings.items[i];
        const struct credential *credential = sighting->credential;
        enum match match = match_ctx_goes_to(inquiry, credential);
        if (match == MATCH_AMBIGUOUS || (sighting->slot && sighting->slot->kind == SLOT_PATH &&
                                         path_is_ambiguous(&inquiry->path)))
            return explain_ambiguous_path(trial->decision);
        if (match == MATCH_NO || !sighting->slot)
            continue;
        if (!match_ctx_is_granted(inquiry, credential))
            return explain_not_granted(trial->decision, inquiry, credential);
        if (match_ctx_lapse(inquiry, credential))
            return explain_lapse(trial->decision, credential);
    }
    return true;
}

static bool check_foreign(struct trial *trial)
{
    struct objection objection = holdings_find_foreign(&trial->inquiry, &trial->sightings);
    if (!objection.slot)
        return true;
    if (objection.slot->kind == SLOT_PATH && path_is_ambiguous(&trial->inquiry.path))
        return explain_ambiguous_path(trial->decision);
    return explain_foreign(trial->decision, objection);
}

/* The dialler judges what a name resolves to. */
static bool check_literal_address(struct trial *trial)
{
    const struct host *host = &trial->inquiry.request->destination->host;
    struct ip ip;
    if (host->is_ip && ip_parse(slice_of(host->name), &ip) &&
        !address_is_permitted(&trial->ruling.permit, &ip))
        return explain_address(trial->decision, &trial->inquiry, &ip);
    return true;
}

/* A body that cannot be read could hold a foreign credential, or a placeholder left unswapped. */
static bool check_body_is_readable(struct trial *trial, struct objection need)
{
    const struct policy_request *request = trial->inquiry.request;
    size_t types = 0;
    for (size_t i = 0; i < request->message.field_count; i++) {
        const struct field *field = &request->message.fields[i];
        if (slice_equal_nocase(field->name, SLICE("Content-Type")) && ++types > 1)
            return explain_body(trial->decision, REASON_BAD_REQUEST, need, "has two types");
        if (slice_equal_nocase(field->name, SLICE("Content-Encoding")) &&
            !coding_is_none(field->value))
            return explain_body(trial->decision, REASON_UNSCANNABLE, need, "is compressed");
    }
    return true;
}

static bool read_body(struct trial *trial)
{
    if (trial->inquiry.request->body == BODY_MESSAGE) {
        (void)holdings_read_body(&trial->inquiry, &trial->sightings);
        return check_count(trial) && check_grants(trial);
    }
    struct objection need = holdings_need_body(&trial->inquiry);
    if (!need.slot)
        return true;
    if (!check_body_is_readable(trial, need))
        return false;
    if (holdings_body_is_long(trial->inquiry.request))
        return holdings_list_body_slots(&trial->inquiry, &trial->decision->watched_slots) ||
               explain_body(trial->decision, REASON_BODY_TOO_LARGE, need, "is longer than 1 MiB");
    if (trial->inquiry.request->body != BODY_WHOLE) {
        trial->decision->needs_body = true;
        return true;
    }
    struct objection objection = holdings_read_body(&trial->inquiry, &trial->sightings);
    if (objection.slot)
        return explain_body(trial->decision, REASON_BAD_REQUEST, objection, "is not valid JSON");
    return check_count(trial) && check_grants(trial);
}

static bool check_remaining(struct trial *trial)
{
    return check_grants(trial) && read_body(trial) && check_foreign(trial) &&
           check_literal_address(trial) && captures_decide(&trial->inquiry, trial->decision);
}

/* Advice that would not help is worse than none, so the checks after the rules are tried first. */
static void advise(struct trial *trial)
{
    struct decision *refusal = trial->decision;
    struct decision supposed = {0};
    trial->decision = &supposed;
    if (!host_is_localhost(&trial->inquiry.request->destination->host) && check_remaining(trial))
        explain_remedy(refusal, &trial->inquiry, trial->ruling.partly_open);
    trial->decision = refusal;
}

static bool check_rules(struct trial *trial)
{
    trial->ruling = match_ctx_apply_rules(&trial->inquiry);
    trial->decision->minds_methods = trial->ruling.minds_methods;
    if (trial->ruling.entry)
        explain_label(trial->decision, trial->ruling.entry);
    return !trial->ruling.reason ||
           explain_ruling(trial->decision, &trial->inquiry, &trial->ruling);
}

static void note_use(struct decision *decision, const struct credential *credential)
{
    const char *name = credential->record->record.name;
    for (size_t i = 0; i < decision->secret_count; i++) {
        if (decision->secret_names[i] == name)
            return;
    }
    if (!decision->secret_count)
        explain_label(decision, credential->entries);
    decision->secret_names[decision->secret_count] = name;
    const struct kind_key *key = &credential->key;
    decision->secrets[decision->secret_count++] =
        (struct matcher_entry){.name = name,
                               .value = key->kind == &static_kind ? key->parts[0] : NULL,
                               .placeholder = credential->placeholder};
    decision->is_metered |= credential->record->rate || credential->record->uses;
    decision->minds_methods |= credential->record->methods.count > 0;
    decision->drop_cookies |= !credential->record->keep_cookies;
}

/* The record is written before the handshake is sent, so it names what a message may carry later.
 */
static void open_to_messages(void *context, const struct credential *credential)
{
    struct trial *trial = context;
    struct inquiry *inquiry = &trial->inquiry;
    trial->decision->reads_messages = true;
    if (match_ctx_lapse(inquiry, credential) || match_ctx_goes_to(inquiry, credential) != MATCH_YES)
        return;
    if (trial->decision->secret_count < SWAPS_MAX)
        note_use(trial->decision, credential);
    else
        explain_malformed(trial->decision, "The request could carry too many credentials.");
}

static void plan_use(struct decision *decision, const struct sighting *sighting)
{
    const struct kind_key *key = &sighting->credential->key;
    if (key->kind == &static_kind) {
        decision->plan.swaps[decision->plan.count++] = sighting->at;
    } else {
        struct join *join = &decision->joins[decision->join_count++];
        *join = (struct join){key, sighting->at};
        join->at.value = NULL;
    }
    note_use(decision, sighting->credential);
}

static bool allow(struct trial *trial)
{
    struct decision *decision = trial->decision;
    decision->mask_leaks = trial->ruling.mask_leaks;
    decision->permit = trial->ruling.permit;
    for (size_t i = 0; i < trial->sightings.count; i++) {
        const struct sighting *sighting = &trial->sightings.items[i];
        if (sighting->slot &&
            match_ctx_goes_to(&trial->inquiry, sighting->credential) == MATCH_YES &&
            captures_open_slot(&trial->inquiry, sighting->credential, sighting->slot))
            plan_use(decision, sighting);
    }
    if (trial->inquiry.request->kind == REQUEST_WEBSOCKET)
        holdings_visit_for_messages(&trial->inquiry, open_to_messages, trial);
    decision->ask = trial->ruling.ask;
    if (decision->ask.rule)
        explain_label(decision, trial->ruling.entry);
    else if (decision->ask.state != ASK_NONE)
        memcpy(decision->rule, RULE_ASK_UNLISTED, sizeof RULE_ASK_UNLISTED);
    if (trial->ruling.watched)
        memcpy(decision->rule, RULE_WATCH, sizeof RULE_WATCH);
    return joins_judge(&trial->inquiry, decision) && demands_judge(&trial->inquiry, decision);
}

bool decide_could_carry(const struct snapshot *snapshot, const struct agent *agent,
                        const struct policy_request *request, int64_t now_ms, const char *name)
{
    const struct credential *credential = snapshot_grant(snapshot, agent, name);
    SCOPED(match_ctx_end)
    struct inquiry inquiry = match_ctx_begin(snapshot, agent, request, now_ms);
    return credential && !match_ctx_lapse(&inquiry, credential) &&
           match_ctx_goes_to(&inquiry, credential) == MATCH_YES;
}

bool decide_asks(const struct snapshot *snapshot, const struct agent *agent,
                 const struct policy_request *request, int64_t now_ms)
{
    SCOPED(match_ctx_end)
    struct inquiry inquiry = match_ctx_begin(snapshot, agent, request, now_ms);
    return match_ctx_apply_rules(&inquiry).ask.state == ASK_HOLDS;
}

bool decide_minds_methods(const struct snapshot *current, const struct agent *agent_before,
                          const struct policy_request *request, const struct decision *before,
                          int64_t now_ms)
{
    const struct agent *agent = identify_again(current, agent_before);
    if (!agent)
        return false;
    for (size_t i = 0; i < before->secret_count; i++) {
        const struct credential *credential =
            snapshot_grant(current, agent, before->secret_names[i]);
        if (credential && credential->record->methods.count)
            return true;
    }
    SCOPED(match_ctx_end) struct inquiry inquiry = match_ctx_begin(current, agent, request, now_ms);
    return match_ctx_apply_rules(&inquiry).minds_methods;
}

void decide(const struct snapshot *snapshot, const struct agent *agent,
            const struct policy_request *request, int64_t now_ms, struct decision *decision)
{
    *decision = (struct decision){0};
    if (agent->record->paused) {
        explain_paused_agent(decision);
        return;
    }
    struct trial trial = {.inquiry = match_ctx_begin(snapshot, agent, request, now_ms),
                          .decision = decision};
    methods_name_others(trial.inquiry.methods, &decision->other_methods);
    if (stand_in_decide(&trial.inquiry, decision)) {
        match_ctx_end(&trial.inquiry);
        return;
    }
    sightings_add_from_head(&trial.sightings, snapshot, &request->message);
    joins_add_unasked(&trial.inquiry, &trial.sightings);

    if (!(check_count(&trial) && check_directions(&trial) && check_rules(&trial) &&
          check_remaining(&trial) && allow(&trial) && realms_decide(&trial.inquiry, decision) &&
          (decision->realm.named.length || minting_judge(&trial.inquiry, decision))))
        decision->needs_body = false;
    if (decision->reason == REASON_HOST_NOT_ALLOWED && !request->sealed)
        advise(&trial);
    match_ctx_end(&trial.inquiry);
}

/* The order of a decision's checks, and the simpler decisions on tunnels and on names. */

#include <stdio.h>
#include <string.h>

#include "proxy/policy/eval/identity.h"
#include "proxy/policy/eval/internal.h"
#include "proxy/policy/eval/kind_judge.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/unpack/coding.h"

#define AGENT_PAUSED "The operator has paused this agent."

struct decide_ctx {
    struct match_ctx ctx;
    struct placeholder_refs refs;
    struct ruling ruling;
    struct decision *decision;
};

size_t grant_find_secret(const struct grant *grant, const char *name)
{
    size_t i = 0;
    while (i < grant->secret_count && strcmp(grant->secret_names[i], name) != 0)
        i++;
    return i;
}

static bool holds(struct slice text, const char *placeholder)
{
    SCOPED(buffer_release) struct buffer decoded = BUFFER_UP_TO(text.length);
    percent_decode(&decoded, text);
    return slice_contains(buffer_view(&decoded), slice_of(placeholder));
}

/* RFC 6749 section 2.3.1 has a client's secret in Basic credentials, or in the body. */
static bool presents(const struct swap_message *message, const char *placeholder)
{
    for (size_t i = 0; i < message->field_count; i++) {
        const struct field *field = &message->fields[i];
        SCOPED(buffer_release) struct buffer pair = BUFFER_UP_TO(field->value.length);
        if (slice_equal_nocase(field->name, SLICE("Authorization")) &&
            slot_decode_basic(field->value, &pair) && holds(buffer_view(&pair), placeholder))
            return true;
    }
    return holds(message->body, placeholder);
}

/*
 * An SDK that was given a placeholder as its client secret or refresh token asks the token endpoint
 * for a token. The proxy answers that itself, with the same placeholder, and sends nothing. True if
 * that settles the decision; any other request to the endpoint is for the rules.
 */
static bool decide_token_reply(const struct match_ctx *ctx, struct decision *decision)
{
    const struct policy_request *request = ctx->request;
    if (request->kind != REQUEST_HTTP || request->body == BODY_ABSENT ||
        !slice_equal(request->method, SLICE("POST")))
        return false;
    const struct index_entry *after = NULL;
    for (const struct credential *credential;
         (credential = snapshot_next_minter(ctx->snapshot, ctx->agent, &request->destination->host,
                                            &after));) {
        const struct secret_record *secret = credential->record;
        struct slice path = credential->token_path.length ? credential->token_path : SLICE("/");
        if (!destination_equal(&credential->token_endpoint, request->destination) ||
            !slice_equal(path, ctx->path.sent) ||
            (request->body == BODY_WHOLE && !presents(&request->message, secret->placeholder)))
            continue;
        if (request->body == BODY_OVERSIZE)
            return !explain_plainly(decision, REASON_BAD_REQUEST,
                                    "The body is too long for a token request.");
        decision->grant.token_reply_for = secret;
        decision->needs_body = request->body == BODY_UNREAD;
        (void)snprintf(decision->rule, sizeof decision->rule, "internal");
        return true;
    }
    return false;
}

static bool is_claimed(const struct placeholder_refs *refs, struct slice header)
{
    for (size_t i = 0; i < refs->count; i++) {
        const struct slot *slot = refs->items[i].slot;
        if (slot && slot->kind == SLOT_HEADER && slice_equal_nocase(slot->name, header))
            return true;
    }
    return false;
}

/* Adds each secret that is injected unasked, in a header that no placeholder has claimed. */
static void add_if_unasked(void *context, const struct entry *entry)
{
    struct decide_ctx *self = context;
    const struct credential *credential = entry->credential;
    if (!credential || entry->is_companion || !credential->key.kind->always_injects ||
        is_claimed(&self->refs, credential->slots->name) ||
        match_ctx_goes_to(&self->ctx, credential) == MATCH_NO)
        return;
    /* What a client signed with the placeholder is replaced, so it is no foreign credential. */
    const struct swap_message *message = &self->ctx.request->message;
    struct swap at = {.site = SWAP_FIELD};
    while (at.field < message->field_count &&
           !slice_equal_nocase(message->fields[at.field].name, credential->slots->name))
        at.field++;
    placeholder_refs_add(&self->refs,
                         (struct placeholder_ref){credential, credential->slots, at, false});
}

/* Each kind has a say on a request that its secret is injected into. */
static bool check_injections(const struct match_ctx *ctx, struct decision *decision)
{
    enum body_state body = ctx->request->body;
    bool is_unread = body == BODY_UNREAD || body == BODY_OVERSIZE;
    struct kind_verdict all = {0};
    for (size_t i = 0; body != BODY_MESSAGE && i < decision->injection_count; i++) {
        const struct kind_key *key = decision->injections[i].key;
        struct kind_verdict verdict = kind_judge(key, ctx->request, ctx->now_ms);
        bool is_captured =
            verdict.reason == REASON_MINTS_CREDENTIAL && decision->grant.capture_count;
        if (verdict.reason && !is_captured) {
            explain_label_secret(decision, key->record);
            return explain_plainly(decision, verdict.reason, verdict.message);
        }
        decision->grant.mask_leaks |= verdict.masks_leaks;
        all.signs_body |= verdict.signs_body;
        all.signs_masked_body |= verdict.signs_masked_body;
    }
    decision->signs_body =
        is_unread && (all.signs_body || (all.signs_masked_body && decision->grant.mask_leaks));
    return true;
}

static bool check_count(struct decide_ctx *self)
{
    return !self->refs.overflowed || explain_plainly(self->decision, REASON_BAD_REQUEST,
                                                     "The request holds too many credentials.");
}

/* A placeholder that is sent as a credential to the wrong place is refused, not sent as it is. */
static bool check_directions(struct decide_ctx *self)
{
    struct match_ctx *ctx = &self->ctx;
    for (size_t i = 0; i < self->refs.count; i++) {
        const struct credential *credential = self->refs.items[i].credential;
        if (match_ctx_goes_to(ctx, credential) != MATCH_NO)
            continue;
        explain_misdirected(self->decision, ctx, credential);
        realms_advise(ctx, credential, self->decision);
        return false;
    }
    return true;
}

/*
 * A placeholder is only a name, which any agent may have seen. So one that would be swapped must be
 * of a live secret that this agent holds, and the path must lead to the secret's destination
 * however a server reads it.
 */
static bool check_grants(struct decide_ctx *self)
{
    struct match_ctx *ctx = &self->ctx;
    for (size_t i = 0; i < self->refs.count; i++) {
        const struct placeholder_ref *ref = &self->refs.items[i];
        const struct credential *credential = ref->credential;
        enum match match = match_ctx_goes_to(ctx, credential);
        if (match == MATCH_AMBIGUOUS ||
            (ref->slot && ref->slot->kind == SLOT_PATH && path_is_ambiguous(&ctx->path)))
            return explain_ambiguous_path(self->decision);
        if (match == MATCH_NO || !ref->slot)
            continue;
        if (!match_ctx_is_granted(ctx, credential))
            return explain_not_granted(self->decision, ctx, credential);
        if (match_ctx_lapse(ctx, credential))
            return explain_lapse(self->decision, credential);
    }
    return true;
}

static bool check_foreign(struct decide_ctx *self)
{
    struct held_slot held = grants_find_foreign(&self->ctx, &self->refs);
    if (!held.slot)
        return true;
    if (held.slot->kind == SLOT_PATH && path_is_ambiguous(&self->ctx.path))
        return explain_ambiguous_path(self->decision);
    return explain_foreign(self->decision, held);
}

/* The dialler judges what a name resolves to. */
static bool check_literal_address(struct decide_ctx *self)
{
    const struct host *host = &self->ctx.request->destination->host;
    struct ip ip;
    if (host->is_ip && ip_parse(slice_of(host->name), &ip) &&
        !address_is_permitted(&self->ruling.permit, &ip))
        return explain_address(self->decision, &self->ctx, &ip);
    return true;
}

/* A body that cannot be read could hold a foreign credential, or a placeholder left unswapped. */
static bool check_body_is_readable(struct decide_ctx *self, struct held_slot need)
{
    const struct policy_request *request = self->ctx.request;
    size_t types = 0;
    for (size_t i = 0; i < request->message.field_count; i++) {
        const struct field *field = &request->message.fields[i];
        if (slice_equal_nocase(field->name, SLICE("Content-Type")) && ++types > 1)
            return explain_body(self->decision, REASON_BAD_REQUEST, need, "has two types");
        if (slice_equal_nocase(field->name, SLICE("Content-Encoding")) &&
            !coding_is_none(field->value))
            return explain_body(self->decision, REASON_UNSCANNABLE, need, "is compressed");
    }
    return true;
}

static bool read_body(struct decide_ctx *self)
{
    if (self->ctx.request->body == BODY_MESSAGE) {
        (void)grants_read_body(&self->ctx, &self->refs);
        return check_count(self) && check_grants(self);
    }
    struct held_slot need = grants_need_body(&self->ctx);
    if (!need.slot)
        return true;
    if (!check_body_is_readable(self, need))
        return false;
    if (grants_body_is_long(self->ctx.request))
        return grants_list_body_slots(&self->ctx, &self->decision->watched_slots) ||
               explain_body(self->decision, REASON_BODY_TOO_LARGE, need, "is longer than 1 MiB");
    if (self->ctx.request->body != BODY_WHOLE) {
        self->decision->needs_body = true;
        grants_list_awaited(&self->ctx, &self->decision->grant);
        return true;
    }
    struct held_slot held = grants_read_body(&self->ctx, &self->refs);
    if (held.slot)
        return explain_body(self->decision, REASON_BAD_REQUEST, held, "is not valid JSON");
    return check_count(self) && check_grants(self);
}

static bool check_remaining(struct decide_ctx *self)
{
    return check_grants(self) && read_body(self) && check_foreign(self) &&
           check_literal_address(self) && captures_decide(&self->ctx, self->decision);
}

/* Advice that would not help is worse than none, so the checks after the rules are tried first. */
static void advise(struct decide_ctx *self)
{
    struct decision *refusal = self->decision;
    struct decision supposed;
    decision_clear(&supposed);
    self->decision = &supposed;
    if (!host_is_localhost(&self->ctx.request->destination->host) && check_remaining(self))
        explain_remedy(refusal, &self->ctx, self->ruling.partly_open);
    self->decision = refusal;
}

static bool check_rules(struct decide_ctx *self)
{
    self->ruling = match_ctx_apply_rules(&self->ctx);
    self->decision->grant.depends_on_method = self->ruling.depends_on_method;
    if (self->ruling.entry)
        explain_label(self->decision, self->ruling.entry);
    return !self->ruling.reason || explain_ruling(self->decision, &self->ctx, &self->ruling);
}

static void note_use(struct decision *decision, const struct credential *credential)
{
    struct grant *grant = &decision->grant;
    const struct secret_record *record = credential->record;
    size_t at = grant_find_secret(grant, record->record.name);
    if (at < grant->secret_count)
        return;
    if (!at)
        explain_label(decision, credential->entries);
    const struct kind_key *key = &credential->key;
    grant->secret_count++;
    grant->credentials[at] = credential;
    grant->secret_names[at] = record->record.name;
    grant->secrets[at] =
        (struct matcher_entry){.name = record->record.name,
                               .value = key->kind == &static_kind ? key->parts[0] : NULL,
                               .placeholder = credential->placeholder};
    grant->is_metered |= record->rate || record->uses;
    grant->depends_on_method |= record->methods.count > 0;
    grant->drop_cookies |= !record->keep_cookies;
}

/* The record is written before the handshake goes, so it names what a message may carry later. */
static void open_to_messages(void *context, const struct credential *credential)
{
    struct decide_ctx *self = context;
    self->decision->grant.reads_messages = true;
    if (match_ctx_lapse(&self->ctx, credential) ||
        match_ctx_goes_to(&self->ctx, credential) != MATCH_YES)
        return;
    if (self->decision->grant.secret_count < SWAPS_MAX)
        note_use(self->decision, credential);
    else
        explain_plainly(self->decision, REASON_BAD_REQUEST,
                        "The request could carry too many credentials.");
}

static void plan_use(struct decision *decision, const struct placeholder_ref *ref)
{
    const struct kind_key *key = &ref->credential->key;
    if (key->kind == &static_kind) {
        decision->plan.swaps[decision->plan.count++] = ref->at;
    } else {
        struct injection *injection = &decision->injections[decision->injection_count++];
        *injection = (struct injection){key, ref->at};
        injection->at.value = NULL;
    }
    note_use(decision, ref->credential);
}

static void take_ask(struct decision *decision, struct ask ask)
{
    decision->grant.ask = ask;
    explain_label_ask(decision, ask);
}

static bool allow(struct decide_ctx *self)
{
    struct decision *decision = self->decision;
    decision->grant.mask_leaks = self->ruling.mask_leaks;
    decision->grant.permit = self->ruling.permit;
    for (size_t i = 0; i < self->refs.count; i++) {
        const struct placeholder_ref *ref = &self->refs.items[i];
        if (ref->slot && match_ctx_goes_to(&self->ctx, ref->credential) == MATCH_YES &&
            captures_open_slot(&self->ctx, ref->credential, ref->slot))
            plan_use(decision, ref);
    }
    if (self->ctx.request->kind == REQUEST_WEBSOCKET)
        grants_visit_for_messages(&self->ctx, open_to_messages, self);
    if (self->ruling.watched)
        memcpy(decision->rule, RULE_WATCH, sizeof RULE_WATCH);
    if (!action_rules_judge(&self->ctx, &decision->grant, decision, &self->ruling.ask))
        return false;
    take_ask(decision, self->ruling.ask);
    return check_injections(&self->ctx, decision) && body_rules_judge(&self->ctx, decision);
}

bool decide_could_carry(const struct snapshot *snapshot, const struct agent *agent,
                        const struct policy_request *request, int64_t now_ms, const char *name)
{
    const struct credential *credential = snapshot_grant(snapshot, agent, name);
    SCOPED(match_ctx_end) struct match_ctx ctx = match_ctx_begin(snapshot, agent, request, now_ms);
    return credential && !match_ctx_lapse(&ctx, credential) &&
           match_ctx_goes_to(&ctx, credential) == MATCH_YES;
}

bool decide_depends_on_method(const struct snapshot *current, const struct grant *grant,
                              const struct policy_request *request, int64_t now_ms)
{
    const struct agent *agent = identify_again(current, grant->agent);
    if (!agent)
        return false;
    for (size_t i = 0; i < grant->secret_count; i++) {
        const struct credential *credential =
            snapshot_grant(current, agent, grant->secret_names[i]);
        if (credential && credential->record->methods.count)
            return true;
    }
    SCOPED(match_ctx_end) struct match_ctx ctx = match_ctx_begin(current, agent, request, now_ms);
    return match_ctx_apply_rules(&ctx).depends_on_method;
}

void decide(const struct snapshot *snapshot, const struct agent *agent,
            const struct policy_request *request, int64_t now_ms, struct decision *decision)
{
    decision_clear(decision);
    decision->grant.agent = agent;
    if (agent->record->paused) {
        explain(decision, REASON_AGENT_PAUSED, AGENT_PAUSED);
        return;
    }
    struct decide_ctx self = {.ctx = match_ctx_begin(snapshot, agent, request, now_ms),
                              .decision = decision};
    decision->methods = self.ctx.methods;
    decision->replaces_path = self.ctx.path.overridden;
    methods_name_others(self.ctx.methods, &decision->other_methods);
    if (decide_token_reply(&self.ctx, decision)) {
        match_ctx_end(&self.ctx);
        return;
    }
    placeholder_refs_add_from_head(&self.refs, snapshot, &request->message);
    if (snapshot_has(snapshot, FEATURE_UNASKED_INJECTION))
        match_ctx_visit(&self.ctx, add_if_unasked, &self);

    if (!(check_count(&self) && check_directions(&self) && check_rules(&self) &&
          check_remaining(&self) && allow(&self) && realms_decide(&self.ctx, decision) &&
          (decision->grant.realm.named.length || minting_judge(&self.ctx, decision))))
        decision->needs_body = false;
    if (decision->refusal.reason == REASON_HOST_NOT_ALLOWED && !request->sealed)
        advise(&self);
    match_ctx_end(&self.ctx);
}

void decide_as_carrying(const struct snapshot *snapshot, const struct agent *agent,
                        const struct policy_request *request, int64_t now_ms,
                        const struct text_list *secret_names, struct decision *decision)
{
    struct policy_request supposed = *request;
    supposed.supposed_secrets = secret_names;
    decide(snapshot, agent, &supposed, now_ms, decision);
}

void decide_carry_over(const struct snapshot *current, const struct grant *before,
                       const struct policy_request *request, struct decision *decision)
{
    if (before->ask.state == ASK_HOLDS && decision->grant.ask.state != ASK_HOLDS)
        take_ask(decision, before->ask);
    const struct match_ctx ctx = {.snapshot = current, .agent = decision->grant.agent};
    for (size_t i = 0; i < COUNT_OF(before->awaited) && before->awaited[i]; i++) {
        const struct credential *awaited = before->awaited[i];
        if (!match_ctx_find_again(&ctx, awaited) &&
            (request->body != BODY_WHOLE ||
             holds(request->message.body, awaited->record->placeholder)))
            explain_not_granted(decision, &ctx, awaited);
    }
}

struct tunnel_search {
    const struct entry *tunnel, *deny;
    bool needs_reading;
    struct ruling ruling;
};

static void examine_for_tunnel(void *context, const struct entry *entry)
{
    struct tunnel_search *search = context;
    if (entry->credential ||
        (entry->rule->action == RULE_ALLOW && rule_record_restricts(entry->rule))) {
        search->needs_reading = true;
    } else if (entry->pattern.use == PATTERN_DENY) {
        search->deny = entry;
    } else if (entry->rule->tunnel) {
        search->tunnel = entry;
        ruling_take_switches(&search->ruling, entry);
    }
}

bool decide_tunnel(const struct snapshot *snapshot, const struct agent *agent,
                   const struct destination *destination, struct decision *decision)
{
    /* Nobody will see which scheme, method or path is used, so any deny or ask counts. */
    struct tunnel_search search = {0};
    struct destination named = *destination;
    named.scheme = SCHEME_HTTP;
    snapshot_visit_entries(snapshot, agent, &named, examine_for_tunnel, &search);
    named.scheme = SCHEME_HTTPS;
    snapshot_visit_entries(snapshot, agent, &named, examine_for_tunnel, &search);
    if (!search.tunnel || search.needs_reading || captures_cover(snapshot, agent, destination))
        return false;

    decision_clear(decision);
    decision->grant.agent = agent;
    decision->grant.permit = search.ruling.permit;
    explain_label(decision, search.deny ? search.deny : search.tunnel);
    if (agent->record->paused)
        explain(decision, REASON_AGENT_PAUSED, AGENT_PAUSED);
    else if (search.deny)
        explain(decision, REASON_RULE_DENIED,
                "A rule denies or holds something at this host and port, and a tunnel could not "
                "keep to it.");
    return true;
}

struct name_search {
    bool opened, closed;
};

static void examine_for_name(void *context, const struct entry *entry)
{
    struct name_search *search = context;
    const struct pattern *pattern = &entry->pattern;
    if (pattern->use == PATTERN_DENY && entry->rule->actions.count)
        return;
    if (pattern->use != PATTERN_DENY || entry->rule->action == RULE_ASK)
        search->opened |= !entry->is_implied;
    else if (!pattern->has_scheme && !pattern->port && !pattern->path.length &&
             !entry->rule->methods.count)
        search->closed = true;
}

enum reason decide_name(const struct snapshot *snapshot, const struct agent *agent,
                        const struct host *host)
{
    if (agent->record->paused)
        return REASON_AGENT_PAUSED;
    /* A client that cannot resolve a name never sends the request that would be asked about. */
    struct name_search search = {.opened =
                                     agent_record_unlisted(agent->record) != UNLISTED_REFUSED};
    snapshot_visit_entries(snapshot, agent, &(struct destination){.host = *host}, examine_for_name,
                           &search);
    if (search.closed)
        return REASON_RULE_DENIED;
    return search.opened ? REASON_NONE : REASON_HOST_NOT_ALLOWED;
}

#include "proxy/policy/eval/match_ctx.h"

#include "proxy/policy/eval/override.h"
#include "proxy/policy/model/exemption.h"

struct inquiry match_ctx_begin(const struct snapshot *snapshot, const struct agent *agent,
                               const struct policy_request *request, int64_t now_ms)
{
    struct slice target = request->message.target;
    struct slice path = slice_cut(&target, '?');
    struct request_methods methods = override_find_methods(request->method, &request->message);
    methods.overrides |= request->body_overrides;
    methods.sends_content = request->kind == REQUEST_WEBSOCKET ||
                            (request->has_content && methods_only_reads(request->method));
    /* Some servers end a target at `#`, and others read on. */
    bool has_fragment = slice_contains(request->message.target, SLICE("#"));
    return (struct inquiry){
        .snapshot = snapshot,
        .agent = agent,
        .request = request,
        .now_ms = now_ms,
        .methods = methods,
        .path = {.sent = path.length ? path : SLICE("/"),
                 .overridden = has_fragment || override_replaces_path(&request->message)},
    };
}

void match_ctx_end(struct inquiry *inquiry)
{
    path_release(&inquiry->path);
}

bool match_ctx_is_granted(const struct inquiry *inquiry, const struct credential *credential)
{
    return snapshot_grant(inquiry->snapshot, inquiry->agent, credential->record->record.name) !=
           NULL;
}

enum reason match_ctx_lapse(const struct inquiry *inquiry, const struct credential *credential)
{
    if (credential->record->paused)
        return REASON_SECRET_PAUSED;
    return record_is_expired(credential->record->expires_ms, inquiry->now_ms)
               ? REASON_SECRET_EXPIRED
               : REASON_NONE;
}

bool match_ctx_method_suits(const struct inquiry *inquiry, const struct credential *credential)
{
    return !methods_echo(inquiry->methods) &&
           methods_open(&credential->record->methods, inquiry->methods);
}

enum match match_ctx_goes_to(struct inquiry *inquiry, const struct credential *credential)
{
    enum match best = MATCH_NO;
    if (!match_ctx_method_suits(inquiry, credential))
        return best;
    for (size_t i = 0; i < credential->record->hosts.count && best != MATCH_YES; i++) {
        const struct pattern *pattern = &credential->entries[i].pattern;
        if (!pattern_covers(pattern, inquiry->request->destination))
            continue;
        enum match match = path_match(&inquiry->path, pattern->path, false);
        best = match > best ? match : best;
    }
    return best;
}

/* What one entry says. Of several, the last in this list prevails. */
enum stance {
    STANCE_SILENT,
    STANCE_MAY_ALLOW,
    STANCE_LAPSED,
    STANCE_GRANTS,
    STANCE_ALLOWS,
    STANCE_PASSES,
    STANCE_MAY_ASK,
    STANCE_ASKS,
    STANCE_MAY_DENY,
    STANCE_DENIES,
};

static const enum reason reason_of[] = {
    [STANCE_SILENT] = REASON_HOST_NOT_ALLOWED,
    [STANCE_MAY_ALLOW] = REASON_AMBIGUOUS_PATH,
    [STANCE_LAPSED] = REASON_SECRET_EXPIRED,
    [STANCE_GRANTS] = REASON_NONE,
    [STANCE_ALLOWS] = REASON_NONE,
    [STANCE_PASSES] = REASON_NONE,
    [STANCE_MAY_ASK] = REASON_AMBIGUOUS_PATH,
    [STANCE_ASKS] = REASON_NONE,
    [STANCE_MAY_DENY] = REASON_AMBIGUOUS_PATH,
    [STANCE_DENIES] = REASON_RULE_DENIED,
};

struct tally {
    struct inquiry *inquiry;
    enum stance stance;
    struct ruling ruling;
    bool opens_some_methods, opens_all_methods;
    bool is_listed; /* an entry allows the request, or an ask names it */
};

static const struct text_list *methods_of(const struct entry *entry)
{
    return entry->rule ? &entry->rule->methods : &entry->credential->record->methods;
}

const char *match_ctx_find_pass(const struct inquiry *inquiry, const struct rule_record *rule)
{
    const struct agent_record *agent = inquiry->agent->record;
    char destination[EXEMPTION_DESTINATION_SIZE];
    exemption_name_destination(inquiry->request->destination, destination);
    const struct exemption_subject subject = {rule ? agent->record.uid : NULL, destination};
    return exemption_find(rule ? &rule->passes : &agent->passes, subject, inquiry->now_ms);
}

static struct ask ask_under(const struct inquiry *inquiry, const struct rule_record *rule)
{
    const char *person = match_ctx_find_pass(inquiry, rule);
    return (struct ask){person ? ASK_PASSES : ASK_HOLDS, rule, person};
}

static enum stance stance_of_ask(const struct inquiry *inquiry, const struct rule_record *rule,
                                 enum match match)
{
    if (match != MATCH_YES)
        return STANCE_MAY_ASK;
    return match_ctx_find_pass(inquiry, rule) ? STANCE_PASSES : STANCE_ASKS;
}

static enum stance stance_of(struct inquiry *inquiry, const struct entry *entry)
{
    bool closes = entry->pattern.use == PATTERN_DENY;
    if (!(closes ? methods_close : methods_open)(methods_of(entry), inquiry->methods))
        return STANCE_SILENT;

    enum match match = path_match(&inquiry->path, entry->pattern.path, closes);
    if (match == MATCH_NO)
        return STANCE_SILENT;
    if (entry->rule && entry->rule->action == RULE_ASK)
        return stance_of_ask(inquiry, entry->rule, match);
    if (closes)
        return match == MATCH_YES ? STANCE_DENIES : STANCE_MAY_DENY;
    if (match == MATCH_AMBIGUOUS)
        return STANCE_MAY_ALLOW;
    if (entry->rule)
        return STANCE_ALLOWS;
    return match_ctx_lapse(inquiry, entry->credential) ? STANCE_LAPSED : STANCE_GRANTS;
}

bool match_ctx_is_held_by(struct inquiry *inquiry, const struct entry *entry)
{
    return stance_of(inquiry, entry) == STANCE_ASKS;
}

void ruling_take_switches(struct ruling *ruling, const struct entry *entry)
{
    const struct rule_record *rule = entry->rule;
    ruling->mask_leaks |= rule ? rule->mask_leaks : entry->credential->record->mask_leaks;
    if (!(rule ? rule->allow_private : entry->credential->record->allow_private))
        return;
    ruling->permit.allow_private = true;
    if (entry->pattern.host.is_ip)
        ruling->permit.has_literal =
            ip_parse(slice_of(entry->pattern.host.name), &ruling->permit.literal);
}

/* One more method could make the entry close the request, or cease to open it. */
static void weigh_methods(struct tally *tally, const struct entry *entry, enum stance stance)
{
    bool is_listed = methods_of(entry)->count > 0;
    if (stance == STANCE_GRANTS || stance == STANCE_ALLOWS) {
        struct ruling switches = {0};
        ruling_take_switches(&switches, entry);
        tally->opens_some_methods |= is_listed;
        tally->opens_all_methods |= !is_listed;
        tally->ruling.minds_methods |= is_listed && switches.permit.allow_private;
    }
    bool closes =
        entry->rule && (entry->rule->action != RULE_ALLOW || entry->rule->require_json.count);
    if (closes && is_listed && !tally->ruling.minds_methods)
        tally->ruling.minds_methods =
            path_match(&tally->inquiry->path, entry->pattern.path, true) != MATCH_NO;
}

/* Of an entry that covers the request. A closing one covers more than its pattern names. */
static bool is_named_by(struct inquiry *inquiry, const struct entry *entry)
{
    return entry->pattern.use != PATTERN_DENY ||
           (!entry->is_implied &&
            path_match_written(&inquiry->path, entry->pattern.path) == MATCH_YES);
}

static void count_entry(void *context, const struct entry *entry)
{
    struct tally *tally = context;
    enum stance stance = stance_of(tally->inquiry, entry);
    tally->ruling.partly_open |= entry->pattern.use != PATTERN_DENY;
    if (stance == STANCE_GRANTS || stance == STANCE_ALLOWS)
        ruling_take_switches(&tally->ruling, entry);
    if (tally->inquiry->request->body != BODY_ABSENT)
        weigh_methods(tally, entry, stance);
    tally->is_listed |= stance >= STANCE_GRANTS && is_named_by(tally->inquiry, entry);
    if (stance > tally->stance) {
        tally->stance = stance;
        tally->ruling.entry = entry;
    }
}

/* A sealed secret that names no host goes only where a rule says. */
static enum unlisted treatment_of_unlisted(const struct inquiry *inquiry)
{
    if (inquiry->request->sealed || inquiry->request->ignores_watch)
        return UNLISTED_REFUSED;
    return agent_record_unlisted(inquiry->agent->record);
}

/* Of a request that no rule covers. A yes opens no private address, so it is not sought for one. */
static bool is_asked_about(const struct inquiry *inquiry)
{
    return treatment_of_unlisted(inquiry) == UNLISTED_ASKED &&
           !host_is_localhost(&inquiry->request->destination->host);
}

static void rule_on_unlisted(const struct inquiry *inquiry, struct ruling *ruling)
{
    /* A preset's telemetry stays refused, and troubles nobody. */
    if (overlay_is_quiet(snapshot_overlay(inquiry->snapshot), inquiry->request->destination,
                         inquiry->request->message.target))
        return;
    if (is_asked_about(inquiry)) {
        ruling->ask = ask_under(inquiry, NULL);
        ruling->reason = REASON_NONE;
    } else if (treatment_of_unlisted(inquiry) == UNLISTED_WATCHED) {
        ruling->watched = true;
        ruling->reason = REASON_NONE;
    }
}

struct ruling match_ctx_apply_rules(struct inquiry *inquiry)
{
    struct tally tally = {.inquiry = inquiry};
    snapshot_visit_entries(inquiry->snapshot, inquiry->agent, inquiry->request->destination,
                           count_entry, &tally);
    tally.ruling.minds_methods |= tally.opens_some_methods && !tally.opens_all_methods;
    /* A yes to an ask opens the request, so what an ask only implies must be open without it. */
    if (!tally.is_listed && tally.stance >= STANCE_PASSES && tally.stance <= STANCE_ASKS &&
        treatment_of_unlisted(inquiry) == UNLISTED_REFUSED &&
        inquiry->request->sealed != SEALED_FOR_THIS_HOST) {
        tally.stance = STANCE_SILENT;
        tally.ruling.entry = NULL;
    }
    enum sealed_reach sealed = inquiry->request->sealed;
    if (sealed && tally.stance < STANCE_ALLOWS) {
        tally.stance = sealed == SEALED_FOR_THIS_HOST ? STANCE_GRANTS : STANCE_SILENT;
        tally.ruling.entry = NULL;
    }
    tally.ruling.reason = reason_of[tally.stance];
    if (tally.stance == STANCE_ASKS || tally.stance == STANCE_PASSES)
        tally.ruling.ask = ask_under(inquiry, tally.ruling.entry->rule);
    if (tally.stance == STANCE_LAPSED)
        tally.ruling.reason = match_ctx_lapse(inquiry, tally.ruling.entry->credential);
    if (tally.stance == STANCE_SILENT)
        rule_on_unlisted(inquiry, &tally.ruling);
    return tally.ruling;
}

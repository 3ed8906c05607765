#include <string.h>

#include "proxy/policy/eval/internal.h"
#include "proxy/policy/eval/override.h"
#include "proxy/policy/model/exemption.h"

struct match_ctx match_ctx_begin(const struct snapshot *snapshot, const struct agent *agent,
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
    return (struct match_ctx){
        .snapshot = snapshot,
        .agent = agent,
        .request = request,
        .now_ms = now_ms,
        .methods = methods,
        .path = {.sent = path.length ? path : SLICE("/"),
                 .overridden = has_fragment || override_replaces_path(&request->message)},
    };
}

void match_ctx_end(struct match_ctx *ctx)
{
    path_release(&ctx->path);
}

void match_ctx_visit(const struct match_ctx *ctx, entry_visitor *visit, void *context)
{
    snapshot_visit_entries(ctx->snapshot, ctx->agent, ctx->request->destination, visit, context);
}

void match_ctx_visit_with_captured(const struct match_ctx *ctx, entry_visitor *visit, void *context)
{
    match_ctx_visit(ctx, visit, context);
    snapshot_visit_captured(ctx->snapshot, ctx->agent, ctx->request->destination, visit, context);
}

bool match_ctx_is_granted(const struct match_ctx *ctx, const struct credential *credential)
{
    return snapshot_grant(ctx->snapshot, ctx->agent, credential->record->record.name) != NULL;
}

enum reason match_ctx_lapse(const struct match_ctx *ctx, const struct credential *credential)
{
    if (credential->record->paused)
        return REASON_SECRET_PAUSED;
    return record_is_expired(credential->record->expires_ms, ctx->now_ms) ? REASON_SECRET_EXPIRED
                                                                          : REASON_NONE;
}

bool match_ctx_method_suits(const struct match_ctx *ctx, const struct credential *credential)
{
    return !methods_echo(ctx->methods) && methods_open(&credential->record->methods, ctx->methods);
}

enum match match_ctx_goes_to(struct match_ctx *ctx, const struct credential *credential)
{
    enum match best = MATCH_NO;
    if (!match_ctx_method_suits(ctx, credential))
        return best;
    for (size_t i = 0; i < credential->record->hosts.count && best != MATCH_YES; i++) {
        const struct pattern *pattern = &credential->entries[i].pattern;
        if (!pattern_covers(pattern, ctx->request->destination))
            continue;
        enum match match = path_match(&ctx->path, pattern->path, false);
        best = match > best ? match : best;
    }
    return best;
}

/* What one entry says. Of several, the last in this list prevails. */
enum rule_effect {
    EFFECT_SILENT,
    EFFECT_MAY_ALLOW,
    EFFECT_LAPSED,
    EFFECT_GRANTS,
    EFFECT_ALLOWS,
    EFFECT_EXEMPTS,
    EFFECT_MAY_ASK,
    EFFECT_ASKS,
    EFFECT_MAY_DENY,
    EFFECT_DENIES,
};

static const enum reason reason_of[] = {
    [EFFECT_SILENT] = REASON_HOST_NOT_ALLOWED,
    [EFFECT_MAY_ALLOW] = REASON_AMBIGUOUS_PATH,
    [EFFECT_LAPSED] = REASON_SECRET_EXPIRED,
    [EFFECT_GRANTS] = REASON_NONE,
    [EFFECT_ALLOWS] = REASON_NONE,
    [EFFECT_EXEMPTS] = REASON_NONE,
    [EFFECT_MAY_ASK] = REASON_AMBIGUOUS_PATH,
    [EFFECT_ASKS] = REASON_NONE,
    [EFFECT_MAY_DENY] = REASON_AMBIGUOUS_PATH,
    [EFFECT_DENIES] = REASON_RULE_DENIED,
};

struct rule_tally {
    struct match_ctx *ctx;
    enum rule_effect effect;
    struct ruling ruling;
    bool opens_some_methods, opens_all_methods;
    bool is_listed; /* an entry allows the request, or an ask names it */
};

static const struct text_list *methods_of(const struct entry *entry)
{
    return entry->rule ? &entry->rule->methods : &entry->credential->record->methods;
}

static struct exemption find_exemption(const struct match_ctx *ctx, const struct rule_record *rule)
{
    const struct agent_record *agent = ctx->agent->record;
    char destination[EXEMPTION_DESTINATION_SIZE];
    exemption_name_destination(ctx->request->destination, destination);
    const struct exemption_subject subject = {rule ? agent->record.uid : NULL, destination};
    return exemption_find(rule ? &rule->exemptions : &agent->exemptions, subject, ctx->now_ms);
}

const char *match_ctx_find_exemption(const struct match_ctx *ctx, const struct rule_record *rule)
{
    return find_exemption(ctx, rule).person;
}

static struct ask ask_under(const struct match_ctx *ctx, const struct rule_record *rule)
{
    const struct exemption found = find_exemption(ctx, rule);
    return (struct ask){found.person ? ASK_EXEMPT : ASK_HOLDS, .rule = rule, .person = found.person,
                        .end_ms = found.end_ms};
}

const struct action *match_ctx_find_caught(const struct match_ctx *ctx,
                                           const struct rule_record *rule)
{
    const struct action_span actions = ctx->request->actions;
    for (size_t i = 0; rule->actions.count && i < actions.count; i++) {
        if (action_globs_catch(&rule->actions, &actions.items[i]))
            return &actions.items[i];
    }
    return NULL;
}

static enum rule_effect effect_of(struct match_ctx *ctx, const struct entry *entry)
{
    bool closes = entry->pattern.use == PATTERN_DENY;
    if (!(closes ? methods_close : methods_open)(methods_of(entry), ctx->methods))
        return EFFECT_SILENT;

    enum match match = path_match(&ctx->path, entry->pattern.path, closes);
    if (match == MATCH_NO ||
        (closes && entry->rule->actions.count && !match_ctx_find_caught(ctx, entry->rule)))
        return EFFECT_SILENT;
    bool asks = entry->rule && entry->rule->action == RULE_ASK;
    if (asks && match != MATCH_YES)
        return EFFECT_MAY_ASK;
    if (asks)
        return match_ctx_find_exemption(ctx, entry->rule) ? EFFECT_EXEMPTS : EFFECT_ASKS;
    if (closes)
        return match == MATCH_YES ? EFFECT_DENIES : EFFECT_MAY_DENY;
    if (match == MATCH_AMBIGUOUS)
        return EFFECT_MAY_ALLOW;
    if (entry->rule)
        return EFFECT_ALLOWS;
    return match_ctx_lapse(ctx, entry->credential) ? EFFECT_LAPSED : EFFECT_GRANTS;
}

bool match_ctx_is_held_by(struct match_ctx *ctx, const struct entry *entry)
{
    return effect_of(ctx, entry) == EFFECT_ASKS;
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

/*
 * A body may name a further method. That matters, so that the body must be read, wherever one more
 * method could make this entry refuse the request, or cease to allow it.
 */
static void weigh_methods(struct rule_tally *tally, const struct entry *entry,
                          enum rule_effect effect)
{
    bool is_listed = methods_of(entry)->count > 0;
    if (effect == EFFECT_GRANTS || effect == EFFECT_ALLOWS) {
        struct ruling switches = {0};
        ruling_take_switches(&switches, entry);
        tally->opens_some_methods |= is_listed;
        tally->opens_all_methods |= !is_listed;
        tally->ruling.depends_on_method |= is_listed && switches.permit.allow_private;
    }
    bool closes = entry->rule && (entry->rule->action != RULE_ALLOW ||
                                  entry->rule->require_json.count || entry->rule->actions.count);
    if (closes && is_listed && !tally->ruling.depends_on_method)
        tally->ruling.depends_on_method =
            path_match(&tally->ctx->path, entry->pattern.path, true) != MATCH_NO;
}

static void count_entry(void *context, const struct entry *entry)
{
    struct rule_tally *tally = context;
    enum rule_effect effect = effect_of(tally->ctx, entry);
    tally->ruling.partly_open |= entry->pattern.use != PATTERN_DENY;
    if (effect == EFFECT_GRANTS || effect == EFFECT_ALLOWS)
        ruling_take_switches(&tally->ruling, entry);
    if (tally->ctx->request->body != BODY_ABSENT)
        weigh_methods(tally, entry, effect);
    /*
     * A closing entry covers more than its pattern names. One with actions opens nothing, since a
     * request's head may have to be sent before they are known.
     */
    if (effect >= EFFECT_GRANTS)
        tally->is_listed |=
            entry->pattern.use != PATTERN_DENY ||
            (!entry->is_implied && !entry->rule->actions.count &&
             path_match_written(&tally->ctx->path, entry->pattern.path) == MATCH_YES);
    if (effect > tally->effect) {
        tally->effect = effect;
        tally->ruling.entry = entry;
    }
}

/* A sealed secret that names no host goes only where a rule says. */
static enum unlisted treatment_of_unlisted(const struct match_ctx *ctx)
{
    if (ctx->request->sealed || ctx->request->ignores_watch)
        return UNLISTED_REFUSED;
    return agent_record_unlisted(ctx->agent->record);
}

static void rule_on_unlisted(const struct match_ctx *ctx, struct ruling *ruling)
{
    /* A preset's telemetry stays refused, and troubles nobody. */
    if (overlay_is_quiet(snapshot_overlay(ctx->snapshot), ctx->request->destination,
                         ctx->request->message.target))
        return;
    enum unlisted treatment = treatment_of_unlisted(ctx);
    /* A yes opens no private address, so it is not sought for one. */
    if (treatment == UNLISTED_ASKED && !host_is_localhost(&ctx->request->destination->host)) {
        ruling->ask = ask_under(ctx, NULL);
        ruling->reason = REASON_NONE;
    } else if (treatment == UNLISTED_WATCHED) {
        ruling->watched = true;
        ruling->reason = REASON_NONE;
    }
}

struct ruling match_ctx_apply_rules(struct match_ctx *ctx)
{
    struct rule_tally tally = {.ctx = ctx};
    match_ctx_visit(ctx, count_entry, &tally);
    tally.ruling.depends_on_method |= tally.opens_some_methods && !tally.opens_all_methods;
    /*
     * A person's yes lets a request out even if no rule allows it. An `ask` also covers spellings
     * and hosts that it does not name, so that none escapes it, and a yes must not open those
     * unless something else does.
     */
    if (!tally.is_listed && tally.effect >= EFFECT_EXEMPTS && tally.effect <= EFFECT_ASKS &&
        treatment_of_unlisted(ctx) == UNLISTED_REFUSED &&
        ctx->request->sealed != SEALED_FOR_THIS_HOST) {
        tally.effect = EFFECT_SILENT;
        tally.ruling.entry = NULL;
    }
    enum sealed_reach sealed = ctx->request->sealed;
    if (sealed && tally.effect < EFFECT_ALLOWS) {
        tally.effect = sealed == SEALED_FOR_THIS_HOST ? EFFECT_GRANTS : EFFECT_SILENT;
        tally.ruling.entry = NULL;
    }
    tally.ruling.reason = reason_of[tally.effect];
    if (tally.effect == EFFECT_ASKS || tally.effect == EFFECT_EXEMPTS)
        tally.ruling.ask = ask_under(ctx, tally.ruling.entry->rule);
    if (tally.effect == EFFECT_LAPSED)
        tally.ruling.reason = match_ctx_lapse(ctx, tally.ruling.entry->credential);
    if (tally.effect == EFFECT_SILENT)
        rule_on_unlisted(ctx, &tally.ruling);
    return tally.ruling;
}

const struct credential *match_ctx_find_again(const struct match_ctx *ctx,
                                              const struct credential *before)
{
    const struct record *record = &before->record->record;
    const struct credential *present = snapshot_grant(ctx->snapshot, ctx->agent, record->name);
    return present && strcmp(present->record->record.uid, record->uid) == 0 ? present : NULL;
}

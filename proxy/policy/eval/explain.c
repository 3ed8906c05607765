#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "proxy/base/text.h"
#include "proxy/policy/eval/internal.h"
#include "proxy/policy/model/pattern.h"
#include "tokenizer/base/glob.h"

enum {
    REMEDY_PATH_MAX = 200,
    METHOD_SHOWN_MAX = 32
};

#define METHOD_ARGS(ctx) SLICE_ARGS(slice_take((ctx)->request->method, METHOD_SHOWN_MAX))

void decision_clear(struct decision *decision)
{
    struct refusal *refusal = &decision->refusal;
    refusal->reason = REASON_NONE;
    refusal->message[0] = refusal->detail[0] = refusal->remedy[0] = '\0';
    memset((char *)decision + sizeof *refusal, 0, sizeof *decision - sizeof *refusal);
}

void explain_write(char text[static DECISION_TEXT_SIZE], const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, DECISION_TEXT_SIZE, format, arguments);
    va_end(arguments);
}

PRINTF_LIKE(2, 3)
static void append_text(char text[static DECISION_TEXT_SIZE], const char *format, ...)
{
    size_t length = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text + length, DECISION_TEXT_SIZE - length, format, arguments);
    va_end(arguments);
}

struct origin_text origin_text_of(const struct destination *destination)
{
    bool usual = destination->port == scheme_default_port(destination->scheme);
    char authority[AUTHORITY_TEXT_SIZE];
    authority_format(&destination->host, usual ? 0 : destination->port, authority);
    struct origin_text origin;
    (void)snprintf(origin.text, sizeof origin.text, "%s://%s", scheme_name(destination->scheme),
                   authority);
    return origin;
}

static const char *name_of(const struct credential *credential)
{
    return credential->record->record.name;
}

void explain_label_secret(struct decision *decision, const struct secret_record *secret)
{
    (void)snprintf(decision->rule, sizeof decision->rule, "secret:%s", secret->record.name);
}

void explain_label(struct decision *decision, const struct entry *entry)
{
    if (entry->rule)
        (void)snprintf(decision->rule, sizeof decision->rule, "rule:%s", entry->rule->record.name);
    else
        explain_label_secret(decision, entry->credential->record);
}

void explain_label_ask(struct decision *decision, struct ask ask)
{
    if (ask.rule)
        explain_label(decision, ((const struct rule *)compiled_of(&ask.rule->record))->entries);
    else if (ask.state != ASK_NONE)
        memcpy(decision->rule, RULE_ASK_UNLISTED, sizeof RULE_ASK_UNLISTED);
}

bool explain(struct decision *decision, enum reason reason, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(decision->refusal.message, DECISION_TEXT_SIZE, format, arguments);
    va_end(arguments);
    decision->refusal.reason = reason;
    return false;
}

bool explain_action(struct decision *decision, enum reason reason, const struct action *action,
                    const char *format, ...)
{
    char verdict[DECISION_TEXT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(verdict, sizeof verdict, format, arguments);
    va_end(arguments);
    const char *cause = action->kind == ACTION_FETCH
                            ? " The request has a tool that fetches with no list of hosts, or a "
                              "tool or a part that cannot be read with certainty."
                            : " The ? stands for a name that the request does not give, or that "
                              "cannot be read with certainty.";
    decision->is_about_action = true;
    return explain(decision, reason, "The action %s %s.%s", action->text, verdict,
                   action_is_unknown(action) ? cause : "");
}

/* Says, to the agent and to the operator, why a list of methods may have met more than one. */
static void add_other_methods(struct decision *decision, const struct match_ctx *ctx)
{
    const char *others = decision->other_methods.text;
    if (!others[0])
        return;
    const char *cause = "it names another method in a header, its query or its body";
    if (ctx->methods.overrides == METHODS_ALL) {
        others = "every other method";
        cause = "it may name one in a way that cannot be read";
    } else if (!ctx->methods.overrides) {
        cause = ctx->request->kind == REQUEST_WEBSOCKET ? "it opens a WebSocket" : "it has a body";
    }
    append_text(decision->refusal.message, " The request counts as %s too, since %s.", others,
                cause);
    append_text(decision->refusal.detail, "; the request counts as %s too, since %s", others,
                cause);
}

/* Only the operator is told the pattern, and how to widen it. */
static void add_exact_path(struct decision *decision, const struct pattern *pattern, bool to_agent)
{
    struct slice stem = slice_take(pattern->path, REMEDY_PATH_MAX);
    stem.length -= slice_ends_with(stem, SLICE("/*"));
    stem.length -= slice_ends_with(stem, SLICE("/"));
    append_text(decision->refusal.detail,
                "; the path %.*s is exact, and %.*s/** would cover what lies below it",
                SLICE_ARGS(slice_take(pattern->path, REMEDY_PATH_MAX)), SLICE_ARGS(stem));
    if (to_agent)
        append_text(decision->refusal.message,
                    " The request lies below an exact path, which covers nothing below it.");
}

/* For an opening pattern whose path the request lies below. */
struct pattern_search {
    const struct match_ctx *ctx;
    const struct pattern *above;
};

static void consider_entry(void *context, const struct entry *entry)
{
    struct pattern_search *search = context;
    if (entry->pattern.use != PATTERN_DENY &&
        pattern_covers(&entry->pattern, search->ctx->request->destination) &&
        pattern_is_above(&entry->pattern, search->ctx->path.sent))
        search->above = &entry->pattern;
}

bool explain_plainly(struct decision *decision, enum reason reason, const char *message)
{
    explain_write(decision->refusal.detail, "%s", message);
    return explain(decision, reason, "%s", message);
}

bool explain_uncapturable(struct decision *decision, const char *problem)
{
    explain_write(decision->refusal.detail, "a capture names this endpoint, and %s", problem);
    return explain(decision, REASON_UNSCANNABLE, "This endpoint issues tokens, and %s.", problem);
}

bool explain_ambiguous_path(struct decision *decision)
{
    explain_write(decision->refusal.detail, "the outcome depends on how a server reads the path");
    return explain(
        decision, REASON_AMBIGUOUS_PATH,
        "Servers read this path in different ways, and the path matters here. Send it "
        "without dot segments, backslashes, doubled slashes, parameters, needless escapes, "
        "a '#' or a header that names another path.");
}

bool explain_misdirected(struct decision *decision, const struct match_ctx *ctx,
                         const struct credential *credential)
{
    struct origin_text origin = origin_text_of(ctx->request->destination);
    bool granted = match_ctx_is_granted(ctx, credential);
    explain(decision, REASON_PLACEHOLDER_MISDIRECTED,
            "%s%s was sent as a credential, but is not meant for this %.*s request to %s.",
            granted ? "The placeholder of " : "A placeholder", granted ? name_of(credential) : "",
            METHOD_ARGS(ctx), origin.text);

    const struct text_list *hosts = &credential->record->hosts;
    if (!hosts->count)
        explain_write(decision->refusal.detail, "%s is guard-only", name_of(credential));
    else if (!match_ctx_method_suits(ctx, credential))
        explain_write(decision->refusal.detail, "%s is not sent with %s%.*s", name_of(credential),
                      decision->other_methods.text[0] ? "this " : "", METHOD_ARGS(ctx));
    else
        explain_write(decision->refusal.detail, "%s is sent only to %s%s", name_of(credential),
                      hosts->items[0], hosts->count > 1 ? " and its other hosts" : "");
    struct pattern_search search = {.ctx = ctx};
    for (size_t i = 0; i < hosts->count; i++)
        consider_entry(&search, &credential->entries[i]);
    if (!match_ctx_method_suits(ctx, credential))
        add_other_methods(decision, ctx);
    else if (search.above)
        add_exact_path(decision, search.above, granted);
    explain_label_secret(decision, credential->record);
    return false;
}

static bool explain_denied(struct decision *decision, const struct match_ctx *ctx,
                           const struct rule_record *rule)
{
    struct origin_text origin = origin_text_of(ctx->request->destination);
    const struct action *action = match_ctx_find_caught(ctx, rule);
    if (action)
        return explain_action(decision, REASON_RULE_DENIED, action, "is denied by a rule for %s",
                              origin.text);
    explain(decision, REASON_RULE_DENIED, "A rule denies this %.*s request to %s.",
            METHOD_ARGS(ctx), origin.text);
    explain_write(decision->refusal.detail, "the rule %s denies %s", rule->record.name,
                  rule->pattern);
    if (rule->methods.count)
        add_other_methods(decision, ctx);
    return false;
}

bool explain_ruling(struct decision *decision, const struct match_ctx *ctx,
                    const struct ruling *ruling)
{
    if (ruling->reason == REASON_AMBIGUOUS_PATH)
        return explain_ambiguous_path(decision);
    if (ruling->reason == REASON_SECRET_EXPIRED || ruling->reason == REASON_SECRET_PAUSED)
        return explain_lapse(decision, ruling->entry->credential);
    if (ruling->reason == REASON_RULE_DENIED)
        return explain_denied(decision, ctx, ruling->entry->rule);

    struct origin_text origin = origin_text_of(ctx->request->destination);
    if (ctx->request->sealed) {
        explain(decision, REASON_HOST_NOT_ALLOWED,
                "The sealed secret names no host, and no rule allows %s.", origin.text);
    } else if (ruling->partly_open) {
        explain(decision, REASON_HOST_NOT_ALLOWED,
                "No rule allows the agent %s to %.*s this path at %s.", agent_name(ctx->agent),
                METHOD_ARGS(ctx), origin.text);
        explain_write(decision->refusal.detail,
                      "only other paths or methods are allowed at this host");
        add_other_methods(decision, ctx);
        struct pattern_search search = {.ctx = ctx};
        match_ctx_visit(ctx, consider_entry, &search);
        if (search.above)
            add_exact_path(decision, search.above, true);
    } else {
        explain(decision, REASON_HOST_NOT_ALLOWED, "No rule allows the agent %s to reach %s.",
                agent_name(ctx->agent), origin.text);
        explain_write(decision->refusal.detail,
                      "no rule or granted secret covers this scheme, host and port");
    }
    return false;
}

bool explain_not_granted(struct decision *decision, const struct match_ctx *ctx,
                         const struct credential *credential)
{
    explain_write(decision->refusal.detail, "%s is not granted to %s", name_of(credential),
                  agent_name(ctx->agent));
    explain_label_secret(decision, credential->record);
    return explain(decision, REASON_SECRET_NOT_GRANTED,
                   "The placeholder is of a secret that this agent was not granted.");
}

bool explain_lapse(struct decision *decision, const struct credential *credential)
{
    explain_label_secret(decision, credential->record);
    const char *name = name_of(credential);
    if (credential->record->paused)
        return explain(decision, REASON_SECRET_PAUSED, "The operator has paused the secret %s.",
                       name);
    explain_write(decision->refusal.detail, "the --ttl of %s has run out", name);
    return explain(decision, REASON_SECRET_EXPIRED, "The secret %s has expired.", name);
}

static const char *const slot_nouns[] = {
    [SLOT_HEADER] = "header",   [SLOT_QUERY] = "query parameter",
    [SLOT_PATH] = "path",       [SLOT_FORM] = "form field",
    [SLOT_JSON] = "JSON value", [SLOT_WEBSOCKET] = "message's JSON value",
};

bool explain_foreign(struct decision *decision, struct held_slot held)
{
    const char *noun = slot_nouns[held.slot->kind];
    const struct secret_record *secret = held.credential->record;
    bool is_login = secret->captured.agent != NULL;
    explain_write(decision->refusal.detail,
                  "the %s %.*s holds a credential that is no granted placeholder, and %s %s", noun,
                  SLICE_ARGS(held.slot->name), name_of(held.credential),
                  is_login ? "is the agent's login here" : "lacks --allow-foreign");
    explain_label_secret(decision, held.credential->record);
    return explain(
        decision, REASON_FOREIGN_CREDENTIAL,
        "The %s %.*s holds something other than this agent's placeholder. The credential "
        "for this destination is %s%s.",
        noun, SLICE_ARGS(held.slot->name),
        is_login ? "the one that its login gave" : "in the variable ", is_login ? "" : secret->env);
}

bool explain_body(struct decision *decision, enum reason reason, struct held_slot held,
                  const char *problem)
{
    const char *noun = slot_nouns[held.slot->kind];
    explain_write(decision->refusal.detail, "%s has a slot in the body, which %s",
                  name_of(held.credential), problem);
    explain_label_secret(decision, held.credential->record);
    return explain(decision, reason,
                   "The body %s, so the credential in its %s %.*s cannot be read.", problem, noun,
                   SLICE_ARGS(held.slot->name));
}

bool explain_address(struct decision *decision, const struct match_ctx *ctx, const struct ip *ip)
{
    explain_write(
        decision->refusal.detail, "the address needs --private%s",
        address_classify(ip) == ADDRESS_LINK_LOCAL ? ", on a pattern that names it exactly" : "");
    return explain(decision, REASON_ADDRESS_NOT_ALLOWED, "%s is not a public address.",
                   ctx->request->destination->host.name);
}

/* Whether the path, as a glob, matches itself and nothing else. */
static bool is_plain_path(struct path *path)
{
    return path->sent.length > 1 && path->sent.length <= REMEDY_PATH_MAX &&
           !slice_contains(path->sent, SLICE("*")) && glob_check(path->sent, ERROR_IGNORED) &&
           path_match(path, path->sent, false) == MATCH_YES;
}

/* A coding agent needs more than the one host, and leaks masked toward its model. */
static void name_preset(struct decision *decision, const struct match_ctx *ctx)
{
    char preset[RECORD_NAME_LENGTH_MAX + 1];
    if (!overlay_find_preset(snapshot_overlay(ctx->snapshot), ctx->request->destination, preset))
        return;
    char advice[DECISION_TEXT_SIZE];
    explain_write(advice,
                  "coding agent's preset has this host: coatcheck allow --preset %s --agent %s",
                  preset, agent_name(ctx->agent));
    append_text(decision->refusal.message, " A %s", advice);
    append_text(decision->refusal.detail, "; a %s", advice);
}

void explain_remedy(struct decision *decision, struct match_ctx *ctx, bool partly_open)
{
    if (!partly_open)
        name_preset(decision, ctx);
    struct origin_text origin = origin_text_of(ctx->request->destination);
    struct slice name = slice_of(origin.text);
    bool with_path = partly_open && is_plain_path(&ctx->path);
    /* HTTPS goes without saying, unless the rest would pass for an option, a range or a word. */
    if (slice_starts_with(name, SLICE("https://")) && !with_path &&
        !slice_starts_with(name, SLICE("https://-")) &&
        (slice_contains(name, SLICE(".")) || ctx->request->destination->host.is_ip))
        name = slice_drop(name, SLICE("https://").length);

    SCOPED(buffer_release) struct buffer pattern = BUFFER_UP_TO(DECISION_TEXT_SIZE);
    buffer_append_text(&pattern, PATTERN_EXACT);
    buffer_append(&pattern, name);
    if (with_path)
        buffer_append(&pattern, ctx->path.sent);
    struct slice plain = slice_drop(slice_of(buffer_string(&pattern)), strlen(PATTERN_EXACT));
    bool is_plain = pattern.failed || pattern_check_typed(plain.data, PATTERN_ALLOW, ERROR_IGNORED);

    SCOPED(buffer_release) struct buffer command = BUFFER_UP_TO(DECISION_TEXT_SIZE - 1);
    buffer_append_text(&command, "coatcheck allow ");
    text_append_shell_word(&command, is_plain ? plain : buffer_view(&pattern));
    buffer_printf(&command, " --agent %s", agent_name(ctx->agent));
    if (partly_open && methods_can_list(ctx->methods)) {
        buffer_append_text(&command, " --method ");
        methods_append_list(&command, ctx->methods);
    }
    if (!pattern.failed)
        explain_write(decision->refusal.remedy, "%s", buffer_string(&command));
}

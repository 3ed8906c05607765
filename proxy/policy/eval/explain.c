#include "proxy/policy/eval/explain.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "proxy/base/text.h"
#include "proxy/policy/model/methods.h"
#include "proxy/policy/model/pattern_typed.h"
#include "tokenizer/base/glob.h"

enum {
    REMEDY_PATH_MAX = 200,
    METHOD_SHOWN_MAX = 32
};

#define METHOD_ARGS(inquiry) SLICE_ARGS(slice_take((inquiry)->request->method, METHOD_SHOWN_MAX))

static void write_text(char text[static DECISION_TEXT_SIZE], const char *format, ...)
    PRINTF_LIKE(2, 3);

static void write_text(char text[static DECISION_TEXT_SIZE], const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, DECISION_TEXT_SIZE, format, arguments);
    va_end(arguments);
}

/* `https://host`, with the port if it is not the scheme's own. */
struct origin_text {
    char text[AUTHORITY_TEXT_SIZE + sizeof "https://"];
};

static struct origin_text origin_of(const struct inquiry *inquiry)
{
    const struct destination *destination = inquiry->request->destination;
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

static void label_secret(struct decision *decision, const struct credential *credential)
{
    (void)snprintf(decision->rule, sizeof decision->rule, "secret:%s", name_of(credential));
}

void explain_label(struct decision *decision, const struct entry *entry)
{
    if (entry->rule)
        (void)snprintf(decision->rule, sizeof decision->rule, "rule:%s", entry->rule->record.name);
    else
        label_secret(decision, entry->credential);
}

static bool refuse(struct decision *decision, enum reason reason)
{
    decision->reason = reason;
    return false;
}

/* Says, to the agent and to the operator, why a list of methods may have met more than one. */
static void add_other_methods(struct decision *decision, const struct inquiry *inquiry)
{
    const char *others = decision->other_methods.text;
    if (!others[0])
        return;
    const char *cause = "it names another method in a header, its query or its body";
    if (inquiry->methods.overrides == METHODS_ALL) {
        others = "every other method";
        cause = "it may name one in a way that cannot be read";
    } else if (!inquiry->methods.overrides) {
        cause =
            inquiry->request->kind == REQUEST_WEBSOCKET ? "it opens a WebSocket" : "it has a body";
    }
    char *const texts[] = {decision->message, decision->detail};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        size_t length = strlen(texts[i]);
        (void)snprintf(texts[i] + length, DECISION_TEXT_SIZE - length,
                       "%s request counts as %s too, since %s%s", i ? "; the" : " The", others,
                       cause, i ? "" : ".");
    }
}

/* Only the operator is told the pattern, and how to widen it. */
static void add_exact_path(struct decision *decision, const struct pattern *pattern, bool to_agent)
{
    struct slice stem = slice_take(pattern->path, REMEDY_PATH_MAX);
    stem.length -= slice_ends_with(stem, SLICE("/*"));
    stem.length -= slice_ends_with(stem, SLICE("/"));
    size_t length = strlen(decision->detail);
    (void)snprintf(decision->detail + length, DECISION_TEXT_SIZE - length,
                   "; the path %.*s is exact, and %.*s/** would cover what lies below it",
                   SLICE_ARGS(slice_take(pattern->path, REMEDY_PATH_MAX)), SLICE_ARGS(stem));
    length = strlen(decision->message);
    if (to_agent)
        (void)snprintf(decision->message + length, DECISION_TEXT_SIZE - length, "%s",
                       " The request lies below an exact path, which covers nothing below it.");
}

/* For an opening pattern whose path the request lies below. */
struct search {
    const struct inquiry *inquiry;
    const struct pattern *above;
};

static void consider_entry(void *context, const struct entry *entry)
{
    struct search *search = context;
    if (entry->pattern.use != PATTERN_DENY &&
        pattern_covers(&entry->pattern, search->inquiry->request->destination) &&
        pattern_is_above(&entry->pattern, search->inquiry->path.sent))
        search->above = &entry->pattern;
}

bool explain_closed_tunnel(struct decision *decision)
{
    write_text(decision->message, "%s",
               "A rule denies or holds something at this host and port, and a tunnel could not "
               "keep to it.");
    return refuse(decision, REASON_RULE_DENIED);
}

bool explain_paused_agent(struct decision *decision)
{
    write_text(decision->message, "%s", "The operator has paused this agent.");
    return refuse(decision, REASON_AGENT_PAUSED);
}

bool explain_malformed(struct decision *decision, const char *message)
{
    write_text(decision->message, "%s", message);
    write_text(decision->detail, "%s", message);
    return refuse(decision, REASON_BAD_REQUEST);
}

bool explain_uncapturable(struct decision *decision, const char *problem)
{
    write_text(decision->message, "This endpoint issues tokens, and %s.", problem);
    write_text(decision->detail, "a capture names this endpoint, and %s", problem);
    return refuse(decision, REASON_UNSCANNABLE);
}

bool explain_ambiguous_path(struct decision *decision)
{
    write_text(decision->message,
               "Servers read this path in different ways, and the path matters here. Send it "
               "without dot segments, backslashes, doubled slashes, parameters, needless escapes, "
               "a '#' or a header that names another path.");
    write_text(decision->detail, "the outcome depends on how a server reads the path");
    return refuse(decision, REASON_AMBIGUOUS_PATH);
}

bool explain_misdirected(struct decision *decision, const struct inquiry *inquiry,
                         const struct credential *credential)
{
    struct origin_text origin = origin_of(inquiry);
    bool granted = match_ctx_is_granted(inquiry, credential);
    write_text(decision->message,
               "%s%s was sent as a credential, but is not meant for this %.*s request to %s.",
               granted ? "The placeholder of " : "A placeholder",
               granted ? name_of(credential) : "", METHOD_ARGS(inquiry), origin.text);

    const struct text_list *hosts = &credential->record->hosts;
    if (!hosts->count)
        write_text(decision->detail, "%s is guard-only", name_of(credential));
    else if (!match_ctx_method_suits(inquiry, credential))
        write_text(decision->detail, "%s is not sent with %s%.*s", name_of(credential),
                   decision->other_methods.text[0] ? "this " : "", METHOD_ARGS(inquiry));
    else
        write_text(decision->detail, "%s is sent only to %s%s", name_of(credential),
                   hosts->items[0], hosts->count > 1 ? " and its other hosts" : "");
    struct search search = {.inquiry = inquiry};
    for (size_t i = 0; i < hosts->count; i++)
        consider_entry(&search, &credential->entries[i]);
    if (!match_ctx_method_suits(inquiry, credential))
        add_other_methods(decision, inquiry);
    else if (search.above)
        add_exact_path(decision, search.above, granted);
    label_secret(decision, credential);
    return refuse(decision, REASON_PLACEHOLDER_MISDIRECTED);
}

static bool explain_denied(struct decision *decision, const struct inquiry *inquiry,
                           const struct rule_record *rule)
{
    struct origin_text origin = origin_of(inquiry);
    write_text(decision->message, "A rule denies this %.*s request to %s.", METHOD_ARGS(inquiry),
               origin.text);
    write_text(decision->detail, "the rule %s denies %s", rule->record.name, rule->pattern);
    if (rule->methods.count)
        add_other_methods(decision, inquiry);
    return refuse(decision, REASON_RULE_DENIED);
}

bool explain_ruling(struct decision *decision, const struct inquiry *inquiry,
                    const struct ruling *ruling)
{
    if (ruling->reason == REASON_AMBIGUOUS_PATH)
        return explain_ambiguous_path(decision);
    if (ruling->reason == REASON_SECRET_EXPIRED || ruling->reason == REASON_SECRET_PAUSED)
        return explain_lapse(decision, ruling->entry->credential);
    if (ruling->reason == REASON_RULE_DENIED)
        return explain_denied(decision, inquiry, ruling->entry->rule);

    struct origin_text origin = origin_of(inquiry);
    if (inquiry->request->sealed) {
        write_text(decision->message, "The sealed secret names no host, and no rule allows %s.",
                   origin.text);
    } else if (ruling->partly_open) {
        write_text(decision->message, "No rule allows the agent %s to %.*s this path at %s.",
                   agent_name(inquiry->agent), METHOD_ARGS(inquiry), origin.text);
        write_text(decision->detail, "only other paths or methods are allowed at this host");
        add_other_methods(decision, inquiry);
        struct search search = {.inquiry = inquiry};
        snapshot_visit_entries(inquiry->snapshot, inquiry->agent, inquiry->request->destination,
                               consider_entry, &search);
        if (search.above)
            add_exact_path(decision, search.above, true);
    } else {
        write_text(decision->message, "No rule allows the agent %s to reach %s.",
                   agent_name(inquiry->agent), origin.text);
        write_text(decision->detail, "no rule or granted secret covers this scheme, host and port");
    }
    return refuse(decision, REASON_HOST_NOT_ALLOWED);
}

bool explain_not_granted(struct decision *decision, const struct inquiry *inquiry,
                         const struct credential *credential)
{
    write_text(decision->message,
               "The placeholder is of a secret that this agent was not granted.");
    write_text(decision->detail, "%s is not granted to %s", name_of(credential),
               agent_name(inquiry->agent));
    label_secret(decision, credential);
    return refuse(decision, REASON_SECRET_NOT_GRANTED);
}

bool explain_lapse(struct decision *decision, const struct credential *credential)
{
    label_secret(decision, credential);
    if (credential->record->paused) {
        write_text(decision->message, "The operator has paused the secret %s.",
                   name_of(credential));
        return refuse(decision, REASON_SECRET_PAUSED);
    }
    write_text(decision->message, "The secret %s has expired.", name_of(credential));
    write_text(decision->detail, "the --ttl of %s has run out", name_of(credential));
    return refuse(decision, REASON_SECRET_EXPIRED);
}

static const char *const slot_nouns[] = {
    [SLOT_HEADER] = "header",   [SLOT_QUERY] = "query parameter",
    [SLOT_PATH] = "path",       [SLOT_FORM] = "form field",
    [SLOT_JSON] = "JSON value", [SLOT_WEBSOCKET] = "message's JSON value",
};

bool explain_foreign(struct decision *decision, struct objection objection)
{
    const char *noun = slot_nouns[objection.slot->kind];
    const struct secret_record *secret = objection.credential->record;
    bool is_login = secret->captured.agent != NULL;
    write_text(decision->message,
               "The %s %.*s holds something other than this agent's placeholder. The credential "
               "for this destination is %s%s.",
               noun, SLICE_ARGS(objection.slot->name),
               is_login ? "the one that its login gave" : "in the variable ",
               is_login ? "" : secret->env);
    write_text(decision->detail,
               "the %s %.*s holds a credential that is no granted placeholder, and %s %s", noun,
               SLICE_ARGS(objection.slot->name), name_of(objection.credential),
               is_login ? "is the agent's login here" : "lacks --allow-foreign");
    label_secret(decision, objection.credential);
    return refuse(decision, REASON_FOREIGN_CREDENTIAL);
}

bool explain_body(struct decision *decision, enum reason reason, struct objection objection,
                  const char *problem)
{
    const char *noun = slot_nouns[objection.slot->kind];
    write_text(decision->message, "The body %s, so the credential in its %s %.*s cannot be read.",
               problem, noun, SLICE_ARGS(objection.slot->name));
    write_text(decision->detail, "%s has a slot in the body, which %s",
               name_of(objection.credential), problem);
    label_secret(decision, objection.credential);
    return refuse(decision, reason);
}

bool explain_address(struct decision *decision, const struct inquiry *inquiry, const struct ip *ip)
{
    write_text(decision->message, "%s is not a public address.",
               inquiry->request->destination->host.name);
    write_text(decision->detail, "the address needs --private%s",
               address_classify(ip) == ADDRESS_LINK_LOCAL ? ", on a pattern that names it exactly"
                                                          : "");
    return refuse(decision, REASON_ADDRESS_NOT_ALLOWED);
}

bool explain_verdict(struct decision *decision, const struct kind_key *key,
                     struct kind_verdict verdict)
{
    write_text(decision->message, "%s", verdict.message);
    write_text(decision->detail, "%s", verdict.message);
    (void)snprintf(decision->rule, sizeof decision->rule, "secret:%s", key->record->record.name);
    return refuse(decision, verdict.reason);
}

/* Whether the path, as a glob, matches itself and nothing else. */
static bool is_plain_path(struct path *path)
{
    struct error ignored;
    return path->sent.length > 1 && path->sent.length <= REMEDY_PATH_MAX &&
           !slice_contains(path->sent, SLICE("*")) && glob_check(path->sent, &ignored) &&
           path_match(path, path->sent, false) == MATCH_YES;
}

/* A coding agent needs more than the one host, and leaks masked toward its model. */
static void name_preset(struct decision *decision, const struct inquiry *inquiry)
{
    char preset[RECORD_NAME_LENGTH_MAX + 1];
    if (!overlay_find_preset(snapshot_overlay(inquiry->snapshot), inquiry->request->destination,
                             preset))
        return;
    char *const texts[] = {decision->message, decision->detail};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        size_t length = strlen(texts[i]);
        (void)snprintf(
            texts[i] + length, DECISION_TEXT_SIZE - length,
            "%s coding agent's preset has this host: coatcheck allow --preset %s --agent %s",
            i ? "; a" : " A", preset, agent_name(inquiry->agent));
    }
}

void explain_remedy(struct decision *decision, struct inquiry *inquiry, bool partly_open)
{
    if (!partly_open)
        name_preset(decision, inquiry);
    struct origin_text origin = origin_of(inquiry);
    struct slice name = slice_of(origin.text);
    bool with_path = partly_open && is_plain_path(&inquiry->path);
    /* HTTPS goes without saying, unless the rest would pass for an option, a range or a word. */
    if (slice_starts_with(name, SLICE("https://")) && !with_path &&
        !slice_starts_with(name, SLICE("https://-")) &&
        (slice_contains(name, SLICE(".")) || inquiry->request->destination->host.is_ip))
        name = slice_drop(name, SLICE("https://").length);

    SCOPED(buffer_release) struct buffer pattern = BUFFER_UP_TO(DECISION_TEXT_SIZE);
    buffer_append_text(&pattern, PATTERN_EXACT);
    buffer_append(&pattern, name);
    if (with_path)
        buffer_append(&pattern, inquiry->path.sent);
    struct slice plain = slice_drop(slice_of(buffer_string(&pattern)), strlen(PATTERN_EXACT));
    struct error ignored;
    bool is_plain = pattern.failed || pattern_check_typed(plain.data, PATTERN_ALLOW, &ignored);

    SCOPED(buffer_release) struct buffer command = BUFFER_UP_TO(DECISION_TEXT_SIZE - 1);
    buffer_append_text(&command, "coatcheck allow ");
    text_append_shell_word(&command, is_plain ? plain : buffer_view(&pattern));
    buffer_printf(&command, " --agent %s", agent_name(inquiry->agent));
    if (partly_open && methods_can_list(inquiry->methods)) {
        buffer_append_text(&command, " --method ");
        methods_append_list(&command, inquiry->methods);
    }
    if (!pattern.failed)
        write_text(decision->remedy, "%s", buffer_string(&command));
}

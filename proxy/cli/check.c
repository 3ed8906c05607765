/* `check`: what would be decided about a request, with no traffic. */
#include <stdio.h>
#include <string.h>

#include "proxy/base/clock.h"
#include "proxy/cli/check_actions.h"
#include "proxy/cli/commands.h"
#include "proxy/cli/preset.h"
#include "proxy/cli/property.h"
#include "proxy/policy/eval/decide.h"
#include "proxy/policy/model/methods.h"
#include "tokenizer/base/http_message.h"
#include "tokenizer/scan/detect.h"

enum {
    TARGET_MAX = 64 * 1024,
    DETAIL_SIZE = 160,
};

static const struct cli_option with_body_option = {
    "with-body", .help = "The request has a body, so that a GET, HEAD or OPTIONS is a POST too"};

struct check_question {
    enum request_kind kind;
    struct slice method;
    struct destination destination;
    struct buffer *target;
    struct actions *actions; /* those that were given, and then those that the URL shows */
};

struct answer {
    enum reason reason;
    const char *rule;
    const char *pattern; /* of the rule, unless that is a secret */
    const char *detail;
    const char *remedy;
    struct text_list secrets, actions;
    struct text_list depends_on; /* the kinds of those further actions that could change it */
    bool is_held;
};

static void answer_release(struct answer *answer)
{
    text_list_clear(&answer->secrets);
    text_list_clear(&answer->actions);
    text_list_clear(&answer->depends_on);
}

static bool read_question(struct call *call, struct check_question *question)
{
    /* A rule can name only a known method, but an agent can send any. */
    question->method = methods_spell(slice_of(call->operands[1]));
    if (!http_is_token(question->method))
        return call_misuse(call, "METHOD must be one method, such as GET");

    struct slice rest = slice_of(call->operands[2]);
    struct slice url = slice_cut(&rest, '#'); /* Clients keep a fragment to themselves. */
    SCOPED(buffer_release) struct buffer handshake = BUFFER_UP_TO(url.length + strlen("http"));
    if (slice_starts_with_nocase(url, SLICE("ws"))) {
        if (!slice_equal(question->method, SLICE("GET")))
            return call_misuse(call, "METHOD must be GET for a WebSocket");
        question->kind = REQUEST_WEBSOCKET;
        buffer_append_text(&handshake, "http");
        buffer_append(&handshake, slice_drop(url, strlen("ws")));
        url = buffer_view(&handshake);
    }
    struct slice authority;
    struct slice target;
    if (!url_parse(url, &question->destination, &authority, &target))
        return call_misuse(call,
                           "URL must be like https://api.example.com/path, with no user name");
    if (!slice_starts_with(target, SLICE("/")))
        buffer_append_byte(question->target, '/');
    buffer_append(question->target, target);
    return !question->target->failed || call_misuse(call, "URL is too long: the limit is 64 KiB");
}

static enum scan_result scan_question(const struct snapshot *snapshot,
                                      const struct check_question *question)
{
    const struct scan_rules rules = {.shared = snapshot_matcher(snapshot), .guards_issued = true};
    enum scan_result result = scan_host(&rules, slice_of(question->destination.host.name));
    return result == SCAN_CLEAN ? scan_text(&rules, buffer_view(question->target)) : result;
}

static bool holds_credential(const struct snapshot *snapshot, const struct check_question *question)
{
    const struct scan_rules rules = {.shared = snapshot_matcher(snapshot),
                                     .credentials = CREDENTIALS_REFUSED};
    return detect_refuses(&rules, (struct detect_window){.text = buffer_view(question->target)});
}

static bool find_secrets(const struct snapshot *snapshot, const struct agent *agent,
                         const struct policy_request *request, struct text_list *names)
{
    const struct text_list *granted = &agent_record_of(agent)->secrets;
    for (size_t i = 0; i < granted->count; i++) {
        if (decide_could_carry(snapshot, agent, request, clock_wall_ms(), granted->items[i]) &&
            !text_list_append(names, granted->items[i]))
            return false;
    }
    return true;
}

static void note_pattern(void *context, const struct rule_record *rule)
{
    struct answer *answer = context;
    struct slice id = slice_of(answer->rule);
    if (slice_equal(slice_cut(&id, ':'), SLICE("rule")) &&
        slice_equal(id, slice_of(rule->record.name)))
        answer->pattern = rule->pattern;
}

static const char *or_null(const char *text)
{
    return text[0] ? text : NULL;
}

/* The answer borrows from the decision and the snapshot. */
static void explain(const struct snapshot *snapshot, const struct agent *agent,
                    const struct check_question *question, const struct decision *decision,
                    struct answer *answer)
{
    answer->reason = decision->refusal.reason;
    answer->rule = or_null(decision->rule);
    snapshot_each_rule(snapshot, agent, note_pattern, answer);
    if (decision->refusal.reason) {
        answer->detail =
            decision->refusal.detail[0] ? decision->refusal.detail : decision->refusal.message;
        answer->remedy = or_null(decision->refusal.remedy);
        return;
    }
    answer->is_held = decision->grant.ask.state == ASK_HOLDS;
    if (answer->is_held)
        answer->detail = "it would wait for a person's approval";
    else if (decision->grant.ask.state == ASK_EXEMPT)
        answer->detail = decision->grant.ask.rule
                             ? "a person has approved this agent, rule and host for a time"
                             : "a person has approved this agent and host for a time";
    else if (decision->judges_body)
        answer->detail = "provided that the body meets --require-json";
    else if (answer->depends_on.count)
        answer->detail = "provided that the body's actions are allowed; --action asks about one";
    else if (decision->may_mint)
        answer->detail = "provided that the request names no call that mints a credential";
    else if (decision->grant.capture_count)
        answer->detail = "the tokens in the response are captured";
    else if (!question->destination.host.is_ip && !decision->grant.permit.allow_private)
        answer->detail = "provided that the name resolves to a public address";
}

static bool print_answer(struct call *call, const struct answer *answer)
{
    const struct properties properties = {{
        {"verdict", PROPERTY_TEXT,
         .text = answer->reason    ? "refused"
                 : answer->is_held ? "held"
                                   : "allowed"},
        {"reason", PROPERTY_TEXT, .text = reason_name(answer->reason)},
        {"rule", PROPERTY_TEXT, .text = answer->rule},
        {"pattern", PROPERTY_TEXT, .text = answer->pattern},
        {"secrets", PROPERTY_LIST, .list = &answer->secrets},
        {"actions", PROPERTY_LIST, .list = &answer->actions},
        {"depends_on", PROPERTY_LIST, .list = &answer->depends_on},
        {"detail", PROPERTY_TEXT, .text = answer->detail},
        {"remedy", PROPERTY_TEXT, .text = answer->remedy},
    }};
    return properties_show(call, &properties) && output_flush(&call->error) && !answer->reason;
}

/* Whether an SDK's own token request would be answered, if it came with its placeholder. */
static bool is_token_url(const struct snapshot *snapshot, const struct agent *agent,
                         struct policy_request request, int64_t now_ms)
{
    struct decision decision;
    request.body = BODY_UNREAD;
    decide(snapshot, agent, &request, now_ms, &decision);
    return decision.grant.token_reply_for != NULL;
}

static bool print_token_url(struct call *call, const struct decision *otherwise)
{
    char detail[DETAIL_SIZE];
    (void)snprintf(detail, sizeof detail,
                   "coatcheck answers a token request with the placeholder itself; any other is %s",
                   otherwise->refusal.reason ? reason_name(otherwise->refusal.reason) : "allowed");
    return print_answer(call, &(struct answer){.rule = "internal", .detail = detail});
}

static bool print_leak(struct call *call, const char *detail)
{
    return print_answer(call, &(struct answer){REASON_SECRET_LEAK, .detail = detail});
}

/* As if the request carried each secret that it could, and had whatever body it needs. */
static void decide_for_any_body(const struct snapshot *snapshot, const struct agent *agent,
                                struct policy_request *request, const struct text_list *secrets,
                                struct decision *decision)
{
    decide_as_carrying(snapshot, agent, request, clock_wall_ms(), secrets, decision);
    if (decision->refusal.reason != REASON_BODY_NOT_ALLOWED)
        return;
    request->body = BODY_UNREAD;
    decide_as_carrying(snapshot, agent, request, clock_wall_ms(), secrets, decision);
}

/* What a URL shows depends on which families are bound, so it is decided twice. */
static bool decide_with_actions(const struct snapshot *snapshot, const struct agent *agent,
                                struct policy_request *request, struct actions *actions,
                                struct decision *decision, struct answer *answer)
{
    if (!find_secrets(snapshot, agent, request, &answer->secrets))
        return false;
    decide_for_any_body(snapshot, agent, request, &answer->secrets, decision);
    unsigned bound = decision->grant.bound_families;
    bool were_given = actions->count > 0;
    unsigned unread = check_actions_add_from_url(actions, request, bound);
    request->actions = actions_view(actions);
    decide_for_any_body(snapshot, agent, request, &answer->secrets, decision);
    for (size_t i = 0; i < actions->count; i++)
        actions->failed |= !text_list_add(&answer->actions, actions->items[i].text);
    if (decision->refusal.reason)
        text_list_clear(&answer->secrets);
    return !actions->failed && (were_given || decision->refusal.reason ||
                                action_families_list(bound & unread, &answer->depends_on));
}

/* The checks come in the proxy's order. */
static bool answer_question(struct call *call, const struct snapshot *snapshot,
                            const struct agent *agent, const struct check_question *question)
{
    int64_t now_ms = clock_wall_ms();
    if (record_is_expired(agent_record_of(agent)->expires_ms, now_ms))
        return print_answer(
            call, &(struct answer){REASON_AGENT_EXPIRED, .detail = "the agent has expired"});
    SCOPED(answer_release) struct answer answer = {0};
    /* Clients send CONNECT for HTTPS alone. */
    struct decision decision;
    if (question->destination.scheme == SCHEME_HTTPS &&
        decide_tunnel(snapshot, agent, &question->destination, &decision)) {
        explain(snapshot, agent, question, &decision, &answer);
        if (!answer.reason)
            answer.detail = "tunnelled: nothing in it is inspected, whatever the method or path";
        return print_answer(call, &answer);
    }
    enum scan_result scanned = scan_question(snapshot, question);
    if (scanned == SCAN_FAILED)
        return error_no_memory(&call->error);
    if (scanned == SCAN_SECRET)
        return print_leak(call, "the URL holds a real secret");
    if (agent_record_of(agent)->strict && holds_credential(snapshot, question))
        return print_leak(call, "the URL holds a credential, and the agent is strict");
    if (slice_equal(slice_of(question->destination.host.name), SLICE(OWN_HOST_NAME)))
        return print_answer(call, &(struct answer){.detail = "coatcheck answers this itself"});

    struct policy_request request = {
        .kind = question->kind,
        .has_content = call_switch(call, &with_body_option, false),
        .method = question->method,
        .destination = &question->destination,
        .message = {.target = buffer_view(question->target)},
    };
    if (!decide_with_actions(snapshot, agent, &request, question->actions, &decision, &answer))
        return error_no_memory(&call->error);
    if (is_token_url(snapshot, agent, request, now_ms))
        return print_token_url(call, &decision);
    explain(snapshot, agent, question, &decision, &answer);
    return print_answer(call, &answer);
}

static bool run_check(struct call *call)
{
    SCOPED(buffer_release) struct buffer target = BUFFER_UP_TO(TARGET_MAX);
    SCOPED(actions_release) struct actions actions = {0};
    struct check_question question = {.target = &target, .actions = &actions};
    if (!read_question(call, &question) || !check_actions_read(call, &actions))
        return false;
    SCOPED(home_close) struct home *home = call_open_home(call);
    if (!home)
        return false;
    SCOPED(overlay_release) struct overlay advice = {0};
    preset_load_advice(call, &advice);
    if (!preset_add_vendors(&advice, &call->error))
        return false;
    SCOPED(snapshot_release)
    struct snapshot *snapshot = snapshot_load(home, &advice, &call->error);
    if (!snapshot)
        return false;
    const struct agent *agent = snapshot_agent(snapshot, slice_of(call->operands[0]));
    if (!agent)
        return error_set(&call->error, "there is no agent named %s", call->operands[0]);
    return answer_question(call, snapshot, agent, &question);
}

const struct command check_command = {
    .name = "check",
    .operands = "AGENT METHOD URL",
    .summary = "Explain what would be decided about a request",
    .details = "Nothing is sent, and no name is resolved. It exits 1 for a refusal.\n"
               "For a WebSocket, give GET and a wss:// or ws:// URL. The request is taken to\n"
               "carry each secret that it could, and to have the actions that its URL shows.",
    .example = "coatcheck check builder GET https://api.example.com/v1/models",
    .options = OPTIONS(&with_body_option, &check_action_option, &json_option),
    .run = run_check,
    .remote = {PLACE_SERVER, .needs = PERMIT_READ},
};

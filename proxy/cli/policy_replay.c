#include "proxy/cli/policy_replay.h"

#include <string.h>

#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/cli/output.h"
#include "proxy/cli/past.h"
#include "proxy/policy/model/cidr.h"

/* As the proxy would judge the placeholder of this secret, in its slot. */
static enum reason judge_secret(const struct snapshot *snapshot, const struct agent *agent,
                                const struct policy_request *question, const char *name,
                                bool *judges_body)
{
    const struct secret_record *secret = snapshot_secret(snapshot, slice_of(name));
    /* A captured token is no grant of the policy's. */
    if (slice_starts_with(slice_of(name), SLICE(CAPTURED_PREFIX)) || !secret)
        return REASON_NONE;
    if (!text_list_has(&agent_record_of(agent)->secrets, name))
        return REASON_SECRET_NOT_GRANTED;
    if (secret->paused)
        return REASON_SECRET_PAUSED;
    if (record_is_expired(secret->expires_ms, clock_wall_ms()))
        return REASON_SECRET_EXPIRED;
    *judges_body |= secret->require_json.count > 0;
    return decide_could_carry(snapshot, agent, question, clock_wall_ms(), name)
               ? REASON_NONE
               : REASON_PLACEHOLDER_MISDIRECTED;
}

/* A refusal's record lists no secrets, but its rule names the one that it was about. */
static enum reason judge_secrets(const struct snapshot *snapshot, const struct agent *agent,
                                 const struct past_request *request, bool *judges_body)
{
    const struct policy_request question = past_question(request);
    struct slice reason = audit_json_text(request->record, "reason");
    struct slice rule = audit_json_text(request->record, "rule");
    if (slice_equal(slice_cut(&rule, ':'), SLICE("secret")) && rule.length &&
        (slice_equal(reason, slice_of(reason_name(REASON_SECRET_NOT_GRANTED))) ||
         slice_equal(reason, slice_of(reason_name(REASON_BODY_NOT_ALLOWED))) ||
         slice_equal(reason, slice_of(reason_name(REASON_PLACEHOLDER_MISDIRECTED)))))
        return judge_secret(snapshot, agent, &question, rule.data, judges_body);

    const cJSON *names = cJSON_GetObjectItemCaseSensitive(request->record, "secrets");
    enum reason found = REASON_NONE;
    for (const cJSON *name = names ? names->child : NULL; name && !found; name = name->next) {
        if (cJSON_IsString(name))
            found = judge_secret(snapshot, agent, &question, name->valuestring, judges_body);
    }
    return found;
}

static enum reason judge_source(const struct agent *agent, const struct past_request *request)
{
    const struct text_list *sources = &agent_record_of(agent)->sources;
    struct slice client = audit_json_text(request->record, "client");
    while (client.length && client.data[--client.length] != ':') {
    }
    if (slice_starts_with(client, SLICE("[")))
        client = slice_drop(slice_take(client, client.length - 1), 1);
    struct ip ip;
    if (!sources->count || !ip_parse(client, &ip))
        return REASON_NONE;
    for (size_t i = 0; i < sources->count; i++) {
        struct cidr range;
        struct error ignored;
        if (cidr_parse(slice_of(sources->items[i]), &range, &ignored) && cidr_contains(&range, &ip))
            return REASON_NONE;
    }
    return REASON_SOURCE_NOT_ALLOWED;
}

static const char *outcome_under(const struct snapshot *snapshot,
                                 const struct past_request *request)
{
    const struct agent *agent = snapshot_agent(snapshot, request->agent);
    if (!agent)
        return reason_name(REASON_UNAUTHENTICATED);
    enum reason reason = judge_source(agent, request);
    if (!reason && record_is_expired(agent_record_of(agent)->expires_ms, clock_wall_ms()))
        reason = REASON_AGENT_EXPIRED;
    if (reason)
        return reason_name(reason);

    struct decision decision = {0};
    const struct policy_request question = past_question(request);
    if (request->is_lookup)
        decision.reason = decide_name(snapshot, agent, &request->destination.host);
    else if (!slice_equal(request->method, SLICE("CONNECT")))
        decide(snapshot, agent, &question, clock_wall_ms(), &decision);
    else if (!decide_tunnel(snapshot, agent, &request->destination, &decision))
        return "inspected";
    reason = judge_secrets(snapshot, agent, request, &decision.judges_body);
    if (decision.reason && reason != REASON_PLACEHOLDER_MISDIRECTED)
        reason = decision.reason;
    if (reason)
        return reason_name(reason);
    if (decision.ask.state == ASK_HOLDS)
        return "held";
    if (decision.judges_body)
        return "depends_on_body";
    return strcmp(decision.rule, RULE_WATCH) == 0 ? "watched" : "allowed";
}

static bool replay_one(void *context, const struct past_request *request, struct error *error)
{
    struct replay *replay = context;
    if (strcmp(request->destination.host.name, OWN_HOST_NAME) == 0)
        return true;
    replay->requests++;
    const char *before = outcome_under(replay->before, request);
    const char *after = outcome_under(replay->after, request);
    if (strcmp(before, after) == 0)
        return true;

    const struct destination *to = &request->destination;
    char authority[AUTHORITY_TEXT_SIZE];
    authority_format(&to->host, to->port == scheme_default_port(to->scheme) ? 0 : to->port,
                     authority);
    struct slice target = request->target;
    SCOPED(buffer_release) struct buffer row = BUFFER_UP_TO(OUTPUT_MAX);
    buffer_printf(&row, "%s\t%s\t", before, after);
    text_append_printable(&row, request->agent);
    buffer_append_byte(&row, '\t');
    text_append_printable(&row, request->is_lookup ? SLICE("DNS") : request->method);
    buffer_printf(&row, "\t%s://%s", scheme_name(to->scheme), authority);
    if (slice_starts_with(target, SLICE("/")))
        text_append_printable(&row, slice_cut(&target, '?'));
    struct counter_map_row *counted = NULL;
    return counter_map_count(&replay->differences, buffer_string(&row), &counted, error);
}

bool replay_log(struct replay *replay, const struct home *home, struct audit_query query,
                struct error *error)
{
    if (!past_each(home, query, replay_one, replay, error))
        return false;
    counter_map_sort(&replay->differences);
    return true;
}

/* The checks that come before anything is sent, in the order in which their refusals win. */
#include "proxy/base/clock.h"
#include "proxy/exchange/internal.h"
#include "proxy/exchange/locate.h"
#include "proxy/http/websocket.h"
#include "proxy/policy/eval/identity.h"
#include "proxy/policy/eval/reauthorize.h"

bool request_is_connect(const struct request *request)
{
    return slice_equal(request->head->method, SLICE("CONNECT"));
}

static enum stage count_connection(struct exchange *exchange)
{
    struct client *client = exchange->client;
    const char *uid = agent_record_of(exchange->request.agent)->record.uid;
    if (client->account && account_is_for(client->account, uid))
        return STAGE_DONE;
    if (client->tunnel && client->account) {
        exchange->request.agent = NULL;
        return stop_because(exchange, REASON_UNAUTHENTICATED, "Another agent opened this tunnel");
    }
    account_close(&client->account);
    client->account = account_open(exchange->services->accounts, uid);
    if (client->account)
        return STAGE_DONE;
    exchange->request.agent = NULL;
    return stop_because(exchange, REASON_OVERLOADED, "Too many connections are open; close some");
}

static struct identity claimed_identity(const struct exchange *exchange)
{
    const struct http_head *head = exchange->request.head;
    struct slice authorization = head ? http_value(head, SLICE("Proxy-Authorization")) : SLICE("");
    return client_identify(exchange->client, exchange->snapshot, authorization,
                           exchange->trail.time_ms);
}

static enum stage identify_agent(struct exchange *exchange, struct identity identity)
{
    struct request *request = &exchange->request;
    const struct client *client = exchange->client;
    request->agent = identity.agent;
    request->agent_name = identity.agent ? agent_name(identity.agent) : identity.name;
    if (identity.agent)
        return count_connection(exchange);

    if (identity.challenge_only && !client->tunnel)
        exchange->trail.id[0] = '\0';
    exchange->refusal = (struct refusal){
        .reason = identity.reason, .message = identity.message, .detail = identity.detail};
    return STAGE_STOPPED;
}

static bool adopt_location(struct request *request, const struct location *location)
{
    request->destination = location->destination;
    request->target = location->target;
    if (!location->authority.length || slice_starts_with(location->target, SLICE("/")))
        return true;
    /* RFC 9112 section 3.2.4: this is how a proxy is asked for `OPTIONS *`. */
    bool asterisk =
        !location->target.length && slice_equal(request->head->method, SLICE("OPTIONS"));
    request->made_target = BUFFER_UP_TO(location->target.length + 1);
    buffer_append_byte(&request->made_target, asterisk ? '*' : '/');
    buffer_append(&request->made_target, location->target);
    request->target = buffer_view(&request->made_target);
    return !request->made_target.failed;
}

enum stage admit_request(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    const struct tunnel *tunnel = exchange->client->tunnel;
    struct channel_event event = channel_peek(exchange->client_channel);
    if (event.kind != CHANNEL_HEAD)
        return tunnel && identify_agent(exchange, claimed_identity(exchange)) != STAGE_DONE
                   ? STAGE_STOPPED
                   : stop_for_client(exchange, event);
    request->head = event.head;
    channel_take_head(exchange->client_channel);

    bool is_sealed = sealed_is_offered(exchange);
    const struct location location =
        is_sealed && !tunnel ? locate_leniently(request->head) : locate(request->head, tunnel);
    if (!adopt_location(request, &location))
        return stop_without_memory(exchange);
    struct identity identity = claimed_identity(exchange);
    if (sealed_may_follow(exchange, &identity))
        return STAGE_DONE;
    exchange->refusal = location.refusal;
    if (is_sealed && (location.refusal.reason || sealed_admit(exchange, &identity) != STAGE_DONE))
        return STAGE_STOPPED;
    if (identify_agent(exchange, identity) != STAGE_DONE)
        return STAGE_STOPPED;
    if (location.refusal.reason)
        return STAGE_STOPPED;
    if (request_is_connect(request)) {
        if (!is_sealed && decide_tunnel(exchange->snapshot, request->agent, &request->destination,
                                        &exchange->decision))
            request->question.kind = REQUEST_TUNNEL;
        return STAGE_DONE;
    }

    if (websocket_is_offered(request->head))
        request->question.kind = REQUEST_WEBSOCKET;

    request->accepts_trailers = http_lists(request->head, SLICE("TE"), SLICE("trailers"));
    return screen_request_head(exchange);
}

static void forget_placeholder(struct exchange *exchange, const char *name, const struct swap *at)
{
    bool in_field = at->site == SWAP_FIELD || at->site == SWAP_BASIC;
    enum place place = in_field                  ? PLACE_REQUEST_HEADER
                       : at->site == SWAP_TARGET ? PLACE_TARGET
                                                 : PLACE_REQUEST_BODY;
    const char *field = in_field ? exchange->request.head->fields[at->field].value.data : NULL;
    findings_forget_placeholder(&exchange->trail.findings, name, place, field);
}

void admit_forget_swapped(struct exchange *exchange, const struct decision *decision)
{
    for (size_t i = 0; i < decision->plan.count; i++) {
        const struct swap *swap = &decision->plan.swaps[i];
        if (swap->value == exchange->registry.token)
            forget_placeholder(exchange, decision->token_of, swap);
        for (size_t j = 0; j < decision->secret_count; j++) {
            if (decision->secrets[j].value == swap->value)
                forget_placeholder(exchange, decision->secrets[j].name, swap);
        }
    }
    for (size_t i = 0; i < decision->join_count; i++) {
        const struct join *join = &decision->joins[i];
        if (join->at.length)
            forget_placeholder(exchange, join->key->record->record.name, &join->at);
    }
}

enum stage admit_decide(struct exchange *exchange, enum body_state body, struct slice content)
{
    struct request *request = &exchange->request;
    struct decision *decision = &exchange->decision;
    request->question = (struct policy_request){
        .kind = request->question.kind,
        .method = request->head->method,
        .destination = &request->destination,
        .message = {request->target, request->head->fields, request->head->field_count, content},
        .body = body,
        .has_content = request->question.has_content ||
                       (request->head->body == HTTP_BODY_SIZED && request->head->length),
        .body_overrides = request->question.body_overrides,
        .sealed = exchange->sealed ? sealed_reach(exchange->sealed) : SEALED_NONE,
    };
    if (request->question.kind != REQUEST_TUNNEL)
        decide(exchange->snapshot, request->agent, &request->question, clock_wall_ms(), decision);
    if (!decision->reason)
        realms_unwrap(exchange->snapshot, request->agent, &request->question, decision,
                      &exchange->registry.token);
    if (exchange->sealed && !decision->reason)
        sealed_judge(exchange->sealed, &request->question, decision);
    if (decision->reason) {
        exchange->refusal = (struct refusal){decision->reason, decision->message, decision->remedy,
                                             .detail = decision->detail};
        return STAGE_STOPPED;
    }
    enum stage stage = write_back_watch(exchange);
    if (stage != STAGE_DONE || decision->needs_body || decision->signs_body)
        return stage;
    admit_forget_swapped(exchange, decision);
    return write_back_check(exchange, decision, &request->question.message);
}

enum stage admit_again(struct exchange *exchange, int64_t wall_ms)
{
    if (exchange->policy->outdated)
        return stop_for_outdated_policy(exchange);
    const struct client *client = exchange->client;
    const struct entitlement entitlement = {
        .snapshot = exchange->snapshot,
        .agent = exchange->request.agent,
        .source = client->vouched_agent ? NULL : &client->peer.ip,
        .request = &exchange->request.question,
        .decision = &exchange->decision,
    };
    enum reason reason = reauthorize(&entitlement, exchange->policy->snapshot, wall_ms);
    /* An address stops naming its agent once another agent claims it too. */
    if (!reason && client->tunnel && client->tunnel->redirected)
        reason = client_identify(client, exchange->policy->snapshot, SLICE(""), wall_ms).reason;
    if (!reason && overrides_go_unread(exchange, wall_ms))
        return stop_because(exchange, REASON_RULE_DENIED,
                            "A rule on methods came while this body was under way; send it again");
    if (!reason)
        return STAGE_DONE;
    return stop_because(exchange, reason, "What allowed this request was withdrawn or has expired");
}

/* The first stages: where a request is going, who sends it, and whether it may be looked at. */
#include <string.h>

#include "proxy/exchange/internal.h"
#include "proxy/exchange/locate.h"
#include "proxy/http/websocket.h"

static const struct http_head *connect_fields(const struct exchange *exchange)
{
    const struct tunnel *tunnel = exchange->client->tunnel;
    return tunnel ? tunnel->fields : NULL;
}

/* Whether the client brings secrets of its own in Proxy-Tokenizer, and these are served. */
static bool offers_sealed(const struct exchange *exchange)
{
    const struct http_head *head = exchange->request.head;
    const struct http_head *connect = connect_fields(exchange);
    return exchange->services->open_key && head &&
           (http_find(head, SEALED_HEADER) || (connect && http_find(connect, SEALED_HEADER)));
}

/* The state of STAGE_LOCATE is the target of a URL that has no path. */
static bool adopt_location(struct exchange *exchange, const struct location *location)
{
    struct request *request = &exchange->request;
    request->destination = location->destination;
    request->target = location->target;
    if (!location->authority.length || slice_starts_with(location->target, SLICE("/")))
        return true;
    /* RFC 9112 section 3.2.4: this is how a proxy is asked for `OPTIONS *`. */
    bool asterisk = !location->target.length && request_has_method(exchange, "OPTIONS");
    struct buffer *target = stage_state(exchange, STAGE_LOCATE);
    *target = BUFFER_UP_TO(location->target.length + 1);
    buffer_append_byte(target, asterisk ? '*' : '/');
    buffer_append(target, location->target);
    request->target = buffer_view(target);
    return !target->failed;
}

/*
 * A client that is no agent is told only that, whatever else is wrong with its request. So wherever
 * the client can be identified, this sets the refusal and leaves it to STAGE_IDENTIFY to stop.
 */
static enum step locate_request(struct exchange *exchange)
{
    const struct tunnel *tunnel = exchange->client->tunnel;
    struct channel_event event = channel_peek(exchange->client_channel);
    if (event.kind != CHANNEL_HEAD) {
        stop_for_client(exchange, event);
        return tunnel ? STEP_NEXT : STEP_FAILED;
    }
    exchange->request.head = event.head;
    channel_take_head(exchange->client_channel);

    bool is_sealed = offers_sealed(exchange);
    const struct location location =
        is_sealed && !tunnel ? locate_leniently(event.head) : locate(event.head, tunnel);
    if (!adopt_location(exchange, &location))
        return stop_without_memory(exchange);
    if (!location.refusal.reason)
        return STEP_NEXT;
    stop_because(exchange, location.refusal.reason, "%s", location.refusal.message);
    /* Sealed secrets identify their client, and cannot be opened for an unknown destination. */
    return is_sealed ? STEP_FAILED : STEP_NEXT;
}

static void release_target(struct exchange *exchange)
{
    buffer_release(stage_state(exchange, STAGE_LOCATE));
}

const struct stage locate_stage = {locate_request, .state_size = sizeof(struct buffer),
                                   .release = release_target};

static enum step open_sealed(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    /* What a tunnel will carry is not known yet, and its requests must name it as it is. */
    struct destination tunnel = {SCHEME_HTTP, request->destination.host, request->destination.port};
    struct destination *destination =
        request_has_method(exchange, "CONNECT") ? &tunnel : &request->destination;
    sealed_upgrade(destination);
    if (strcmp(destination->host.name, OWN_HOST_NAME) == 0)
        return stop_because(exchange, REASON_SEALED_MISDIRECTED,
                            "The proxy's own pages take no sealed secret");

    const struct sealed_request asked = {request->head, connect_fields(exchange), destination,
                                         request->target};
    struct sealed_problem problem;
    exchange->sealed = sealed_open_request(exchange->services->open_key, &asked, &problem);
    if (!exchange->sealed)
        return stop_for_sealed(exchange, &problem);
    if (!sealed_watch(exchange->sealed, &exchange->watch))
        return stop_without_memory(exchange);
    /* The rules judge, and the log shows, the target that the origin gets. */
    if (sealed_target(exchange->sealed).length)
        request->target = sealed_target(exchange->sealed);
    return STEP_NEXT;
}

static enum step count_connection(struct exchange *exchange, const struct agent *agent)
{
    struct client *client = exchange->client;
    const char *uid = agent_record_of(agent)->record.uid;
    if (client->account && account_is_for(client->account, uid))
        return STEP_NEXT;
    if (client->tunnel && client->account)
        return stop_because(exchange, REASON_UNAUTHENTICATED, "Another agent opened this tunnel");
    account_close(&client->account);
    client->account = account_open(exchange->services->accounts, uid);
    if (client->account)
        return STEP_NEXT;
    return stop_because(exchange, REASON_OVERLOADED, "Too many connections are open; close some");
}

/* Some clients first offer their sealed secrets inside a tunnel to port 80. */
static bool may_offer_sealed_later(const struct exchange *exchange)
{
    return exchange->services->open_key && !exchange->client->tunnel && exchange->request.head &&
           request_has_method(exchange, "CONNECT") &&
           exchange->request.destination.port == scheme_default_port(SCHEME_HTTP);
}

static enum step identify_agent(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    const struct client *client = exchange->client;
    const struct snapshot *policy = exchange_policy(exchange);
    struct slice authorization =
        request->head ? http_value(request->head, SLICE("Proxy-Authorization")) : SLICE("");
    struct identity identity =
        client_identify(client, policy, authorization, exchange->log.time_ms);

    /* Sealed secrets serve in place of a key, except behind a listener that knows its clients. */
    bool lacks_key = identity.reason == REASON_UNAUTHENTICATED && !client->listener_agent &&
                     !(client->tunnel && client->tunnel->redirected);
    bool is_sealed = offers_sealed(exchange);
    if (lacks_key && is_sealed)
        identity = identify_bearer(policy, &client->peer.ip, exchange->log.time_ms);
    else if (lacks_key && may_offer_sealed_later(exchange))
        return STEP_NEXT; /* with no agent, as far as STAGE_LOCAL */

    request->agent_name = identity.name;
    request->subject = identity.subject;
    if (!identity.agent) {
        if (identity.challenge_only && !client->tunnel)
            exchange->log.id[0] = '\0';
        stop_because(exchange, identity.reason, "%s", identity.message);
        return stop_with_detail(exchange, "%s", identity.detail);
    }
    if ((is_sealed && open_sealed(exchange) != STEP_NEXT) ||
        count_connection(exchange, identity.agent) != STEP_NEXT)
        return STEP_FAILED;
    request->agent = identity.agent;
    return exchange->decision.refusal.reason ? STEP_FAILED : STEP_NEXT;
}

static void release_sealed(struct exchange *exchange)
{
    sealed_free(&exchange->sealed);
}

const struct stage identify_stage = {identify_agent, .release = release_sealed};

static enum step classify(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    struct decision decision;
    if (!request_has_method(exchange, "CONNECT")) {
        request->question.kind =
            websocket_is_offered(request->head) ? REQUEST_WEBSOCKET : REQUEST_HTTP;
        request->accepts_trailers = http_lists(request->head, SLICE("TE"), SLICE("trailers"));
    } else if (request->agent && !exchange->sealed &&
               decide_tunnel(exchange_policy(exchange), request->agent, &request->destination,
                             &decision)) {
        request->question.kind = REQUEST_TUNNEL;
    }
    return STEP_NEXT;
}

const struct stage classify_stage = {.run = classify};

/* No part of a CONNECT's head goes to the origin. */
static enum step scan_head(struct exchange *exchange)
{
    enum step step =
        request_has_method(exchange, "CONNECT") ? STEP_NEXT : request_scan_head(exchange);
    access_log_mask_line(exchange);
    return step;
}

const struct stage scan_head_stage = {.run = scan_head};

const struct stage check_policy_stage = {.run = stop_if_outdated};

/* The state of STAGE_COUNT is the budget that it took from. */
static enum step count_exchange(struct exchange *exchange)
{
    struct account *account = exchange->client->account;
    if (!budget_take(account_sockets(account), 1))
        return stop_because(exchange, REASON_OVERLOADED, "Too many requests are under way");
    *(struct budget **)stage_state(exchange, STAGE_COUNT) = account_sockets(account);
    exchange->task.party = account_party(account);
    return STEP_NEXT;
}

static void uncount_exchange(struct exchange *exchange)
{
    struct budget **sockets = stage_state(exchange, STAGE_COUNT);
    if (*sockets)
        budget_return(*sockets, 1);
}

const struct stage count_stage = {count_exchange, .state_size = sizeof(struct budget *),
                                  .release = uncount_exchange};

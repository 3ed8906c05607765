/* A request that brings sealed secrets: who may send it, and the tokens in its answer. */
#include <string.h>

#include "proxy/base/clock.h"
#include "proxy/exchange/internal.h"
#include "proxy/exchange/reply.h"

enum {
    ANSWER_MAX = 2 * HTTP_HEAD_MAX
};

static const struct http_head *connect_fields(const struct exchange *exchange)
{
    const struct tunnel *tunnel = exchange->client->tunnel;
    return tunnel ? tunnel->fields : NULL;
}

bool sealed_is_offered(const struct exchange *exchange)
{
    const struct http_head *head = exchange->request.head;
    const struct http_head *connect = connect_fields(exchange);
    return exchange->services->open_key && head &&
           (http_find(head, SEALED_HEADER) || (connect && http_find(connect, SEALED_HEADER)));
}

/* Behind a listener that knows its clients, nobody is a stranger. */
static bool is_stranger(const struct client *client, const struct identity *identity)
{
    return identity->reason == REASON_UNAUTHENTICATED && !client->vouched_agent &&
           !(client->tunnel && client->tunnel->redirected);
}

bool sealed_may_follow(const struct exchange *exchange, const struct identity *identity)
{
    const struct request *request = &exchange->request;
    return exchange->services->open_key && !exchange->client->tunnel &&
           request_is_connect(request) &&
           request->destination.port == scheme_default_port(SCHEME_HTTP) &&
           is_stranger(exchange->client, identity) && !sealed_is_offered(exchange);
}

enum stage sealed_stop(struct exchange *exchange, const struct sealed_problem *problem)
{
    return stop_because(exchange, problem->reason, "The sealed secret cannot be used: %s",
                        problem->error.text);
}

static enum stage open_secrets(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    /* What a tunnel will carry is not known yet, and its requests must name it as it is. */
    struct destination tunnel = {SCHEME_HTTP, request->destination.host, request->destination.port};
    struct destination *destination = request_is_connect(request) ? &tunnel : &request->destination;
    sealed_upgrade(destination);
    if (strcmp(destination->host.name, OWN_HOST_NAME) == 0)
        return stop_because(exchange, REASON_SEALED_MISDIRECTED,
                            "The proxy's own pages take no sealed secret");

    const struct sealed_request asked = {request->head, connect_fields(exchange), destination,
                                         request->target};
    struct sealed_problem problem;
    exchange->sealed = sealed_open(exchange->services->open_key, &asked, &problem);
    if (!exchange->sealed)
        return sealed_stop(exchange, &problem);
    if (!sealed_watch(exchange->sealed, &exchange->watch))
        return stop_without_memory(exchange);
    /* The rules judge, and the log shows, the target that the origin gets. */
    if (sealed_target(exchange->sealed).length)
        request->target = sealed_target(exchange->sealed);
    return STAGE_DONE;
}

enum stage sealed_admit(struct exchange *exchange, struct identity *identity)
{
    if (is_stranger(exchange->client, identity))
        *identity = identify_bearer(exchange->snapshot, &exchange->client->peer.ip,
                                    exchange->trail.time_ms);
    exchange->request.agent_name = identity->name;
    return identity->agent ? open_secrets(exchange) : STAGE_DONE;
}

bool sealed_takes_answer(const struct exchange *exchange)
{
    return exchange->sealed && sealed_may_mint(exchange->sealed) &&
           exchange->download.head->status < 400;
}

static enum stage pass_answer(struct exchange *exchange)
{
    struct http_head *head = exchange->download.head;
    struct buffer *body = &exchange->download.capturing.body;
    const struct scan_rules rules = download_guard_options(exchange).rules;
    if (buffer_length(body) &&
        scan_mask(&rules, buffer_bytes(body), buffer_length(body)) == SCAN_FAILED)
        return stop_without_memory(exchange);
    if (screen_response_fields(exchange, head, PLACE_RESPONSE_HEADER) != STAGE_DONE)
        return STAGE_STOPPED;
    capture_narrow_response(head, false);
    capture_send(exchange, buffer_view(body));
    return STAGE_DONE;
}

enum stage sealed_answer(struct exchange *exchange)
{
    enum stage stage = capture_read(exchange);
    if (stage != STAGE_DONE)
        return stage;
    struct download *download = &exchange->download;
    SCOPED(buffer_release) struct buffer body = BUFFER_UP_TO(ANSWER_MAX);
    const struct scan_rules guarded = download_guard_options(exchange).rules;
    enum resealing outcome =
        sealed_reseal(exchange->sealed, open_key_seal_key(exchange->services->open_key), &guarded,
                      buffer_view(&download->capturing.body), clock_wall_ms(), &body);
    if (outcome == RESEAL_NOTHING)
        return pass_answer(exchange);
    if (outcome != RESEALED)
        return stop_because(exchange, REASON_ORIGIN_PROTOCOL,
                            "The response (status %u) is withheld: it is not JSON with a token "
                            "that can be sealed",
                            download->head->status);

    /* Nothing else of the origin's goes on, since any of it might repeat the token. */
    const struct reply reply = {
        .status = download->head->status,
        .phrase = "Sealed",
        .type = "application/json",
        .body = buffer_view(&body),
    };
    reply_send(exchange->client_channel, exchange->request.head, &reply);
    exchange->trail.status = reply.status;
    download->phase = DOWNLOAD_OVER;
    return STAGE_DONE;
}

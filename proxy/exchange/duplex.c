/* Exchanges that outlive HTTP: a WebSocket after its 101, and a tunnel that is not inspected. */
#include "proxy/base/clock.h"
#include "proxy/exchange/internal.h"
#include "proxy/http/websocket.h"
#include "tokenizer/shape/shape.h"

/* From here both directions are bodies like any other, which end when their sender closes. */
static enum step switch_both(struct exchange *exchange, const struct http_head *answer,
                             struct framer *up, struct framer *down)
{
    struct upload *upload = &exchange->upload;
    struct download *download = &exchange->download;
    const struct guard_options outbound = request_guard_options(exchange);
    const struct guard_options inbound = response_guard_options(exchange);
    bool scanned = exchange->request.question.kind != REQUEST_TUNNEL;
    relay_release(&upload->relay);
    bool started = relay_start_framed(&upload->relay, exchange->client_channel, up,
                                      scanned ? &outbound : NULL, &exchange->task);
    started &= relay_start_framed(&download->relay, exchange->origin_channel, down,
                                  scanned ? &inbound : NULL, &exchange->task);
    if (!started || !channel_upgrade(exchange->origin_channel))
        return stop_without_memory(exchange);

    channel_send_head(exchange->client_channel, answer);
    exchange->log.status = answer->status;
    upload->goes_with_head = false;
    return channel_upgrade(exchange->client_channel) ? STEP_UPGRADED
                                                     : stop_without_memory(exchange);
}

static enum step open_tunnel(struct exchange *exchange)
{
    if (exchange->request.question.kind != REQUEST_TUNNEL)
        return STEP_NEXT;
    const struct http_head answer = {.status = 200, .phrase = SLICE("Connection established")};
    return switch_both(exchange, &answer, framer_tunnel_new(&exchange->request.destination.host),
                       framer_tunnel_new(NULL));
}

const struct stage tunnel_stage = {.run = open_tunnel};

/*
 * A message gets a secret's present value, but only of a secret that the handshake's record names.
 * After a rotation the exchange keeps that value, so that its echo stays masked after the next.
 */
static enum step carry_in_message(struct exchange *exchange, const struct matcher_entry *secret)
{
    size_t index = grant_find_secret(&exchange->decision.grant, secret->name);
    if (index == exchange->decision.grant.secret_count)
        return stop_because(exchange, REASON_SECRET_NOT_GRANTED,
                            "%s was granted after this WebSocket opened; open another",
                            secret->name);
    if (secret_equal(secret->value, exchange->decision.grant.secrets[index].value) ||
        secret_equal(secret->value, exchange->values[index]))
        return STEP_NEXT;
    /* The short values that are masked in the origin's messages were fixed at the handshake. */
    if (shape_has_short_part(secret->value))
        return stop_because(exchange, REASON_SECRET_EXPIRED,
                            "%s was rotated after this WebSocket opened; open another",
                            secret->name);
    secret_free(&exchange->values[index]);
    exchange->values[index] = secret_retain(secret->value);
    return STEP_NEXT;
}

static enum step judge_message(struct exchange *exchange, const struct policy_request *question,
                               struct decision *decision)
{
    decide(exchange_policy(exchange), exchange_agent(exchange), question, clock_wall_ms(),
           decision);
    if (decision->refusal.reason)
        return stop_because(exchange, decision->refusal.reason, "%s", decision->refusal.message);
    for (size_t i = 0; i < decision->plan.count; i++) {
        const struct swap *swap = &decision->plan.swaps[i];
        for (size_t k = 0; swap->site == SWAP_JSON && k < decision->grant.secret_count; k++) {
            if (decision->grant.secrets[k].value == swap->value &&
                carry_in_message(exchange, &decision->grant.secrets[k]) != STEP_NEXT)
                return STEP_FAILED;
        }
    }
    enum step step = exchange_reauthorize(exchange);
    return step == STEP_NEXT ? write_back_check(exchange, decision, question->message.body) : step;
}

static bool swap_in_message(void *context, struct slice message, struct buffer *out)
{
    struct exchange *exchange = context;
    struct policy_request question = exchange->request.question;
    question.body = BODY_MESSAGE;
    question.message.body = message;
    struct decision decision;
    if (judge_message(exchange, &question, &decision) != STEP_NEXT)
        return false;

    SCOPED(swap_release) struct swapped swapped = {0};
    if (!swap_apply(&decision.plan, &question.message, &swapped)) {
        stop_without_memory(exchange);
        return false;
    }
    if (swapped.message.body.data != message.data)
        buffer_append(out, swapped.message.body);
    exchange_forget_swapped(exchange, &decision);
    return true;
}

static struct framer *websocket_framer(struct exchange *exchange, struct guard_options guard,
                                       message_swapper *swap, struct message_reader reader)
{
    return framer_websocket_new(&(struct websocket_options){guard.rules, guard.mode, swap, exchange,
                                                            &exchange->is_unanswered, reader});
}

static enum step open_websocket(struct exchange *exchange)
{
    struct http_head *answer = exchange->download.head;
    if (answer->status != 101)
        return STEP_NEXT;
    if (exchange->request.question.kind != REQUEST_WEBSOCKET ||
        !websocket_is_accepted(exchange->request.head, answer))
        return stop_because(exchange, REASON_ORIGIN_PROTOCOL,
                            "The origin switched to a protocol that it was not offered");
    if (response_mask_fields(exchange, answer, PLACE_RESPONSE_HEADER) != STEP_NEXT)
        return STEP_FAILED;
    struct message_reader up = {0};
    struct message_reader down = {0};
    if (!websocket_add_upgrade(answer) || !turns_open(exchange, &up, &down))
        return stop_without_memory(exchange);
    message_swapper *swap = exchange->decision.grant.reads_messages ? swap_in_message : NULL;
    return switch_both(exchange, answer,
                       websocket_framer(exchange, request_guard_options(exchange), swap, up),
                       websocket_framer(exchange, response_guard_options(exchange), NULL, down));
}

const struct stage websocket_stage = {.run = open_websocket};

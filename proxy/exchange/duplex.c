/* Exchanges that outlive HTTP: a WebSocket after its 101, and a tunnel that is not inspected. */
#include "proxy/base/clock.h"
#include "proxy/exchange/internal.h"
#include "proxy/http/websocket.h"
#include "proxy/inspect/framer_tunnel.h"
#include "proxy/inspect/framer_websocket.h"

/* From here both directions are bodies like any other, which end when their sender closes. */
static enum stage switch_both(struct exchange *exchange, const struct http_head *answer,
                              struct framer *up, struct framer *down)
{
    struct upload *upload = &exchange->upload;
    struct download *download = &exchange->download;
    const struct guard_options outbound = upload_guard_options(exchange);
    const struct guard_options inbound = download_guard_options(exchange);
    bool scanned = exchange->request.question.kind != REQUEST_TUNNEL;
    relay_release(&upload->relay);
    bool started = relay_start_framed(&upload->relay, exchange->client_channel, up,
                                      scanned ? &outbound : NULL, &exchange->task);
    started &= relay_start_framed(&download->relay, exchange->origin_channel, down,
                                  scanned ? &inbound : NULL, &exchange->task);
    if (!started || !channel_upgrade(exchange->origin_channel))
        return stop_without_memory(exchange);

    channel_send_head(exchange->client_channel, answer);
    exchange->trail.status = answer->status;
    upload->phase = UPLOAD_SENDING;
    download->phase = DOWNLOAD_SENDING;
    task_wake(&exchange->task);
    return channel_upgrade(exchange->client_channel) ? STAGE_DONE : stop_without_memory(exchange);
}

enum stage duplex_open_tunnel(struct exchange *exchange)
{
    const struct http_head answer = {.status = 200, .phrase = SLICE("Connection established")};
    return switch_both(exchange, &answer, framer_tunnel_new(&exchange->request.destination.host),
                       framer_tunnel_new(NULL));
}

/* The handshake's record already names every secret that a message can carry. */
static bool swap_in_message(void *context, struct slice message, struct buffer *out)
{
    struct exchange *exchange = context;
    struct policy_request question = exchange->request.question;
    question.body = BODY_MESSAGE;
    question.message.body = message;
    struct decision decision;
    int64_t now_ms = clock_wall_ms();
    decide(exchange->snapshot, exchange->request.agent, &question, now_ms, &decision);
    if (decision.reason) {
        stop_because(exchange, decision.reason, "%s", decision.message);
        return false;
    }
    if (admit_again(exchange, now_ms) != STAGE_DONE ||
        write_back_check(exchange, &decision, &question.message) != STAGE_DONE)
        return false;

    SCOPED(swap_release) struct swapped swapped = {0};
    if (!swap_apply(&decision.plan, &question.message, &swapped)) {
        stop_without_memory(exchange);
        return false;
    }
    if (swapped.message.body.data != message.data)
        buffer_append(out, swapped.message.body);
    admit_forget_swapped(exchange, &decision);
    return true;
}

static struct framer *websocket_framer(struct exchange *exchange, struct guard_options guard,
                                       message_swapper *swap)
{
    return framer_websocket_new(&(struct websocket_options){guard.rules, guard.mode, swap, exchange,
                                                            &exchange->departure.is_unanswered});
}

enum stage duplex_open_websocket(struct exchange *exchange, struct http_head *answer)
{
    if (exchange->request.question.kind != REQUEST_WEBSOCKET ||
        !websocket_is_accepted(exchange->request.head, answer))
        return stop_because(exchange, REASON_ORIGIN_PROTOCOL,
                            "The origin switched to a protocol that it was not offered");
    if (screen_response_fields(exchange, answer, PLACE_RESPONSE_HEADER) != STAGE_DONE)
        return STAGE_STOPPED;
    if (!websocket_add_upgrade(answer))
        return stop_without_memory(exchange);
    exchange->download.head = answer;
    message_swapper *swap = exchange->decision.reads_messages ? swap_in_message : NULL;
    return switch_both(exchange, answer,
                       websocket_framer(exchange, upload_guard_options(exchange), swap),
                       websocket_framer(exchange, download_guard_options(exchange), NULL));
}

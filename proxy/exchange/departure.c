/*
 * A client that leaves has failed only if it leaves without all of its answer. What shows that an
 * answer is complete is the protocol's own framing, never a vendor's choice of a last event.
 *
 * This decides the record alone. The origin is sent no end that the client did not make.
 */
#include "proxy/base/clock.h"
#include "proxy/exchange/internal.h"
#include "proxy/inspect/framer_websocket.h"

enum {
    /* An origin ends its stream right after the last event, but may do so in another packet. */
    END_PATIENCE_MS = 2000
};

static enum stage stop_for_departure(struct exchange *exchange)
{
    return stop_because(exchange, REASON_CLIENT_GONE, "The client left before the end");
}

static bool is_open_websocket(const struct exchange *exchange)
{
    return exchange->trail.status == 101;
}

static bool is_event_stream(const struct http_head *head)
{
    struct slice type = http_value(head, SLICE("Content-Type"));
    return slice_equal_nocase(slice_trim(slice_cut(&type, ';')), SLICE("text/event-stream"));
}

/* In these, a client knows by the content that it has its answer, and need not await the end. */
static bool may_end_unread(const struct exchange *exchange)
{
    enum request_kind kind = exchange->request.question.kind;
    return kind == REQUEST_TUNNEL ||
           (kind == REQUEST_HTTP && is_event_stream(exchange->download.head));
}

bool departure_is_undecided(const struct exchange *exchange)
{
    if (exchange->departure.deadline_ms)
        return true;
    return exchange->upload.phase == UPLOAD_OVER && exchange->download.phase == DOWNLOAD_SENDING &&
           channel_left_with_all(exchange->client_channel) && may_end_unread(exchange);
}

/* A WebSocket has no half-close, so a client that ends its side without a Close frame has left. */
static bool has_dropped_websocket(const struct exchange *exchange)
{
    return is_open_websocket(exchange) && exchange->upload.phase == UPLOAD_OVER &&
           !exchange->upload.relay.framer->said_goodbye &&
           channel_is_flushed(exchange->origin_channel);
}

enum stage departure_check(struct exchange *exchange)
{
    if (!channel_is_gone(exchange->client_channel) && !has_dropped_websocket(exchange))
        return STAGE_WAITING;
    if (!departure_is_undecided(exchange))
        return stop_for_departure(exchange);
    exchange->departure.deadline_ms = clock_steady_ms() + END_PATIENCE_MS;
    return STAGE_WAITING;
}

/* The first byte of further data ends the wait, so a model that is still writing is cancelled. */
enum stage departure_await_end(struct exchange *exchange)
{
    struct relay *relay = &exchange->download.relay;
    enum relay_status status = relay_hold(relay, 0);
    if (buffer_length(&relay->cleared))
        return stop_for_departure(exchange);
    if (status == RELAY_DONE)
        return download_advance(exchange);
    bool has_time = clock_steady_ms() < exchange->departure.deadline_ms;
    return status == RELAY_WAITING && has_time ? STAGE_WAITING : stop_for_departure(exchange);
}

/* An origin does not end a WebSocket after an answer, so its last message stands for that end. */
static bool websocket_is_complete(const struct exchange *exchange)
{
    struct framer *up = exchange->upload.relay.framer;
    struct framer *down = exchange->download.relay.framer;
    if (up->said_goodbye)
        return true;
    return channel_left_with_all(exchange->client_channel) &&
           framer_websocket_is_between_messages(up) && framer_websocket_is_between_messages(down) &&
           (!exchange->departure.is_unanswered || down->said_goodbye);
}

bool departure_is_complete(const struct exchange *exchange)
{
    enum reason reason = exchange->refusal.reason;
    /* A client that has all of its answer owes us no more of its request. */
    if (exchange->download.phase == DOWNLOAD_OVER)
        return reason == REASON_CLIENT_GONE;
    /* `run` stops the proxy as soon as its command ends, perhaps before the origin's Close. */
    return (reason == REASON_CLIENT_GONE || reason == REASON_SHUTDOWN) &&
           is_open_websocket(exchange) && websocket_is_complete(exchange);
}

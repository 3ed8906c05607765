/* The response's way to the client, masked. It is read while the request is still being sent. */
#include "proxy/exchange/internal.h"
#include "tokenizer/shape/shape.h"

enum {
    REFUSAL_MAX = 1024 * 1024
};

/* A secret too short for the shared index is masked in the answer to a request that carried it. */
static bool index_short_secrets(struct exchange *exchange)
{
    const struct decision *decision = &exchange->decision;
    struct matcher_entry entries[SWAPS_MAX + 1];
    size_t count = 0;
    /* A registry's token is in no shared index, however long it is. */
    if (decision->token_of)
        entries[count++] = (struct matcher_entry){
            .name = decision->token_of, .value = exchange->registry.token, .source = VALUE_ISSUED};
    for (size_t i = 0; i < decision->secret_count; i++) {
        if (decision->secrets[i].value && shape_has_short_part(decision->secrets[i].value))
            entries[count++] = decision->secrets[i];
    }
    if (!count || exchange->download.short_secrets)
        return true;
    exchange->download.short_secrets = matcher_new(entries, count, MATCHER_OWN);
    return exchange->download.short_secrets != NULL;
}

bool download_answers_secret(const struct exchange *exchange)
{
    return exchange->decision.secret_count || exchange->sealed;
}

struct guard_options download_guard_options(struct exchange *exchange)
{
    exchange->download.finder.place = PLACE_RESPONSE_BODY;
    return (struct guard_options){
        .rules = screen_rules(exchange, &exchange->download.finder),
        .mode = GUARD_MASK_INBOUND,
        .answers_secret = download_answers_secret(exchange),
        .budget = account_memory(exchange->client->account),
        .fields = exchange->decision.masked_fields,
    };
}

static enum stage relay_interim(struct exchange *exchange, struct http_head *head)
{
    if (head->status == 101)
        return duplex_open_websocket(exchange, head);
    if (!channel_has_credit(exchange->client_channel))
        return STAGE_WAITING;
    if (capture_applies(exchange))
        capture_narrow_response(head, false);
    if (screen_response_fields(exchange, head, PLACE_RESPONSE_HEADER) != STAGE_DONE)
        return STAGE_STOPPED;
    if (head->status != 100 || !exchange->upload.continued)
        channel_send_head(exchange->client_channel, head);
    exchange->upload.continued |= head->status == 100;
    channel_take_head(exchange->origin_channel);
    return STAGE_DONE;
}

static enum stage accept_final(struct exchange *exchange, struct http_head *head)
{
    struct download *download = &exchange->download;
    channel_take_head(exchange->origin_channel);
    download->head = head;
    if (sealed_takes_answer(exchange)) {
        download->phase = DOWNLOAD_RESEALING;
        return capture_start(exchange);
    }
    if (capture_applies(exchange)) {
        download->phase = DOWNLOAD_CAPTURING;
        return capture_start(exchange);
    }
    bool is_midway = range_starts_midway(head);
    if (range_accept_response(exchange, head) != STAGE_DONE)
        return STAGE_STOPPED;
    download->phase = DOWNLOAD_PREPARING;
    struct guard_options options = download_guard_options(exchange);
    options.labels = is_midway ? GUARD_LABELS_MIDWAY : GUARD_LABELS_HINT;
    if (!relay_start(&download->relay, exchange->origin_channel, head, options, &exchange->task))
        return stop_without_memory(exchange);
    download->relay.part = download->ranging.part;
    /* A part cannot go on decoded, since its range counts coded bytes. A secret in it is a leak. */
    if (download->relay.guard && (download->relay.part.body_length || range_is_part(head))) {
        (void)guard_commit(download->relay.guard);
        download->relay.form_is_open = false;
    }
    return STAGE_DONE;
}

static enum stage await_head(struct exchange *exchange)
{
    struct channel_event event = channel_peek(exchange->origin_channel);
    if (event.kind == CHANNEL_NOTHING)
        return STAGE_WAITING;
    if (event.kind != CHANNEL_HEAD)
        return upload_retry(exchange, event.fault) ? STAGE_WAITING
                                                   : stop_for_origin(exchange, event);

    if (!index_short_secrets(exchange))
        return stop_without_memory(exchange);
    if (event.head->status == 401 && minting_holds_refusal(exchange))
        return STAGE_WAITING;
    if (event.head->status == 401 && registry_holds_challenge(exchange, event.head))
        return STAGE_WAITING;
    if (range_retry(exchange, event.head))
        return STAGE_WAITING;
    /* With this, an HTTP/1.1 origin may be ending a connection that it took for idle. */
    if (event.head->status == 408 && event.head->version != HTTP_2 &&
        upload_retry(exchange, FAULT_UNANSWERED))
        return STAGE_WAITING;
    upload_settle(exchange, event.head);
    /* Passed on, the parent's challenge would look like a refusal of the agent's own key. */
    if (event.head->status == 407 && exchange->upload.claim.order.forwarded) {
        enum reason reason;
        const char *problem = parent_explain(&exchange->services->dialler.parent, 407, &reason);
        return stop_because(exchange, reason, "The request was not sent on: %s", problem);
    }
    return http_is_interim(event.head) ? relay_interim(exchange, event.head)
                                       : accept_final(exchange, event.head);
}

static enum stage mask_refusal(struct exchange *exchange, const struct kind *kind)
{
    struct relay *relay = &exchange->download.relay;
    enum stage stage = stop_if_relay_failed(exchange, relay, relay_hold(relay, REFUSAL_MAX));
    if (stage != STAGE_DONE)
        return stage;
    if (!relay->ended)
        return stop_because(exchange, REASON_UNSCANNABLE,
                            "The response (status 403) is too long to be searched for the key");
    kind->mask_refusal(&relay->cleared);
    return STAGE_DONE;
}

static enum stage prepare_body(struct exchange *exchange)
{
    struct download *download = &exchange->download;
    for (size_t i = 0; download->head->status == 403 && i < exchange->decision.join_count; i++) {
        const struct kind *kind = exchange->decision.joins[i].key->kind;
        if (kind->mask_refusal)
            return mask_refusal(exchange, kind);
    }
    struct relay *relay = &download->relay;
    enum relay_status status =
        registry_may_answer(exchange) ? relay_hold(relay, GUARD_WHOLE_MAX) : relay_prepare(relay);
    if (status == RELAY_LEAK)
        range_note_cut(exchange);
    return stop_if_relay_failed(exchange, relay, status);
}

static enum stage send_head(struct exchange *exchange)
{
    struct download *download = &exchange->download;
    enum stage stage = prepare_body(exchange);
    if (stage != STAGE_DONE)
        return stage;
    relay_describe(&download->relay, download->head);
    stage = registry_may_answer(exchange) ? registry_try_answer(exchange) : STAGE_DONE;
    if (stage != STAGE_DONE || download->phase == DOWNLOAD_OVER)
        return stage;
    if (screen_response_fields(exchange, download->head, PLACE_RESPONSE_HEADER) != STAGE_DONE)
        return STAGE_STOPPED;
    if (download->relay.is_paused)
        return STAGE_WAITING;
    channel_send_head(exchange->client_channel, download->head);
    exchange->trail.status = download->head->status;
    download->phase = DOWNLOAD_SENDING;
    return STAGE_DONE;
}

static enum stage send_body(struct exchange *exchange)
{
    struct relay *relay = &exchange->download.relay;
    enum relay_status status = relay_pump(relay, exchange->client_channel);
    if (status == RELAY_LEAK)
        range_note_cut(exchange);
    enum stage stage = stop_if_relay_failed(exchange, relay, status);
    if (stage == STAGE_DONE)
        stage = screen_response_fields(exchange, relay->trailers, PLACE_RESPONSE_TRAILER);
    if (stage != STAGE_DONE)
        return stage;
    channel_send_end(exchange->client_channel, relay->trailers);
    exchange->download.phase = DOWNLOAD_OVER;
    return STAGE_DONE;
}

enum stage download_advance(struct exchange *exchange)
{
    const struct download *download = &exchange->download;
    enum stage stage = exchange->origin_channel ? STAGE_DONE : STAGE_WAITING;
    while (stage == STAGE_DONE && download->phase == DOWNLOAD_AWAITING)
        stage = await_head(exchange);
    if (stage == STAGE_DONE && download->phase == DOWNLOAD_CAPTURING)
        stage = capture_advance(exchange);
    if (stage == STAGE_DONE && download->phase == DOWNLOAD_RESEALING)
        stage = sealed_answer(exchange);
    if (stage == STAGE_DONE && download->phase == DOWNLOAD_PREPARING)
        stage = send_head(exchange);
    if (stage == STAGE_DONE && download->phase == DOWNLOAD_SENDING)
        stage = send_body(exchange);
    return stage;
}

/* The response's way to the client, masked. It is read while the request is still being sent. */
#include "proxy/exchange/internal.h"
#include "tokenizer/shape/shape.h"

enum {
    ERROR_BODY_MAX = 1024 * 1024
};

/*
 * A value that is short enough to guess is not masked in all traffic, where a mask would confirm a
 * guess. It is masked in the answer to a request that carried it, which is where it would be
 * echoed.
 */
static bool index_own_values(struct exchange *exchange)
{
    struct matcher_entry entries[SWAPS_MAX + 1];
    size_t count = 0;
    for (size_t i = 0, carried = exchange_list_values(exchange, entries); i < carried; i++) {
        if (shape_has_short_part(entries[i].value))
            entries[count++] = entries[i];
    }
    /* A registry's token is in no shared matcher, however long it is. */
    if (exchange->decision.grant.token_of)
        entries[count++] = (struct matcher_entry){.name = exchange->decision.grant.token_of,
                                                  .value = exchange->registry_token,
                                                  .source = VALUE_ISSUED};
    if (!count || exchange->download.own_values)
        return true;
    exchange->download.own_values = matcher_new(entries, count, MATCHER_OWN);
    return exchange->download.own_values != NULL;
}

static enum step relay_interim(struct exchange *exchange, struct http_head *head)
{
    resend_settle(exchange, head);
    if (!channel_has_credit(exchange->client_channel))
        return STEP_WAIT;
    if (exchange_expects_tokens(exchange))
        token_response_narrow(head, false);
    if (response_mask_fields(exchange, head, PLACE_RESPONSE_HEADER) != STEP_NEXT)
        return STEP_FAILED;
    if (head->status != 100 || !exchange->upload.continued)
        channel_send_head(exchange->client_channel, head);
    exchange->upload.continued |= head->status == 100;
    channel_take_head(exchange->origin_channel);
    return STEP_NEXT;
}

static enum step accept_final(struct exchange *exchange, struct http_head *head)
{
    /* With this, an HTTP/1.1 origin may be ending a connection that it took for idle. */
    if (head->status == 408 && head->version != HTTP_2 &&
        resend_prepare(exchange, FAULT_UNANSWERED))
        return STEP_REWIND;
    /* Passed on, the parent's challenge would look like a refusal of the agent's own key. */
    if (head->status == 407 && exchange->upload.is_forwarded) {
        enum reason reason;
        const char *problem = parent_explain(&exchange->services->dialler.parent, 407, &reason);
        return stop_because(exchange, reason, "The request was not sent on: %s", problem);
    }
    /* A 101 is the last head, but as an interim one it would not outlast being taken. */
    if (head->status != 101)
        channel_take_head(exchange->origin_channel);
    exchange->download.head = head;
    return STEP_NEXT;
}

static enum step await_head(struct exchange *exchange)
{
    enum step step = STEP_NEXT;
    while (step == STEP_NEXT) {
        struct channel_event event = channel_peek(exchange->origin_channel);
        if (event.kind == CHANNEL_NOTHING)
            return STEP_WAIT;
        if (event.kind != CHANNEL_HEAD)
            return resend_prepare(exchange, event.fault) ? STEP_REWIND
                                                         : stop_for_origin(exchange, event);
        if (!index_own_values(exchange))
            return stop_without_memory(exchange);
        if (!http_is_interim(event.head) || event.head->status == 101)
            return accept_final(exchange, event.head);
        step = relay_interim(exchange, event.head);
    }
    return step;
}

const struct stage await_head_stage = {await_head, .rewinds_to = STAGE_MINT};

static enum step open_body(struct exchange *exchange)
{
    enum step step = range_open_response(exchange);
    if (step == STEP_NEXT)
        refusal_follow_response(exchange);
    return step;
}

const struct stage open_body_stage = {.run = open_body};

/* A service that refuses a signature may quote the key in a form that the guard does not know. */
static enum step mask_error(struct exchange *exchange)
{
    struct relay *relay = &exchange->download.relay;
    const struct decision *decision = &exchange->decision;
    for (size_t i = 0; exchange->download.head->status == 403 && i < decision->injection_count;
         i++) {
        const struct kind *kind = decision->injections[i].key->kind;
        if (!kind->mask_refusal)
            continue;
        enum step step = stop_if_relay_failed(exchange, relay, relay_hold(relay, ERROR_BODY_MAX));
        if (step != STEP_NEXT)
            return step;
        if (!relay->ended)
            return stop_because(exchange, REASON_UNSCANNABLE,
                                "The response (status 403) is too long to be searched for the key");
        kind->mask_refusal(&relay->cleared);
    }
    return STEP_NEXT;
}

const struct stage mask_error_stage = {.run = mask_error};

static enum step mask_head(struct exchange *exchange)
{
    struct download *download = &exchange->download;
    enum step step = range_check_body(exchange, relay_prepare(&download->relay));
    if (step != STEP_NEXT)
        return step;
    relay_describe(&download->relay, download->head);
    return response_mask_fields(exchange, download->head, PLACE_RESPONSE_HEADER);
}

const struct stage mask_head_stage = {.run = mask_head};

static enum step return_head(struct exchange *exchange)
{
    channel_send_head(exchange->client_channel, exchange->download.head);
    exchange->log.status = exchange->download.head->status;
    return STEP_NEXT;
}

const struct stage return_head_stage = {.run = return_head};

static enum step mask_body(struct exchange *exchange)
{
    struct relay *relay = &exchange->download.relay;
    enum step step = range_check_body(exchange, relay_pump(relay, exchange->client_channel));
    if (step == STEP_NEXT)
        step = response_mask_fields(exchange, relay->trailers, PLACE_RESPONSE_TRAILER);
    if (step == STEP_NEXT)
        channel_send_end(exchange->client_channel, relay->trailers);
    return step;
}

const struct stage mask_body_stage = {.run = mask_body};

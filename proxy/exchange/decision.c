/* The stages that decide on a request: first on its head, and then on a body that must be held. */
#include "proxy/exchange/internal.h"
#include "tokenizer/credential/credential.h"

static enum step stop_for_unsignable_length(struct exchange *exchange)
{
    return stop_because(exchange, REASON_BODY_TOO_LARGE,
                        "The body is longer than %d MiB, the most that is held",
                        SIGNING_BODY_MAX / (1024 * 1024));
}

/* After an approval this runs again, as if nothing of the body had been read. */
static enum step decide_on_head(struct exchange *exchange)
{
    const struct http_head *head = exchange->request.head;
    bool oversize = head->body == HTTP_BODY_SIZED && head->length > DECIDE_BODY_MAX;
    enum body_state body = oversize                 ? BODY_OVERSIZE
                           : http_has_content(head) ? BODY_UNREAD
                                                    : BODY_ABSENT;
    if (exchange_decide(exchange, body, SLICE("")) != STEP_NEXT)
        return STEP_FAILED;
    if (exchange->decision.signs_body && oversize && head->length > SIGNING_BODY_MAX)
        return stop_for_unsignable_length(exchange);
    if (exchange->upload.is_approved ||
        relay_start(&exchange->upload.relay, exchange->client_channel, head,
                    request_guard_options(exchange), &exchange->task))
        return STEP_NEXT;
    return stop_without_memory(exchange);
}

/* The values come first, so that they are also masked in the record of an exchange that ends. */
static enum step review_decision(struct exchange *exchange)
{
    enum step step = exchange_watch_values(exchange);
    return step == STEP_NEXT ? exchange_reauthorize(exchange) : step;
}

const struct stage decide_stage = {decide_on_head, .review = review_decision};

/* Holds all of the body if the decision asks for that, and decides again. */
static enum step decide_on_body(struct exchange *exchange)
{
    struct relay *relay = &exchange->upload.relay;
    bool for_slots = exchange->decision.needs_body;
    size_t limit = for_slots ? DECIDE_BODY_MAX : SIGNING_BODY_MAX;
    if (!for_slots && !exchange->decision.signs_body)
        return request_check_body(exchange, relay_prepare(relay));
    enum step step = request_hold_body(exchange, limit);
    if (step != STEP_NEXT)
        return step;

    struct slice body = buffer_view(&relay->cleared);
    bool fits = relay->ended && body.length <= limit;
    if (!fits && !for_slots)
        return stop_for_unsignable_length(exchange);
    step = fits ? exchange_decide(exchange, BODY_WHOLE, body)
                : exchange_decide(exchange, BODY_OVERSIZE, SLICE(""));
    /* The client chose when to finish, and its agent may have expired since the last review. */
    return step == STEP_NEXT ? exchange_reauthorize(exchange) : step;
}

static enum step hold_body(struct exchange *exchange)
{
    enum step step = decide_on_body(exchange);
    /* A body that proved too long for its slots may yet be wanted whole, for a signature. */
    if (step == STEP_NEXT && exchange->request.question.body == BODY_OVERSIZE)
        step = decide_on_body(exchange);
    return step;
}

const struct stage hold_body_stage = {.run = hold_body};

/* The start is held, so that the origin mostly gets nothing of a long body that is refused. */
static enum step watch_slots(struct exchange *exchange)
{
    struct relay *relay = &exchange->upload.relay;
    if (!exchange->upload.slots)
        return STEP_NEXT;
    enum step step = buffer_length(&relay->cleared) > GUARD_WHOLE_MAX || relay->ended
                         ? STEP_NEXT
                         : request_hold_body(exchange, GUARD_WHOLE_MAX);
    if (step != STEP_NEXT)
        return step;
    relay->slots = exchange->upload.slots;
    return slot_watch_feed(relay->slots, buffer_view(&relay->cleared))
               ? STEP_NEXT
               : stop_if_relay_failed(exchange, relay, RELAY_USES_SLOT);
}

const struct stage watch_slots_stage = {.run = watch_slots};

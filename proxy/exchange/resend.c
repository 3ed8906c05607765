/*
 * Sending a request again, when an origin has provably done nothing with it, or when a pooled
 * connection closed under a request that is safe to repeat.
 *
 * For that, a copy is kept of what has been sent of the body. These are the bytes that the guard
 * cleared, before any swap, so they hold no secret. The copy counts toward the agent's memory. When
 * it grows too long or memory is short it is lost, and the request goes on without a second try.
 */
#include "proxy/exchange/internal.h"

enum {
    RETRIES_MAX = 3,
    COPY_MAX = 8 * 1024 * 1024,
    /*
     * Of a body that is declared to be longer than that. An origin that refuses it at once has let
     * us send only its first window, and large uploads do not pay for a copy that must be lost.
     */
    OPENING_MAX = 2 * 1024 * 1024,
    PIECE_MAX = 256 * 1024,
    /* Copies are kept only while this part of the budget is not used up, by them or by others. */
    BUDGET_DIVISOR = 3,
};

struct body_copy {
    struct budget *budget;
    struct buffer bytes;
    size_t sent; /* how many of them the present try has sent */
    size_t charged;
    bool is_kept; /* `bytes` is all that was ever sent, and may grow */
};

struct resend {
    struct body_copy copy;
    bool may_be_stale; /* the connection had served others, and has said nothing since */
    unsigned retries;
};

static struct resend *state_of(const struct exchange *exchange)
{
    return stage_state(exchange, STAGE_RESEND_BODY);
}

static bool has_room(const struct budget *budget, size_t size)
{
    return atomic_load(&budget->used) + size <= budget->limit / BUDGET_DIVISOR;
}

static bool charge_up_to(struct body_copy *copy, size_t length)
{
    return has_room(copy->budget, length > copy->charged ? length - copy->charged : 0) &&
           budget_charge_up_to(copy->budget, &copy->charged, length);
}

static void release_copy(struct body_copy *copy)
{
    if (copy->charged)
        budget_return(copy->budget, copy->charged);
    buffer_release(&copy->bytes);
    *copy = (struct body_copy){0};
}

/* No further try will need it. It is freed as soon as the present one has sent it. */
static void give_up_copy(struct body_copy *copy)
{
    copy->is_kept = false;
    if (copy->sent == buffer_length(&copy->bytes))
        release_copy(copy);
}

static void add_to_copy(void *context, struct slice bytes)
{
    struct body_copy *copy = context;
    if (!copy->is_kept)
        return;
    bool is_charged = charge_up_to(copy, buffer_length(&copy->bytes) + bytes.length);
    if (is_charged)
        buffer_append(&copy->bytes, bytes);
    copy->sent = buffer_length(&copy->bytes);
    if (!is_charged || copy->bytes.failed)
        release_copy(copy);
}

static void start_copy(struct body_copy *copy, struct relay *relay, const struct http_head *head)
{
    copy->budget = relay->budget;
    relay->observer = (struct relay_observer){add_to_copy, copy};
    /*
     * A body that is all here is taken over with its charge. Its bytes stay where the decision saw
     * them, since a signature is made anew from them for each try.
     */
    if (relay->ended) {
        copy->bytes = relay->cleared;
        copy->charged = relay->charged;
        copy->is_kept = buffer_length(&copy->bytes) <= COPY_MAX;
        relay->cleared = BUFFER_UP_TO(copy->bytes.limit);
        relay->charged = 0;
        return;
    }
    uint64_t declared = head->body == HTTP_BODY_SIZED ? head->length : 0;
    size_t expected = declared > COPY_MAX ? OPENING_MAX : (size_t)declared;
    copy->bytes = BUFFER_UP_TO(declared > COPY_MAX ? OPENING_MAX : COPY_MAX);
    copy->is_kept = charge_up_to(copy, expected);
    if (copy->is_kept)
        buffer_expect(&copy->bytes, expected);
}

/* A pooled connection may be closing as we write, and we cannot know what was acted on. */
static bool may_repeat_unanswered(const struct exchange *exchange)
{
    return state_of(exchange)->may_be_stale && !exchange->upload.took_use &&
           http_method_is_idempotent(exchange->request.head->method);
}

void resend_plan(struct exchange *exchange, const struct pool_result *result)
{
    struct resend *state = state_of(exchange);
    struct upload *upload = &exchange->upload;
    state->may_be_stale = result->reused;
    if (state->retries)
        return;
    upload->goes_with_head =
        upload->relay.ended && buffer_length(&upload->relay.cleared) <= RELAY_PIECE_MAX;
    /* Only HTTP/2 has a way to say that a request was not processed. */
    if (!upload->goes_with_head && (result->is_http2 || may_repeat_unanswered(exchange)))
        start_copy(&state->copy, &upload->relay, exchange->request.head);
}

size_t resend_kept_length(const struct exchange *exchange)
{
    return buffer_length(&state_of(exchange)->copy.bytes);
}

bool resend_prepare(struct exchange *exchange, enum channel_fault fault)
{
    struct resend *state = state_of(exchange);
    struct upload *upload = &exchange->upload;
    bool stale = fault == FAULT_UNANSWERED && may_repeat_unanswered(exchange);
    bool refused = fault == FAULT_REFUSED || fault == FAULT_WANTS_HTTP1;
    /* A copy that was given up is still whole until the present try has sent it. */
    bool has_body = upload->goes_with_head || state->copy.is_kept || resend_kept_length(exchange);
    if ((!stale && !refused) || state->retries == RETRIES_MAX || !has_body)
        return false;
    access_log_end_try(exchange);
    channel_close(&exchange->origin_channel);
    exchange->download.head = NULL;
    state->copy.sent = 0;
    state->retries++;
    upload->needs_http1 |= fault == FAULT_WANTS_HTTP1;
    /* As the first stream of a connection of its own, it cannot be one too many again. */
    upload->needs_new_connection = stale || state->retries > 1;
    return true;
}

void resend_settle(struct exchange *exchange, const struct http_head *head)
{
    struct upload *upload = &exchange->upload;
    state_of(exchange)->may_be_stale = false;
    /* An HTTP/2 origin may ask for the body, and still refuse the stream. */
    if (http_is_interim(head) && head->version == HTTP_2)
        return;
    if (upload->goes_with_head)
        relay_drop_cleared(&upload->relay);
    upload->goes_with_head = false;
    give_up_copy(&state_of(exchange)->copy);
}

static enum step resend_body(struct exchange *exchange)
{
    struct body_copy *copy = &state_of(exchange)->copy;
    while (copy->sent < buffer_length(&copy->bytes)) {
        if (channel_is_gone(exchange->origin_channel))
            return STEP_NEXT;
        if (!channel_has_credit(exchange->origin_channel))
            return STEP_WAIT;
        struct slice piece =
            slice_take(slice_drop(buffer_view(&copy->bytes), copy->sent), PIECE_MAX);
        relay_send(&exchange->upload.relay, exchange->origin_channel, piece);
        copy->sent += piece.length;
    }
    if (!copy->is_kept)
        release_copy(copy);
    return STEP_NEXT;
}

/* The copy gives way if the agent needs the memory for anything else. */
static enum step review(struct exchange *exchange)
{
    struct body_copy *copy = &state_of(exchange)->copy;
    if (copy->charged && !has_room(copy->budget, 0))
        give_up_copy(copy);
    return STEP_NEXT;
}

static void release(struct exchange *exchange)
{
    release_copy(&state_of(exchange)->copy);
}

const struct stage resend_body_stage = {resend_body, .state_size = sizeof(struct resend),
                                        .review = review, .release = release};

static enum step settle(struct exchange *exchange)
{
    resend_settle(exchange, exchange->download.head);
    return STEP_NEXT;
}

const struct stage settle_stage = {.run = settle};

#include "proxy/exchange/body_copy.h"

enum {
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

static bool has_room(const struct budget *budget, size_t size)
{
    return atomic_load(&budget->used) + size <= budget->limit / BUDGET_DIVISOR;
}

static bool charge_up_to(struct body_copy *copy, size_t length)
{
    size_t growth = length > copy->charged ? length - copy->charged : 0;
    if (!has_room(copy->budget, growth) || !budget_take(copy->budget, growth))
        return false;
    copy->charged += growth;
    return true;
}

void body_copy_start(struct body_copy *copy, const struct http_head *head, struct budget *budget)
{
    uint64_t declared = head->body == HTTP_BODY_SIZED ? head->length : 0;
    size_t expected = declared > COPY_MAX ? OPENING_MAX : (size_t)declared;
    *copy = (struct body_copy){.budget = budget,
                               .bytes = BUFFER_UP_TO(declared > COPY_MAX ? OPENING_MAX : COPY_MAX)};
    copy->is_kept = charge_up_to(copy, expected);
    if (copy->is_kept)
        buffer_expect(&copy->bytes, expected);
}

void body_copy_start_whole(struct body_copy *copy, struct buffer *held, size_t *charged,
                           struct budget *budget)
{
    *copy = (struct body_copy){.budget = budget,
                               .bytes = *held,
                               .charged = *charged,
                               .is_kept = buffer_length(held) <= COPY_MAX};
    *held = BUFFER_UP_TO(held->limit);
    *charged = 0;
}

void body_copy_add(struct body_copy *copy, struct slice bytes)
{
    if (!copy->is_kept || !bytes.length)
        return;
    bool is_charged = charge_up_to(copy, buffer_length(&copy->bytes) + bytes.length);
    if (is_charged)
        buffer_append(&copy->bytes, bytes);
    copy->sent = buffer_length(&copy->bytes);
    if (!is_charged || copy->bytes.failed)
        body_copy_release(copy);
}

bool body_copy_rewind(struct body_copy *copy)
{
    /* One that was given up is still whole until the present try has sent it. */
    copy->sent = 0;
    return copy->is_kept || buffer_length(&copy->bytes);
}

bool body_copy_send(struct body_copy *copy, struct channel *sink)
{
    while (copy->sent < buffer_length(&copy->bytes)) {
        if (!channel_has_credit(sink))
            return false;
        struct slice piece =
            slice_take(slice_drop(buffer_view(&copy->bytes), copy->sent), PIECE_MAX);
        channel_send_data(sink, piece);
        copy->sent += piece.length;
    }
    if (!copy->is_kept)
        body_copy_release(copy);
    return true;
}

void body_copy_give_up(struct body_copy *copy)
{
    copy->is_kept = false;
    if (copy->sent == buffer_length(&copy->bytes))
        body_copy_release(copy);
}

void body_copy_review(struct body_copy *copy)
{
    if (copy->charged && !has_room(copy->budget, 0))
        body_copy_give_up(copy);
}

void body_copy_release(struct body_copy *copy)
{
    budget_return(copy->budget, copy->charged);
    buffer_release(&copy->bytes);
    *copy = (struct body_copy){0};
}

#include "proxy/exchange/body_copy.h"

#include <string.h>

enum {
    COPY_MAX = 8 * 1024 * 1024,
    /*
     * Of a body that is declared to be longer than that. An origin that refuses it at once has let
     * us send only its first window, and large uploads do not pay for a copy that must be lost.
     */
    OPENING_MAX = 2 * 1024 * 1024,
    /* In HTTP/1.1 the close of an idle connection shows within a round trip, or proves nothing. */
    HTTP1_MAX = 512 * 1024,
    PIECE_MAX = 256 * 1024,
};

static bool charge_up_to(struct body_copy *copy, size_t length)
{
    if (length <= copy->charged)
        return true;
    if (length > COPY_MAX || !account_take_spare(copy->account, length - copy->charged))
        return false;
    copy->charged = length;
    return true;
}

/* What is charged must be most of what is held, so only memory that fits well is taken. */
static void reserve(struct body_copy *copy, size_t size)
{
    size_t capacity = copy->recycled->capacity;
    if (size <= capacity && capacity / 2 < size) {
        size_t limit = copy->bytes.limit;
        copy->bytes = *copy->recycled;
        copy->bytes.limit = limit;
        *copy->recycled = BUFFER_UP_TO(0);
    }
    buffer_expect(&copy->bytes, size);
}

void body_copy_start(struct body_copy *copy, const struct http_head *head, bool is_http2)
{
    bool is_sized = head->body == HTTP_BODY_SIZED;
    size_t limit = is_sized && head->length > COPY_MAX ? OPENING_MAX : COPY_MAX;
    limit = is_http2 ? limit : HTTP1_MAX;
    size_t expected = 0;
    if (is_sized)
        expected = head->length < limit ? (size_t)head->length : limit;
    copy->bytes = BUFFER_UP_TO(limit);
    copy->is_kept = charge_up_to(copy, expected);
    if (copy->is_kept)
        reserve(copy, expected);
}

void body_copy_start_whole(struct body_copy *copy, struct buffer *held)
{
    copy->bytes = *held;
    *held = BUFFER_UP_TO(held->limit);
    copy->is_kept = charge_up_to(copy, buffer_length(&copy->bytes));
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
    if (copy->charged && !account_take_spare(copy->account, 0))
        body_copy_give_up(copy);
}

void body_copy_release(struct body_copy *copy)
{
    if (copy->charged)
        account_return_spare(copy->account, copy->charged);
    if (copy->bytes.capacity > HTTP1_MAX && copy->bytes.capacity <= COPY_MAX) {
        explicit_bzero(copy->bytes.memory, copy->bytes.touched);
        buffer_clear(&copy->bytes);
        copy->bytes.touched = 0;
        buffer_release(copy->recycled);
        *copy->recycled = copy->bytes;
    } else {
        buffer_release(&copy->bytes);
    }
    *copy = (struct body_copy){0};
}

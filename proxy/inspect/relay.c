#include "proxy/inspect/relay.h"

#include <string.h>

enum {
    SILENCE_RELEASE_MS = 1000,
    HELD_BACK_USUAL = 1024,
};

static void on_silence(struct task *task)
{
    struct relay *relay = CONTAINER_OF(task, struct relay, silence);
    relay->silent = true;
    task_wake(relay->owner);
}

static void set_up(struct relay *relay, struct channel *source, struct task *owner)
{
    *relay = (struct relay){
        .cleared = BUFFER_UP_TO(RELAY_PIECE_MAX + 2 * GUARD_OUTPUT_MAX),
        .source = source,
        .owner = owner,
    };
    task_init(&relay->silence, owner->loop, on_silence);
}

static bool start_guard(struct relay *relay, const struct guard_options *options)
{
    relay->budget = options->budget;
    relay->guard = guard_new(options);
    if (relay->framer)
        relay->framer->guard = relay->guard;
    return relay->guard != NULL;
}

bool relay_start(struct relay *relay, struct channel *source, const struct http_head *head,
                 struct guard_options options, struct task *owner)
{
    set_up(relay, source, owner);
    relay->ended = !http_has_content(head);
    relay->whole = head->body == HTTP_BODY_SIZED && head->length <= GUARD_WHOLE_MAX;
    if (relay->ended)
        return true;
    if (grpc_is_body_of(head)) {
        relay->framer = framer_grpc_new(head, &options);
        return relay->framer && start_guard(relay, &options);
    }

    SCOPED(buffer_release) struct buffer codings = BUFFER_UP_TO(HTTP_HEAD_MAX);
    http_join(head, SLICE("Content-Encoding"), &codings);
    options.codings = buffer_view(&codings);
    options.whole = relay->whole;
    if (codings.failed || !start_guard(relay, &options))
        return false;
    relay->form_is_open = options.mode == GUARD_MASK_INBOUND && guard_may_decode(relay->guard);
    return true;
}

bool relay_start_framed(struct relay *relay, struct channel *source, struct framer *framer,
                        const struct guard_options *options, struct task *owner)
{
    set_up(relay, source, owner);
    relay->framer = framer;
    return framer && (!options || start_guard(relay, options));
}

void relay_drop_cleared(struct relay *relay)
{
    buffer_release(&relay->cleared);
    if (relay->charged)
        budget_return(relay->budget, relay->charged);
    relay->charged = 0;
}

void relay_release(struct relay *relay)
{
    if (relay->owner)
        task_cancel(&relay->silence);
    framer_free(&relay->framer);
    guard_free(&relay->guard);
    relay_drop_cleared(relay);
}

static bool has_part(const struct relay *relay)
{
    return relay->part.body_length > 0;
}

/*
 * Leaves, of what the guard has appended from `from` on, only what lies in the part. Its last byte
 * waits for the body's end, so that the client sees a failure that comes after it.
 */
static void keep_part(struct relay *relay, size_t from, bool is_end)
{
    struct slice fresh = slice_drop(buffer_view(&relay->cleared), from);
    uint64_t offset = relay->part_offset;
    uint64_t last = relay->part.end - 1;
    relay->part_offset += fresh.length;
    if (offset <= last && last < relay->part_offset)
        relay->part_last = fresh.data[last - offset];

    uint64_t start = offset > relay->part.start ? offset : relay->part.start;
    uint64_t end = relay->part_offset < last ? relay->part_offset : last;
    size_t kept = start < end ? (size_t)(end - start) : 0;
    if (kept && start > offset)
        memmove(buffer_bytes(&relay->cleared) + from, fresh.data + (start - offset), kept);
    buffer_truncate(&relay->cleared, from + kept);
    if (is_end && last < relay->part_offset)
        buffer_append_byte(&relay->cleared, relay->part_last);
}

/*
 * By the start of its range, a client chooses where reads and pauses cut the body. So the guard is
 * told that more follows, and releases no first half of a block.
 */
static enum guard_status judge_part(struct relay *relay, struct slice *rest)
{
    uint64_t due = relay->part.body_length - relay->bytes_read;
    if (rest->length > due || (relay->edge == GUARD_END && due)) {
        relay->problem = "its length is not that of its Content-Range";
        return GUARD_UNSCANNABLE;
    }
    size_t before = buffer_length(&relay->cleared);
    enum guard_edge edge = relay->edge == GUARD_END ? GUARD_END : GUARD_MORE;
    enum guard_status status = guard_step(relay->guard, rest, edge, &relay->cleared);
    keep_part(relay, before, status == GUARD_DONE);
    relay->trailers = NULL;
    return status;
}

static enum relay_status judge(struct relay *relay, struct slice data)
{
    struct slice rest = data;
    if (data.length && !buffer_length(&relay->cleared))
        buffer_expect(&relay->cleared, slice_take(data, RELAY_PIECE_MAX).length + HELD_BACK_USUAL);
    size_t before = buffer_length(&relay->cleared);
    enum guard_status status;
    if (relay->framer)
        status = framer_step(relay->framer, &rest, relay->edge, &relay->cleared);
    else if (has_part(relay))
        status = judge_part(relay, &rest);
    else
        status = guard_step(relay->guard, &rest, relay->edge, &relay->cleared);
    channel_take_data(relay->source, data.length - rest.length);
    relay->bytes_read += data.length - rest.length;
    if (relay->cleared.failed)
        return RELAY_OVERLOADED;
    if (relay->slots && status != GUARD_LEAK &&
        !slot_watch_feed(relay->slots, slice_drop(buffer_view(&relay->cleared), before)))
        return RELAY_USES_SLOT;

    switch (status) {
    case GUARD_HUNGRY:
        relay->edge = GUARD_FLOWING;
        return RELAY_DONE;
    case GUARD_BUSY:
        task_wake_after(relay->owner, 0);
        return RELAY_WAITING;
    case GUARD_DONE:
        relay->ended = true;
        return RELAY_DONE;
    case GUARD_LEAK:
        return RELAY_LEAK;
    case GUARD_UNSCANNABLE:
        return RELAY_UNSCANNABLE;
    case GUARD_OVERLOADED:
        break;
    }
    return RELAY_OVERLOADED;
}

/* The source has nothing. The guard may still have work, or bytes that silence releases. */
static enum relay_status idle(struct relay *relay)
{
    if (relay->silent || (relay->event_end && relay->event_end == relay->bytes_read)) {
        relay->silent = false;
        relay->event_end = 0;
        relay->form_is_open = false;
        relay->edge = GUARD_SILENCE;
        return judge(relay, SLICE(""));
    }
    enum relay_status status = judge(relay, SLICE(""));
    if (status != RELAY_DONE)
        return status;
    bool withholding = relay->guard && !relay->whole && !has_part(relay) &&
                       (relay->form_is_open || guard_holds_back(relay->guard));
    if (withholding && !task_is_delayed(&relay->silence))
        task_wake_after(&relay->silence, SILENCE_RELEASE_MS);
    return RELAY_WAITING;
}

/* One step of the guard. RELAY_DONE means only that another may follow at once. */
static enum relay_status step(struct relay *relay)
{
    if (relay->edge != GUARD_FLOWING)
        return judge(relay, SLICE(""));

    struct channel_event event = channel_peek(relay->source);
    if (event.kind == CHANNEL_NOTHING)
        return idle(relay);
    task_cancel(&relay->silence);
    relay->silent = false;
    if (event.kind == CHANNEL_DATA)
        return judge(relay, event.data);
    if (event.kind != CHANNEL_END && !(relay->framer && relay->framer->has_closed))
        return RELAY_SOURCE_FAILED;
    relay->trailers = event.head;
    relay->edge = GUARD_END;
    return judge(relay, SLICE(""));
}

static enum relay_status step_and_keep(struct relay *relay)
{
    enum relay_status status = step(relay);
    size_t held = buffer_length(&relay->cleared);
    return budget_charge_up_to(relay->budget, &relay->charged, held) ? status : RELAY_OVERLOADED;
}

static enum relay_status hold_up_to(struct relay *relay, size_t limit)
{
    enum relay_status status = RELAY_DONE;
    while (status == RELAY_DONE && !relay->ended && buffer_length(&relay->cleared) <= limit)
        status = step_and_keep(relay);
    return status;
}

enum relay_status relay_hold(struct relay *relay, size_t limit)
{
    relay->cleared.limit = limit + 2 * (size_t)GUARD_OUTPUT_MAX;
    return hold_up_to(relay, limit);
}

enum relay_status relay_prepare(struct relay *relay)
{
    /* Any output of a whole body means that all of it passed, however large it is decoded. */
    if (relay->whole)
        return hold_up_to(relay, GUARD_WHOLE_MAX);

    enum relay_status status = RELAY_DONE;
    while (status == RELAY_DONE && relay->form_is_open && !relay->ended &&
           !buffer_length(&relay->cleared))
        status = step_and_keep(relay);
    return status == RELAY_WAITING && buffer_length(&relay->cleared) ? RELAY_DONE : status;
}

void relay_describe(struct relay *relay, struct http_head *head)
{
    relay->form_is_open = false;
    if (has_part(relay))
        head->length = relay->part.end - relay->part.start;
    /* A framer may change the length, by decoding a message. */
    if (!relay->framer && (!relay->guard || !guard_commit(relay->guard)))
        return;
    http_remove(head, SLICE("Content-Encoding"));
    /* These vouch for the coded bytes. */
    http_remove(head, SLICE("Content-MD5"));
    http_remove(head, SLICE("Content-Digest"));
    head->body = relay->ended && relay->whole ? HTTP_BODY_SIZED : HTTP_BODY_STREAMED;
    head->length = buffer_length(&relay->cleared);
}

void relay_send(struct relay *relay, struct channel *sink, struct slice data)
{
    channel_send_data(sink, data);
    relay->bytes_sent += data.length;
}

static void send_piece(struct relay *relay, struct channel *sink, size_t size)
{
    struct slice piece = slice_take(buffer_view(&relay->cleared), size);
    if (relay->observer.sent && piece.length)
        relay->observer.sent(relay->observer.context, piece);
    relay_send(relay, sink, piece);
    buffer_drain(&relay->cleared, size);
}

void relay_send_cleared(struct relay *relay, struct channel *sink)
{
    send_piece(relay, sink, SIZE_MAX);
}

enum relay_status relay_pump(struct relay *relay, struct channel *sink)
{
    while (buffer_length(&relay->cleared) > RELAY_PIECE_MAX && relay->ended) {
        if (relay->is_paused || !channel_has_credit(sink))
            return RELAY_WAITING;
        send_piece(relay, sink, RELAY_PIECE_MAX);
    }
    enum relay_status status = RELAY_DONE;
    while (status == RELAY_DONE || status == RELAY_WAITING) {
        if (relay->is_paused && buffer_length(&relay->cleared))
            return RELAY_WAITING;
        relay_send_cleared(relay, sink);
        if (relay->ended || status == RELAY_WAITING || !channel_has_credit(sink)) {
            relay_drop_cleared(relay);
            return relay->ended ? RELAY_DONE : RELAY_WAITING;
        }
        status = step(relay);
    }
    return status;
}

const char *relay_problem(const struct relay *relay)
{
    if (relay->problem)
        return relay->problem;
    return relay->framer && relay->framer->problem ? relay->framer->problem
                                                   : guard_problem(relay->guard);
}

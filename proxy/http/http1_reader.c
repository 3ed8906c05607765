#include "proxy/http/http1_reader.h"

#include <stdlib.h>
#include <string.h>

#include "proxy/http/http1_block.h"
#include "proxy/http/http1_body.h"
#include "proxy/http/http1_inflater.h"
#include "tokenizer/base/ascii.h"

enum {
    STRAY_BYTES_MAX = 8,
    STRAY_ORIGIN_BYTES_MAX = 64,
};

enum state {
    READING_HEAD,
    READING_BODY,
    READING_TRAILERS,
    READING_RAW,
    ENDED
};

struct http1_reader {
    enum http1_expecting expecting;
    struct buffer *input;
    enum state state;
    struct channel_event event; /* not yet taken */

    struct http1_block block;
    struct http1_body body;
    size_t stray; /* bytes before the head */
    struct http_head *head, *trailers;
    bool begun, keeps_alive, ends_at_close;
    bool is_sloppy; /* in a head, an interim one included */
    size_t parsed;  /* input that is to be drained once its data is taken */

    struct http1_inflater *inflater;
    struct slice inflated; /* not yet taken */
};

struct http1_reader *http1_reader_new(enum http1_expecting expecting, struct buffer *input)
{
    struct http1_reader *reader = malloc(sizeof *reader);
    enum http_peer peer = expecting == HTTP1_EXPECT_REQUEST ? HTTP_CLIENT : HTTP_ORIGIN;
    if (reader)
        *reader = (struct http1_reader){.expecting = expecting, .input = input, .block.peer = peer};
    return reader;
}

void http1_reader_free(struct http1_reader **reader)
{
    if (!*reader)
        return;
    http_head_free(&(*reader)->head);
    http_head_free(&(*reader)->trailers);
    http1_inflater_free(&(*reader)->inflater);
    free(*reader);
    *reader = NULL;
}

void http1_reader_fail(struct http1_reader *reader, enum channel_fault fault, const char *problem)
{
    reader->event =
        (struct channel_event){.kind = CHANNEL_FAILED, .fault = fault, .problem = problem};
    reader->keeps_alive = false;
}

/* Moves a whole block of fields from the input to a new head. True if that has been done. */
static bool read_block(struct http1_reader *reader, enum http1_block_kind kind,
                       struct http_head **head)
{
    struct http1_block *block = &reader->block;
    block->kind = kind;
    struct channel_event found = http1_block_read(block, buffer_view(reader->input));
    if (found.kind == CHANNEL_FAILED)
        http1_reader_fail(reader, found.fault, found.problem);
    if (found.kind != CHANNEL_HEAD)
        return false;
    *head = found.head;
    reader->is_sloppy |= block->is_sloppy;
    buffer_drain(reader->input, block->length);
    *block = (struct http1_block){.peer = block->peer};
    return true;
}

/*
 * Some clients end a body with a blank line of its own (RFC 9112 section 2.2). Origins do too, or
 * leave a NUL there, or begin with a byte order mark.
 */
static size_t count_stray_bytes(const struct http1_reader *reader)
{
    struct slice input = buffer_view(reader->input);
    if (reader->block.peer == HTTP_ORIGIN)
        return input.length && !ascii_is_letter(input.data[0]) &&
               reader->stray < STRAY_ORIGIN_BYTES_MAX;
    bool is_blank = slice_starts_with(input, SLICE("\r\n"));
    return is_blank && reader->stray < STRAY_BYTES_MAX ? strlen("\r\n") : 0;
}

static void read_head(struct http1_reader *reader)
{
    for (size_t count; (count = count_stray_bytes(reader)); reader->stray += count) {
        buffer_drain(reader->input, count);
        reader->block.searched = 0;
        reader->is_sloppy |= reader->block.peer == HTTP_ORIGIN;
    }
    if (!buffer_length(reader->input))
        return;

    reader->begun = true;
    if (!read_block(reader, HTTP1_HEAD, &reader->head))
        return;
    struct http_head *head = reader->head;
    const char *problem = http1_body_start(&reader->body, reader->block.peer, head,
                                           reader->expecting == HTTP1_EXPECT_RESPONSE_TO_HEAD);
    if (problem) {
        http1_reader_fail(reader, FAULT_MALFORMED, problem);
        return;
    }
    reader->is_sloppy |= reader->body.is_sloppy;
    reader->ends_at_close = reader->body.ends_at_close;
    reader->keeps_alive =
        !reader->ends_at_close && !http_lists(head, SLICE("Connection"), SLICE("close")) &&
        !http_lists(head, SLICE("Proxy-Connection"), SLICE("close")) &&
        (head->version == HTTP_1_1 || http_lists(head, SLICE("Connection"), SLICE("keep-alive")) ||
         http_lists(head, SLICE("Proxy-Connection"), SLICE("keep-alive")));
    reader->state = reader->body.state == HTTP1_BODY_OVER ? ENDED : READING_BODY;
    reader->event = (struct channel_event){.kind = CHANNEL_HEAD, .head = head};
    if (reader->body.is_compressed && !(reader->inflater = http1_inflater_new()))
        http1_reader_fail(reader, FAULT_OVERLOADED, "out of memory");
}

static void read_body(struct http1_reader *reader)
{
    struct slice rest = buffer_view(reader->input);
    struct slice data = {0};
    const char *problem = http1_body_read(&reader->body, &rest, &data);
    reader->parsed = buffer_length(reader->input) - rest.length;
    if (problem)
        http1_reader_fail(reader, FAULT_MALFORMED, problem);
    else if (data.length)
        reader->event = (struct channel_event){.kind = CHANNEL_DATA, .data = data};
    else
        buffer_drain(reader->input, reader->parsed);

    if (reader->body.state == HTTP1_BODY_TRAILERS)
        reader->state = READING_TRAILERS;
    else if (reader->body.state == HTTP1_BODY_OVER)
        reader->state = ENDED;
}

static struct channel_event peek_framed(struct http1_reader *reader)
{
    const struct channel_event *event = &reader->event;
    if (event->kind == CHANNEL_NOTHING && reader->state == READING_HEAD)
        read_head(reader);
    if (event->kind == CHANNEL_NOTHING && reader->state == READING_BODY)
        read_body(reader);
    if (event->kind == CHANNEL_NOTHING && reader->state == READING_TRAILERS &&
        read_block(reader, HTTP1_TRAILERS, &reader->trailers))
        reader->state = ENDED;
    if (event->kind == CHANNEL_NOTHING && reader->state == READING_RAW &&
        buffer_length(reader->input)) {
        reader->event =
            (struct channel_event){.kind = CHANNEL_DATA, .data = buffer_view(reader->input)};
        reader->parsed = event->data.length;
    }
    if (event->kind == CHANNEL_NOTHING && reader->state == ENDED)
        reader->event = (struct channel_event){.kind = CHANNEL_END, .head = reader->trailers};
    return *event;
}

static void take_framed(struct http1_reader *reader, size_t size)
{
    struct channel_event *event = &reader->event;
    if (event->kind == CHANNEL_DATA) {
        event->data = slice_drop(event->data, size);
        if (event->data.length)
            return;
        buffer_drain(reader->input, reader->parsed);
    } else if (event->kind != CHANNEL_HEAD) {
        return;
    } else if (http_is_interim(reader->head)) {
        http_head_free(&reader->head);
        reader->state = READING_HEAD;
        reader->keeps_alive = false;
    }
    *event = (struct channel_event){.kind = CHANNEL_NOTHING};
}

struct channel_event http1_reader_peek(struct http1_reader *reader)
{
    while (!reader->inflated.length) {
        struct channel_event event = peek_framed(reader);
        if (!reader->inflater || event.kind == CHANNEL_HEAD || event.kind == CHANNEL_FAILED)
            return event;
        /* Even with no more input, the inflater may have more output. */
        struct slice rest = event.data;
        if (!http1_inflater_step(reader->inflater, &rest, &reader->inflated))
            http1_reader_fail(reader, FAULT_MALFORMED, "its transfer coding is damaged");
        else if (event.kind == CHANNEL_DATA)
            take_framed(reader, event.data.length - rest.length);
        else if (reader->inflated.length)
            break;
        else if (event.kind == CHANNEL_END && !http1_inflater_is_done(reader->inflater))
            http1_reader_fail(reader, FAULT_GONE, "its transfer coding is cut short");
        else
            return event;
    }
    return (struct channel_event){.kind = CHANNEL_DATA, .data = reader->inflated};
}

void http1_reader_take(struct http1_reader *reader, size_t size)
{
    if (reader->inflated.length)
        reader->inflated = slice_drop(reader->inflated, size);
    else
        take_framed(reader, size);
}

void http1_reader_upgrade(struct http1_reader *reader)
{
    reader->state = READING_RAW;
    reader->event = (struct channel_event){.kind = CHANNEL_NOTHING};
    reader->begun = reader->ends_at_close = true;
    reader->keeps_alive = false;
}

void http1_reader_input_ended(struct http1_reader *reader, enum io how, const char *problem)
{
    if (reader->ends_at_close && how == IO_CLOSED)
        reader->state = ENDED;
    else
        http1_reader_fail(reader, reader->begun ? FAULT_GONE : FAULT_UNANSWERED, problem);
}

bool http1_reader_is_amid_fields(const struct http1_reader *reader)
{
    return reader->event.kind == CHANNEL_NOTHING && reader->block.searched > 0;
}

bool http1_reader_keeps_alive(const struct http1_reader *reader)
{
    /* If we read a sloppy response otherwise than it was meant, its rest must answer nobody. */
    return reader->keeps_alive && !reader->is_sloppy && !reader->body.is_sloppy;
}

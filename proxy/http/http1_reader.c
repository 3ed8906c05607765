#include "proxy/http/http1_reader.h"

#include <stdlib.h>
#include <string.h>

#include "proxy/http/http1_block.h"
#include "proxy/http/http1_body.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/unpack/chain.h"

enum {
    STRAY_BYTES_MAX = 8,
    STRAY_ORIGIN_BYTES_MAX = 64,
    /* Fields lie in the input, in their head, and in the output to the agent. */
    COPIES_OF_FIELDS = 3,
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

    struct budget *budget;
    size_t charged; /* for long fields */

    /* A transfer coding belongs to one connection, so the agent is owed the decoded bytes. */
    struct chain *chain;
    char *scratch;
    struct slice decoded; /* not yet taken */
};

struct http1_reader *http1_reader_new(enum http1_expecting expecting, struct buffer *input)
{
    struct http1_reader *reader = malloc(sizeof *reader);
    enum http_peer peer = expecting == HTTP1_EXPECT_REQUEST ? HTTP_CLIENT : HTTP_ORIGIN;
    if (reader)
        *reader = (struct http1_reader){.expecting = expecting, .input = input, .block.peer = peer};
    return reader;
}

void http1_reader_set_budget(struct http1_reader *reader, struct budget *budget)
{
    chain_free(&reader->chain);
    unpack_free(reader->budget, reader->scratch);
    budget_return(reader->budget, reader->charged);
    reader->body.decoder = NULL;
    reader->scratch = NULL;
    reader->decoded.length = reader->charged = 0;
    reader->budget = budget;
}

void http1_reader_free(struct http1_reader **reader)
{
    if (!*reader)
        return;
    http_head_free(&(*reader)->head);
    http_head_free(&(*reader)->trailers);
    http1_reader_set_budget(*reader, NULL);
    free(*reader);
    *reader = NULL;
}

void http1_reader_fail(struct http1_reader *reader, enum channel_fault fault, const char *problem)
{
    reader->event =
        (struct channel_event){.kind = CHANNEL_FAILED, .fault = fault, .problem = problem};
    reader->keeps_alive = false;
}

/* The limit on an agent's connections allows for fields as long as a request's, and no more. */
static bool charge_block(struct http1_reader *reader)
{
    size_t size = reader->block.searched + reader->block.field_count * sizeof(struct field);
    size_t due = size > HTTP_HEAD_MAX ? COPIES_OF_FIELDS * size : 0;
    return budget_charge_up_to(reader->budget, &reader->charged, due);
}

/* Moves a whole block of fields from the input to a new head. True if that has been done. */
static bool read_block(struct http1_reader *reader, enum http1_block_kind kind,
                       struct http_head **head)
{
    struct http1_block *block = &reader->block;
    block->kind = kind;
    struct channel_event found = http1_block_read(block, buffer_view(reader->input));
    if (!charge_block(reader)) {
        http_head_free(&found.head);
        http1_reader_fail(reader, FAULT_OVERLOADED, "out of memory");
        return false;
    }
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

static void decode(struct http1_reader *reader, struct slice data)
{
    if (!reader->chain) {
        const struct coding_list codings = {.count = 1, .decoders = {reader->body.decoder}};
        reader->scratch = unpack_allocate(reader->budget, CHAIN_PIECE_MAX);
        reader->chain = reader->scratch ? chain_new(&codings, reader->budget) : NULL;
    }
    struct slice rest = data;
    struct chain_piece piece = {0};
    enum unpack_status status = reader->chain
                                    ? chain_turn(reader->chain, &rest, reader->scratch, &piece)
                                    : UNPACK_NO_MEMORY;
    if (status != UNPACK_OK) {
        http1_reader_fail(reader, status == UNPACK_NO_MEMORY ? FAULT_OVERLOADED : FAULT_MALFORMED,
                          unpack_problem(status));
        return;
    }
    reader->decoded = piece.bytes;
    take_framed(reader, data.length - rest.length);
}

struct channel_event http1_reader_peek(struct http1_reader *reader)
{
    while (!reader->decoded.length) {
        struct channel_event event = peek_framed(reader);
        if (!reader->body.decoder || event.kind == CHANNEL_HEAD || event.kind == CHANNEL_FAILED)
            return event;
        if (event.kind == CHANNEL_DATA || (reader->chain && !chain_is_idle(reader->chain)))
            decode(reader, event.data);
        else if (event.kind == CHANNEL_END && reader->chain && !chain_is_complete(reader->chain))
            http1_reader_fail(reader, FAULT_GONE, "its transfer coding is cut short");
        else
            return event;
    }
    return (struct channel_event){.kind = CHANNEL_DATA, .data = reader->decoded};
}

void http1_reader_take(struct http1_reader *reader, size_t size)
{
    if (reader->decoded.length)
        reader->decoded = slice_drop(reader->decoded, size);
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

/*
 * Some scripts close in place of the blank line. That passes only after a whole line, and where no
 * body can be missing: the head says that there is none, or is a redirect that announces none.
 */
static bool end_head_at_close(struct http1_reader *reader)
{
    const struct http1_block *block = &reader->block;
    if (block->peer != HTTP_ORIGIN || reader->state != READING_HEAD || !block->length ||
        block->length != block->searched)
        return false;
    buffer_append_byte(reader->input, '\n');
    read_head(reader);
    const struct http_head *head = reader->head;
    return reader->event.kind == CHANNEL_HEAD && !http_is_interim(head) &&
           (reader->state == ENDED || (reader->ends_at_close && head->status / 100 == 3 &&
                                       http_find(head, SLICE("Location"))));
}

void http1_reader_input_ended(struct http1_reader *reader, enum io how, const char *problem)
{
    if (how == IO_CLOSED && (reader->ends_at_close || end_head_at_close(reader)))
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

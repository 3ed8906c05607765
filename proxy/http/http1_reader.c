#include "proxy/http/http1_reader.h"

#include <llhttp.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/http/http1_block.h"

enum {
    /* Of a chunk's size line, with extensions, which we never forward. */
    CHUNK_FRAMING_MAX = 4096,
    BLANK_LINES_MAX = 4,
};

enum state {
    READING_HEAD,
    READING_BODY,
    READING_TRAILERS,
    READING_RAW,
    ENDED
};

struct http1_reader {
    llhttp_t parser;
    enum http1_expecting expecting;
    struct buffer *input;
    enum state state;
    struct channel_event event; /* not yet taken */

    struct http1_block block;
    unsigned blank_lines;
    struct http_head *head, *trailers;
    struct http_head *filling;
    bool begun, keeps_alive, ends_at_close;

    size_t parsed;  /* input that llhttp has seen, to be drained once its data is taken */
    size_t framing; /* bytes since the last data */
};

static struct http1_reader *reader_of(llhttp_t *parser)
{
    return CONTAINER_OF(parser, struct http1_reader, parser);
}

/* llhttp gets each block of fields whole, so no span of one comes in pieces. */
static int on_target(llhttp_t *parser, const char *text, size_t length)
{
    reader_of(parser)->filling->target = (struct slice){text, length};
    return HPE_OK;
}

static int on_phrase(llhttp_t *parser, const char *text, size_t length)
{
    reader_of(parser)->filling->phrase = (struct slice){text, length};
    return HPE_OK;
}

static int on_name(llhttp_t *parser, const char *text, size_t length)
{
    bool added = http_add(reader_of(parser)->filling, (struct slice){text, length}, SLICE(""));
    return added ? HPE_OK : HPE_USER;
}

static int on_value(llhttp_t *parser, const char *text, size_t length)
{
    struct http_head *head = reader_of(parser)->filling;
    head->fields[head->field_count - 1].value = slice_trim((struct slice){text, length});
    return HPE_OK;
}

static int on_head_end(llhttp_t *parser)
{
    struct http1_reader *reader = reader_of(parser);
    struct http_head *head = reader->head;
    head->version = parser->http_minor ? HTTP_1_1 : HTTP_1_0;
    head->status = parser->status_code;
    head->length = parser->content_length;

    bool request = reader->expecting == HTTP1_EXPECT_REQUEST;
    bool bodiless =
        reader->expecting == HTTP1_EXPECT_RESPONSE_TO_HEAD || http_status_is_bodiless(head->status);
    bool framed = parser->flags & (F_CONTENT_LENGTH | F_CHUNKED);
    if (bodiless || (request && !framed))
        head->body = HTTP_BODY_NONE;
    else
        head->body = parser->flags & F_CONTENT_LENGTH ? HTTP_BODY_SIZED : HTTP_BODY_STREAMED;

    reader->ends_at_close = head->body == HTTP_BODY_STREAMED && !framed;
    reader->keeps_alive = !reader->ends_at_close && !(parser->flags & F_CONNECTION_CLOSE) &&
                          (head->version == HTTP_1_1 || parser->flags & F_CONNECTION_KEEP_ALIVE);
    return bodiless;
}

/* Closes the gaps between chunks in place, so that one read makes one event. */
static int on_data(llhttp_t *parser, const char *bytes, size_t length)
{
    struct slice *data = &reader_of(parser)->event.data;
    if (data->length)
        memmove((char *)data->data + data->length, bytes, length);
    else
        data->data = bytes;
    data->length += length;
    return HPE_OK;
}

static int on_chunk_start(llhttp_t *parser)
{
    if (parser->content_length)
        return HPE_OK;
    reader_of(parser)->state = READING_TRAILERS;
    return HPE_PAUSED;
}

static int on_message_end(llhttp_t *parser)
{
    reader_of(parser)->state = ENDED;
    return HPE_PAUSED;
}

static const llhttp_settings_t settings = {
    .on_url = on_target,
    .on_status = on_phrase,
    .on_header_field = on_name,
    .on_header_value = on_value,
    .on_headers_complete = on_head_end,
    .on_body = on_data,
    .on_chunk_header = on_chunk_start,
    .on_message_complete = on_message_end,
};

struct http1_reader *http1_reader_new(enum http1_expecting expecting, struct buffer *input)
{
    struct http1_reader *reader = malloc(sizeof *reader);
    if (reader)
        *reader = (struct http1_reader){.expecting = expecting, .input = input};
    return reader;
}

void http1_reader_free(struct http1_reader **reader)
{
    if (!*reader)
        return;
    http_head_free(&(*reader)->head);
    http_head_free(&(*reader)->trailers);
    free(*reader);
    *reader = NULL;
}

void http1_reader_fail(struct http1_reader *reader, enum channel_fault fault, const char *problem)
{
    reader->event =
        (struct channel_event){.kind = CHANNEL_FAILED, .fault = fault, .problem = problem};
    reader->keeps_alive = false;
}

/* Returns how much of `bytes` llhttp used. */
static size_t parse(struct http1_reader *reader, struct slice bytes)
{
    llhttp_errno_t code = llhttp_execute(&reader->parser, bytes.data, bytes.length);
    if (code == HPE_OK)
        return bytes.length;
    if (code != HPE_PAUSED) {
        http1_reader_fail(reader, FAULT_MALFORMED, llhttp_get_error_reason(&reader->parser));
        return 0;
    }
    size_t used = (size_t)(llhttp_get_error_pos(&reader->parser) - bytes.data);
    llhttp_resume(&reader->parser);
    return used;
}

/* Moves a whole block of fields from the input to a new head. True if that has been done. */
static bool read_block(struct http1_reader *reader, enum http1_block_kind kind,
                       struct http_head **head)
{
    struct slice input = buffer_view(reader->input);
    struct channel_event found = http1_block_measure(&reader->block, kind, input);
    if (found.kind == CHANNEL_FAILED)
        http1_reader_fail(reader, found.fault, found.problem);
    if (found.kind != CHANNEL_HEAD)
        return false;

    *head = http_head_new(slice_take(input, reader->block.length), reader->block.field_count);
    if (!*head) {
        http1_reader_fail(reader, FAULT_GONE, "out of memory");
        return false;
    }
    buffer_drain(reader->input, reader->block.length);
    reader->block = (struct http1_block){0};
    reader->filling = *head;
    parse(reader, (*head)->text);
    return reader->event.kind != CHANNEL_FAILED;
}

/* What llhttp lets through, though servers disagree on where such a message ends (RFC 9112 6.3). */
static const char *check_framing(const struct http_head *head)
{
    size_t codings = http_count(head, SLICE("Transfer-Encoding"));
    bool sized = http_find(head, SLICE("Content-Length"));
    if (slice_equal(head->method, SLICE("CONNECT")) && (codings || head->length))
        return "CONNECT has a body";
    if (!codings)
        return NULL;
    if (sized || head->version == HTTP_1_0)
        return "Transfer-Encoding comes with Content-Length or in HTTP/1.0";
    if (codings > 1 ||
        !slice_equal_nocase(http_value(head, SLICE("Transfer-Encoding")), SLICE("chunked")))
        return "the transfer coding is not plain chunked";
    return NULL;
}

static void read_head(struct http1_reader *reader)
{
    bool request = reader->expecting == HTTP1_EXPECT_REQUEST;
    /* RFC 9112 section 2.2: some clients end a body with a blank line of its own. */
    for (; request && reader->blank_lines < BLANK_LINES_MAX &&
           slice_starts_with(buffer_view(reader->input), SLICE("\r\n"));
         reader->blank_lines++) {
        buffer_drain(reader->input, strlen("\r\n"));
        reader->block = (struct http1_block){0};
    }
    if (!buffer_length(reader->input))
        return;

    reader->begun = true;
    llhttp_init(&reader->parser, request ? HTTP_REQUEST : HTTP_RESPONSE, &settings);
    if (!read_block(reader, request ? HTTP1_REQUEST : HTTP1_RESPONSE, &reader->head))
        return;
    struct http_head *head = reader->head;
    if (request)
        head->method = slice_take(head->text, slice_find_byte(head->text, ' '));

    const char *problem = check_framing(head);
    if (problem) {
        http1_reader_fail(reader, FAULT_MALFORMED, problem);
        return;
    }
    reader->state = http_has_content(head) ? READING_BODY : ENDED;
    reader->event = (struct channel_event){.kind = CHANNEL_HEAD, .head = head};
}

static void read_body(struct http1_reader *reader)
{
    if (!buffer_length(reader->input))
        return;
    reader->parsed = parse(reader, buffer_view(reader->input));
    if (reader->event.data.length) {
        reader->event.kind = CHANNEL_DATA;
        reader->framing = 0;
        return;
    }
    buffer_drain(reader->input, reader->parsed);
    reader->framing += reader->parsed;
    if (reader->framing > CHUNK_FRAMING_MAX)
        http1_reader_fail(reader, FAULT_MALFORMED, "a chunk's size line is too long");
}

struct channel_event http1_reader_peek(struct http1_reader *reader)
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

void http1_reader_take(struct http1_reader *reader, size_t size)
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

void http1_reader_upgrade(struct http1_reader *reader)
{
    reader->state = READING_RAW;
    reader->event = (struct channel_event){.kind = CHANNEL_NOTHING};
    reader->begun = reader->ends_at_close = true;
    reader->keeps_alive = false;
}

void http1_reader_input_ended(struct http1_reader *reader, enum io how, const char *problem)
{
    /* RFC 9112 section 9.8: under TLS, only close_notify shows that such a body is whole. */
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
    return reader->keeps_alive;
}

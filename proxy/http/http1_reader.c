#include "proxy/http/http1_reader.h"

#include <stdlib.h>
#include <string.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/base/http_message.h"
#include "tokenizer/unpack/chain.h"
#include "tokenizer/unpack/coding.h"

enum {
    /* Of a chunk's size line, with extensions, which we never forward. */
    CHUNK_LINE_MAX = 4096,

    STRAY_BYTES_MAX = 8,
    STRAY_ORIGIN_BYTES_MAX = 64,
    /* Fields lie in the input, in their head, and in the output to the agent. */
    COPIES_OF_FIELDS = 3,
};

enum http1_reader_state {
    READING_HEAD,
    READING_DATA,
    READING_CHUNK_SIZE,
    READING_CHUNK_END,
    READING_TRAILERS,
    ENDED
};

/* How far a head or trailers have been read. It starts at the front of the input. */
struct http1_block {
    size_t searched; /* for the end of the current line */
    size_t length;   /* of the whole lines so far */
    size_t field_count;
};

struct http1_reader {
    enum http_peer peer;
    bool answers_head;
    struct buffer *input;
    enum http1_reader_state state;
    struct channel_event event; /* not yet taken */

    struct http1_block block;
    size_t stray; /* bytes before the head */
    struct http_head *head, *trailers;
    bool begun, keeps_alive;
    bool is_sloppy; /* an origin has sent something that would not have passed from a client */

    bool is_chunked, ends_at_close;
    uint64_t remaining; /* of the body or the chunk */
    size_t parsed;      /* input that is to be drained once its data is taken */

    struct budget *budget;
    size_t charged; /* for long fields */

    /* A transfer coding belongs to one connection, so the agent is owed the decoded bytes. */
    const struct decoder *decoder; /* NULL if there is none */
    struct chain *chain;
    char *scratch;
    struct slice decoded; /* not yet taken */
};

/* Heads and trailers. */

static struct channel_event failure(enum channel_fault fault, const char *problem)
{
    return (struct channel_event){.kind = CHANNEL_FAILED, .fault = fault, .problem = problem};
}

static struct slice without_line_end(struct slice line)
{
    while (line.length && ascii_is_one_of(line.data[line.length - 1], "\r\n"))
        line.length--;
    return line;
}

/* Any token is a method, and a target may hold any byte but a space or a control. */
static const char *read_request_line(struct slice line, struct http_head *head)
{
    head->method = slice_cut(&line, ' ');
    head->target = slice_cut(&line, ' ');
    head->version = slice_equal(line, SLICE("HTTP/1.1")) ? HTTP_1_1 : HTTP_1_0;
    bool valid = http_is_token(head->method) && head->target.length &&
                 !slice_contains(head->target, SLICE("\t")) &&
                 slice_equal(line, slice_of(http_version_name(head->version)));
    return valid ? NULL : "the request line is not METHOD TARGET HTTP/1.1";
}

/* Any version but 1.1 counts as 1.0, whose connections are not kept unless the origin asks. */
static const char *read_status_line(struct slice line, struct http_head *head)
{
    struct slice version = slice_cut_at_any(&line, " \t");
    line = slice_trim(line);
    uint64_t status = 0;
    if (!slice_starts_with_nocase(version, SLICE("HTTP")) ||
        !slice_to_number(slice_take(line, 3), 999, &status) || status < 100 ||
        (line.length > 3 && ascii_is_digit(line.data[3])))
        return "the status line is not HTTP/1.1 STATUS PHRASE";
    head->version = slice_equal(version, SLICE("HTTP/1.1")) ? HTTP_1_1 : HTTP_1_0;
    head->status = (unsigned)status;
    head->phrase = slice_drop(line, 3);
    return NULL;
}

static const char *read_start_line(const struct http1_reader *reader, struct slice line,
                                   struct http_head *head)
{
    return (reader->peer == HTTP_CLIENT ? read_request_line : read_status_line)(line, head);
}

static const char *check_field_line(struct slice line, bool is_trailer)
{
    struct slice name = slice_take(line, slice_find_byte(line, ':'));
    if (name.length == line.length || !http_is_token(name))
        return "a field is folded, or has no valid name";
    if (is_trailer && (slice_equal_nocase(name, SLICE("Content-Length")) ||
                       slice_equal_nocase(name, SLICE("Transfer-Encoding"))))
        return "a trailer is a framing field";
    return NULL;
}

/* `whole` is the line with its end. */
static const char *check_line(struct http1_reader *reader, struct slice whole)
{
    struct slice line = without_line_end(whole);
    const char *problem = NULL;
    if (whole.length - line.length != strlen("\r\n"))
        problem = "a line does not end with CR LF";
    else if (http_has_control(line))
        problem = "a line holds a control character";

    bool is_start = reader->state == READING_HEAD && !reader->block.length;
    reader->block.field_count += line.length && !is_start;
    if (line.length && !is_start && !problem)
        problem = check_field_line(line, reader->state == READING_TRAILERS);
    if (problem && reader->peer == HTTP_CLIENT)
        return problem;
    reader->is_sloppy |= problem != NULL;
    return is_start ? read_start_line(reader, line, &(struct http_head){0}) : NULL;
}

/* Takes a line off `rest`. Those that continue it are joined to it by one space (RFC 9112 5.2). */
static struct slice unfold(struct http_head *head, struct slice *rest)
{
    struct slice line = without_line_end(slice_cut(rest, '\n'));
    while (rest->length && ascii_is_one_of(rest->data[0], " \t")) {
        struct slice more = slice_trim(without_line_end(slice_cut(rest, '\n')));
        line = slice_trim(line);
        char *end = (char *)line.data + line.length;
        *end = ' ';
        memmove(end + 1, more.data, more.length);
        line.length += 1 + more.length;
        head->has_added_spaces = true;
    }
    return line;
}

/* A line that names no field is left out, as browsers do. */
static struct channel_event make_head(const struct http1_reader *reader, struct slice text)
{
    struct http_head *head = http_head_new(text, reader->block.field_count);
    if (!head)
        return failure(FAULT_GONE, "out of memory");
    struct slice rest = head->text;
    if (reader->state == READING_HEAD) {
        (void)read_start_line(reader, without_line_end(slice_cut(&rest, '\n')), head);
        head->phrase = http_repair_text(head, head->phrase);
    }
    while (rest.length) {
        struct slice line = unfold(head, &rest);
        size_t colon = slice_find_byte(line, ':');
        struct field field = {slice_take(line, colon), slice_trim(slice_drop(line, colon + 1))};
        if (reader->is_sloppy)
            field = (struct field){slice_trim(field.name), http_repair_text(head, field.value)};
        if (colon < line.length && (!reader->is_sloppy || http_is_token(field.name)))
            head->fields[head->field_count++] = field;
    }
    if (reader->state == READING_TRAILERS)
        http_repair_trailers(head);
    return (struct channel_event){.kind = CHANNEL_HEAD, .head = head};
}

static struct channel_event await_line(const struct http1_reader *reader, struct slice input)
{
    /* A peer that speaks something else may never send a line's end. */
    if (reader->state == READING_HEAD && input.length && !http_is_token(slice_take(input, 1)) &&
        input.data[0] != '\r')
        return failure(FAULT_MALFORMED, "this is not HTTP");
    if (input.length < http_limits_of(reader->peer).length)
        return (struct channel_event){.kind = CHANNEL_NOTHING};
    if (!reader->block.length && reader->state == READING_HEAD && reader->peer == HTTP_CLIENT)
        return failure(FAULT_TARGET_TOO_LARGE, "the request line is longer than 64 KiB");
    return failure(FAULT_HEAD_TOO_LARGE, http_limits_of(reader->peer).problem);
}

/*
 * `input` starts where the block does, and is longer on each call. Gives CHANNEL_NOTHING,
 * CHANNEL_FAILED, or CHANNEL_HEAD once the block's length covers the blank line. The caller frees
 * that head, whose body is not described yet. Its names are tokens, and its text holds no control
 * but a tab.
 */
static struct channel_event parse_block(struct http1_reader *reader, struct slice input)
{
    const struct http_limits limits = http_limits_of(reader->peer);
    input = slice_take(input, limits.length);
    for (;;) {
        reader->block.searched += slice_find_byte(slice_drop(input, reader->block.searched), '\n');
        if (reader->block.searched == input.length)
            return await_line(reader, input);

        struct slice line =
            slice_drop(slice_take(input, ++reader->block.searched), reader->block.length);
        const char *problem = check_line(reader, line);
        if (problem)
            return failure(FAULT_MALFORMED, problem);
        if (reader->block.field_count > limits.field_count)
            return failure(FAULT_HEAD_TOO_LARGE, limits.problem);
        reader->block.length = reader->block.searched;
        if (!without_line_end(line).length)
            return make_head(reader, slice_take(input, reader->block.length));
    }
}

/* Finding where a body ends (RFC 9112 section 6.3), and taking its chunks apart. */

#define LENGTH SLICE("Content-Length")
#define CODING SLICE("Transfer-Encoding")

/* Only one plain length, or plain chunks, mean the same to every server. */
static const char *read_plain_framing(struct http1_reader *reader, struct http_head *head)
{
    size_t lengths = http_count(head, LENGTH);
    size_t codings = http_count(head, CODING);
    if (lengths > 1 ||
        (lengths && !slice_to_number(http_value(head, LENGTH), INT64_MAX, &head->length)))
        return "Content-Length is not one number";
    if (slice_equal(head->method, SLICE("CONNECT")) && (codings || head->length))
        return "CONNECT has a body";
    if (codings && (lengths || head->version == HTTP_1_0))
        return "Transfer-Encoding comes with Content-Length or in HTTP/1.0";
    if (codings > 1 || (codings && !slice_equal_nocase(http_value(head, CODING), SLICE("chunked"))))
        return "the transfer coding is not plain chunked";
    reader->is_chunked = codings > 0;
    return NULL;
}

/*
 * Transfer-Encoding is not forwarded, so a coding that we left on the data would hide it from the
 * leak guard. Each coding is therefore decoded or refused.
 */
static const char *read_codings(struct http1_reader *reader, struct slice list)
{
    while (list.length) {
        struct slice name = http_list_next(&list);
        struct coding_list codings;
        if (slice_equal_nocase(name, SLICE("chunked")))
            reader->is_chunked = true;
        else if (coding_list_parse(&codings, name) || (codings.count && reader->decoder))
            return "its transfer coding cannot be read";
        else if (codings.count)
            reader->decoder = codings.decoders[0];
    }
    return NULL;
}

static const char *read_sloppy_framing(struct http1_reader *reader, struct http_head *head,
                                       bool bodiless)
{
    reader->is_sloppy = true;
    bool lengths_differ = http_repair_length(head) == HTTP_LENGTHS_DIFFER;
    if (bodiless)
        return NULL;
    for (size_t i = 0; i < head->field_count; i++) {
        const struct field *field = &head->fields[i];
        const char *problem =
            slice_equal_nocase(field->name, CODING) ? read_codings(reader, field->value) : NULL;
        if (problem)
            return problem;
    }
    /* Browsers refuse this too: either choice could pass a part of the body off as all of it. */
    return lengths_differ && !reader->is_chunked ? "it has two different lengths" : NULL;
}

/* Describes the body in `head` too. Returns a problem, or NULL. */
static const char *start_body(struct http1_reader *reader, struct http_head *head)
{
    reader->is_chunked = false; /* An interim response may have claimed to be. */
    bool bodiless = reader->answers_head || http_status_is_bodiless(head->status);
    const char *problem = read_plain_framing(reader, head);
    if (problem && reader->peer == HTTP_ORIGIN)
        problem = read_sloppy_framing(reader, head, bodiless);
    if (problem)
        return problem;

    bool sized = !reader->is_chunked && http_find(head, LENGTH);
    if (bodiless || (reader->peer == HTTP_CLIENT && !sized && !reader->is_chunked)) {
        head->body = HTTP_BODY_NONE;
        reader->state = ENDED;
        /* The body that a 204 or an interim response announces may follow all the same. */
        reader->is_sloppy |=
            !http_length_is_descriptive(head) && (reader->is_chunked || head->length);
        return NULL;
    }
    if (!sized || reader->decoder)
        http_remove(head, LENGTH);
    head->body = sized && !reader->decoder ? HTTP_BODY_SIZED : HTTP_BODY_STREAMED;
    reader->ends_at_close = !sized && !reader->is_chunked;
    reader->remaining = sized ? head->length : UINT64_MAX;
    reader->state = reader->is_chunked  ? READING_CHUNK_SIZE
                    : reader->remaining ? READING_DATA
                                        : ENDED;
    return NULL;
}

static void read_data(struct http1_reader *reader, struct slice *input, struct slice *data)
{
    size_t size = input->length < reader->remaining ? input->length : (size_t)reader->remaining;
    if (data->length)
        memmove((char *)data->data + data->length, input->data, size);
    else
        data->data = input->data;
    data->length += size;
    *input = slice_drop(*input, size);
    reader->remaining -= size;
    if (!reader->remaining)
        reader->state = reader->is_chunked ? READING_CHUNK_END : ENDED;
}

static bool skip(struct slice *text, char c)
{
    bool found = text->length && text->data[0] == c;
    *text = slice_drop(*text, found);
    return found;
}

static bool skip_token(struct slice *text)
{
    size_t length = 0;
    while (http_is_token(slice_take(slice_drop(*text, length), 1)))
        length++;
    *text = slice_drop(*text, length);
    return length > 0;
}

static bool skip_token_or_string(struct slice *text)
{
    if (!skip(text, '"'))
        return skip_token(text);
    while (text->length && text->data[0] != '"')
        *text = slice_drop(*text, text->data[0] == '\\' ? 2 : 1);
    return skip(text, '"');
}

/* RFC 9112 section 7.1.1, without the spaces that no sender may put there. */
static bool are_extensions(struct slice text)
{
    if (http_has_control(text))
        return false;
    while (skip(&text, ';')) {
        if (!skip_token(&text) || (skip(&text, '=') && !skip_token_or_string(&text)))
            return false;
    }
    return !text.length;
}

static const char *read_chunk_size(struct http1_reader *reader, struct slice line)
{
    size_t count = 0;
    uint64_t size = 0;
    for (; count < line.length && ascii_hex_value(line.data[count]) >= 0; count++) {
        if (size > UINT64_MAX >> 4)
            return "a chunk's size is too large";
        size = size << 4 | (uint64_t)ascii_hex_value(line.data[count]);
    }
    struct slice rest = slice_drop(line, count);
    /*
     * Anything may follow an origin's digits, since the line end after the data confirms them.
     * Nothing confirms a 0, and `0x5` must not pass for the last chunk.
     */
    bool is_clear = reader->peer == HTTP_CLIENT
                        ? are_extensions(rest)
                        : size || !rest.length || ascii_is_one_of(rest.data[0], "; \t");
    if (!count || !is_clear)
        return "a chunk's size line is malformed";
    reader->remaining = size;
    reader->state = size ? READING_DATA : READING_TRAILERS;
    return NULL;
}

/* `whole` is the line with its LF. */
static const char *read_chunk_line(struct http1_reader *reader, struct slice whole)
{
    struct slice line = slice_take(whole, whole.length - 1);
    while (slice_ends_with(line, SLICE("\r")))
        line.length--;
    reader->is_sloppy |= whole.length - line.length != strlen("\r\n");
    if (reader->is_sloppy && reader->peer == HTTP_CLIENT)
        return "a line does not end with CR LF";
    if (reader->state == READING_CHUNK_SIZE)
        return read_chunk_size(reader, line);
    reader->state = READING_CHUNK_SIZE;
    return line.length ? "a chunk is longer than its size" : NULL;
}

/* A body that is not in chunks after all may never hold a line's end. */
static const char *await_chunk_line(const struct http1_reader *reader, struct slice start)
{
    bool may_be_one = reader->state == READING_CHUNK_SIZE ? ascii_hex_value(start.data[0]) >= 0
                                                          : start.data[0] == '\r';
    if (!may_be_one)
        return "the body is not in chunks";
    return start.length == CHUNK_LINE_MAX ? "a chunk's size line is too long" : NULL;
}

/* The whole message. */

struct http1_reader *http1_reader_new(enum http1_expecting expecting, struct buffer *input)
{
    struct http1_reader *reader = malloc(sizeof *reader);
    enum http_peer peer = expecting == HTTP1_EXPECT_REQUEST ? HTTP_CLIENT : HTTP_ORIGIN;
    if (reader)
        *reader =
            (struct http1_reader){peer, expecting == HTTP1_EXPECT_RESPONSE_TO_HEAD, .input = input};
    return reader;
}

void http1_reader_set_budget(struct http1_reader *reader, struct budget *budget)
{
    chain_free(&reader->chain);
    unpack_free(reader->budget, reader->scratch);
    budget_return(reader->budget, reader->charged);
    reader->decoder = NULL;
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
    reader->event = failure(fault, problem);
    reader->keeps_alive = false;
}

/* Moves a whole block of fields from the input to a new head. True if that has been done. */
static bool read_block(struct http1_reader *reader, struct http_head **head)
{
    struct channel_event found = parse_block(reader, buffer_view(reader->input));
    /*
     * The limit on an agent's connections already covers fields as long as a request's. Longer ones
     * are charged to its memory budget.
     */
    size_t size = reader->block.searched + reader->block.field_count * sizeof(struct field);
    size_t due = size > HTTP_HEAD_MAX ? COPIES_OF_FIELDS * size : 0;
    if (!budget_charge_up_to(reader->budget, &reader->charged, due)) {
        http_head_free(&found.head);
        found = failure(FAULT_OVERLOADED, "out of memory");
    }
    if (found.kind == CHANNEL_FAILED)
        http1_reader_fail(reader, found.fault, found.problem);
    if (found.kind != CHANNEL_HEAD)
        return false;
    *head = found.head;
    buffer_drain(reader->input, reader->block.length);
    reader->block = (struct http1_block){0};
    return true;
}

/*
 * Some clients end a body with a blank line of its own (RFC 9112 section 2.2). Origins do too, or
 * leave a NUL there, or begin with a byte order mark.
 */
static size_t count_stray_bytes(const struct http1_reader *reader)
{
    struct slice input = buffer_view(reader->input);
    if (reader->peer == HTTP_ORIGIN)
        return input.length && !ascii_is_letter(input.data[0]) &&
               reader->stray < STRAY_ORIGIN_BYTES_MAX;
    bool is_blank = slice_starts_with(input, SLICE("\r\n"));
    return is_blank && reader->stray < STRAY_BYTES_MAX ? strlen("\r\n") : 0;
}

static bool asks_for(const struct http_head *head, struct slice option)
{
    return http_lists(head, SLICE("Connection"), option) ||
           http_lists(head, SLICE("Proxy-Connection"), option);
}

static void read_head(struct http1_reader *reader)
{
    for (size_t count; (count = count_stray_bytes(reader)); reader->stray += count) {
        buffer_drain(reader->input, count);
        reader->block.searched = 0;
        reader->is_sloppy |= reader->peer == HTTP_ORIGIN;
    }
    if (!buffer_length(reader->input))
        return;

    reader->begun = true;
    if (!read_block(reader, &reader->head))
        return;
    struct http_head *head = reader->head;
    const char *problem = start_body(reader, head);
    if (problem) {
        http1_reader_fail(reader, FAULT_MALFORMED, problem);
        return;
    }

    reader->keeps_alive = !reader->ends_at_close && !asks_for(head, SLICE("close")) &&
                          (head->version == HTTP_1_1 || asks_for(head, SLICE("keep-alive")));

    reader->event = (struct channel_event){.kind = CHANNEL_HEAD, .head = head};
}

static bool is_in_body(const struct http1_reader *reader)
{
    return reader->state > READING_HEAD && reader->state < READING_TRAILERS;
}

/* The gaps between chunks are closed in place, so that one read makes one piece of data. */
static void read_body(struct http1_reader *reader)
{
    struct slice rest = buffer_view(reader->input);
    struct slice data = {0};
    const char *problem = NULL;
    while (!problem && rest.length && is_in_body(reader)) {
        if (reader->state == READING_DATA) {
            read_data(reader, &rest, &data);
            continue;
        }
        struct slice start = slice_take(rest, CHUNK_LINE_MAX);
        size_t end = slice_find_byte(start, '\n');
        if (end == start.length) {
            problem = await_chunk_line(reader, start);
            break;
        }
        problem = read_chunk_line(reader, slice_take(start, end + 1));
        rest = slice_drop(rest, end + 1);
    }
    reader->parsed = buffer_length(reader->input) - rest.length;
    if (problem)
        http1_reader_fail(reader, FAULT_MALFORMED, problem);
    else if (data.length)
        reader->event = (struct channel_event){.kind = CHANNEL_DATA, .data = data};
    else
        buffer_drain(reader->input, reader->parsed);
}

static struct channel_event peek_framed(struct http1_reader *reader)
{
    const struct channel_event *event = &reader->event;
    if (event->kind == CHANNEL_NOTHING && reader->state == READING_HEAD)
        read_head(reader);
    if (event->kind == CHANNEL_NOTHING && is_in_body(reader))
        read_body(reader);
    if (event->kind == CHANNEL_NOTHING && reader->state == READING_TRAILERS &&
        read_block(reader, &reader->trailers))
        reader->state = ENDED;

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
        const struct coding_list codings = {.count = 1, .decoders = {reader->decoder}};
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
        if (!reader->decoder || event.kind == CHANNEL_HEAD || event.kind == CHANNEL_FAILED)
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
    reader->state = READING_DATA;
    reader->is_chunked = false;
    reader->remaining = UINT64_MAX;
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
    if (reader->peer != HTTP_ORIGIN || reader->state != READING_HEAD || !reader->block.length ||
        reader->block.length != reader->block.searched)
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
    /*
     * We may have ended a sloppy response earlier than the origin meant. Its rest would then be
     * read as the answer to the next request, so the connection is not reused.
     */
    return reader->keeps_alive && !reader->is_sloppy;
}

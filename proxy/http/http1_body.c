#include "proxy/http/http1_body.h"

#include <string.h>

#include "proxy/http/repair.h"
#include "tokenizer/base/ascii.h"

enum {
    /* Of a chunk's size line, with extensions, which we never forward. */
    CHUNK_LINE_MAX = 4096,
};

#define LENGTH SLICE("Content-Length")
#define CODING SLICE("Transfer-Encoding")

/* Only one plain length, or plain chunks, mean the same to every server. */
static const char *read_plain_framing(struct http1_body *body, struct http_head *head)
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
    body->is_chunked = codings > 0;
    return NULL;
}

/* The field goes no further, so any coding that we left on the data would blind the leak guard. */
static const char *read_codings(struct http1_body *body, struct slice list)
{
    while (list.length) {
        struct slice name = http_list_next(&list);
        struct coding_list codings;
        if (slice_equal_nocase(name, SLICE("chunked")))
            body->is_chunked = true;
        else if (coding_list_parse(&codings, name) || (codings.count && body->decoder))
            return "its transfer coding cannot be read";
        else if (codings.count)
            body->decoder = codings.decoders[0];
    }
    return NULL;
}

static const char *read_sloppy_framing(struct http1_body *body, struct http_head *head,
                                       bool bodiless)
{
    body->is_sloppy = true;
    bool lengths_differ = repair_length(head) == LENGTHS_DIFFER;
    if (bodiless)
        return NULL;
    for (size_t i = 0; i < head->field_count; i++) {
        const struct field *field = &head->fields[i];
        const char *problem =
            slice_equal_nocase(field->name, CODING) ? read_codings(body, field->value) : NULL;
        if (problem)
            return problem;
    }
    /* Browsers refuse this too: either choice could pass a part of the body off as all of it. */
    return lengths_differ && !body->is_chunked ? "it has two different lengths" : NULL;
}

const char *http1_body_start(struct http1_body *body, enum http_peer peer, struct http_head *head,
                             bool answers_head)
{
    *body = (struct http1_body){.peer = peer};
    bool bodiless = answers_head || http_status_is_bodiless(head->status);
    const char *problem = read_plain_framing(body, head);
    if (problem && peer == HTTP_ORIGIN)
        problem = read_sloppy_framing(body, head, bodiless);
    if (problem)
        return problem;

    bool sized = !body->is_chunked && http_find(head, LENGTH);
    if (bodiless || (peer == HTTP_CLIENT && !sized && !body->is_chunked)) {
        head->body = HTTP_BODY_NONE;
        /* The body that a 204 or an interim response announces may follow all the same. */
        body->is_sloppy |= !http_length_is_descriptive(head) && (body->is_chunked || head->length);
        return NULL;
    }
    if (!sized || body->decoder)
        http_remove(head, LENGTH);
    head->body = sized && !body->decoder ? HTTP_BODY_SIZED : HTTP_BODY_STREAMED;
    body->ends_at_close = !sized && !body->is_chunked;
    body->remaining = sized ? head->length : UINT64_MAX;
    if (body->remaining)
        body->state = body->is_chunked ? HTTP1_BODY_CHUNK_SIZE : HTTP1_BODY_DATA;
    return NULL;
}

static void read_data(struct http1_body *body, struct slice *input, struct slice *data)
{
    size_t size = input->length < body->remaining ? input->length : (size_t)body->remaining;
    if (data->length)
        memmove((char *)data->data + data->length, input->data, size);
    else
        data->data = input->data;
    data->length += size;
    *input = slice_drop(*input, size);
    body->remaining -= size;
    if (!body->remaining)
        body->state = body->is_chunked ? HTTP1_BODY_CHUNK_END : HTTP1_BODY_OVER;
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
    if (repair_finds_control(text))
        return false;
    while (skip(&text, ';')) {
        if (!skip_token(&text) || (skip(&text, '=') && !skip_token_or_string(&text)))
            return false;
    }
    return !text.length;
}

static const char *read_chunk_size(struct http1_body *body, struct slice line)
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
    bool is_clear = body->peer == HTTP_CLIENT
                        ? are_extensions(rest)
                        : size || !rest.length || ascii_is_one_of(rest.data[0], "; \t");
    if (!count || !is_clear)
        return "a chunk's size line is malformed";
    body->remaining = size;
    body->state = size ? HTTP1_BODY_DATA : HTTP1_BODY_TRAILERS;
    return NULL;
}

/* `whole` is the line with its LF. */
static const char *read_chunk_line(struct http1_body *body, struct slice whole)
{
    struct slice line = slice_take(whole, whole.length - 1);
    while (slice_ends_with(line, SLICE("\r")))
        line.length--;
    body->is_sloppy |= whole.length - line.length != strlen("\r\n");
    if (body->is_sloppy && body->peer == HTTP_CLIENT)
        return "a line does not end with CR LF";
    if (body->state == HTTP1_BODY_CHUNK_SIZE)
        return read_chunk_size(body, line);
    body->state = HTTP1_BODY_CHUNK_SIZE;
    return line.length ? "a chunk is longer than its size" : NULL;
}

/* A body that is not in chunks after all may never hold a line's end. */
static const char *await_chunk_line(const struct http1_body *body, struct slice start)
{
    bool may_be_one = body->state == HTTP1_BODY_CHUNK_SIZE ? ascii_hex_value(start.data[0]) >= 0
                                                           : start.data[0] == '\r';
    if (!may_be_one)
        return "the body is not in chunks";
    return start.length == CHUNK_LINE_MAX ? "a chunk's size line is too long" : NULL;
}

const char *http1_body_read(struct http1_body *body, struct slice *input, struct slice *data)
{
    const char *problem = NULL;
    while (!problem && input->length && body->state != HTTP1_BODY_OVER &&
           body->state != HTTP1_BODY_TRAILERS) {
        if (body->state == HTTP1_BODY_DATA) {
            read_data(body, input, data);
            continue;
        }
        struct slice start = slice_take(*input, CHUNK_LINE_MAX);
        size_t end = slice_find_byte(start, '\n');
        if (end == start.length)
            return await_chunk_line(body, start);
        problem = read_chunk_line(body, slice_take(start, end + 1));
        *input = slice_drop(*input, end + 1);
    }
    return problem;
}

#include "proxy/http/http1_block.h"

#include <string.h>

#include "tokenizer/base/ascii.h"

static struct channel_event failure(enum channel_fault fault, const char *problem)
{
    return (struct channel_event){.kind = CHANNEL_FAILED, .fault = fault, .problem = problem};
}

static bool has_control(struct slice line)
{
    bool found = false;
    for (size_t i = 0; i < line.length; i++) {
        unsigned char c = (unsigned char)line.data[i];
        found |= (c < ' ' && c != '\t') || c == 0x7f;
    }
    return found;
}

static bool is_version(struct slice text)
{
    return slice_equal(text, SLICE("HTTP/1.1")) || slice_equal(text, SLICE("HTTP/1.0"));
}

static const char *check_request_line(struct slice line)
{
    struct slice method = slice_cut(&line, ' ');
    struct slice target = slice_cut(&line, ' ');
    if (!http_is_token(method) || !target.length || !is_version(line))
        return "the request line is not METHOD TARGET HTTP/1.1";
    return NULL;
}

static const char *check_status_line(struct slice line)
{
    struct slice version = slice_cut(&line, ' ');
    struct slice digits = slice_cut(&line, ' ');
    uint64_t status = 0;
    if (!is_version(version) || digits.length != 3 || !slice_to_number(digits, 999, &status) ||
        status < 100)
        return "the status line is not HTTP/1.1 STATUS PHRASE";
    return NULL;
}

static const char *check_field_line(struct slice line, enum http1_block_kind kind)
{
    struct slice name = slice_take(line, slice_find_byte(line, ':'));
    if (name.length == line.length || !http_is_token(name))
        return "a field is folded, or has no valid name";
    if (kind == HTTP1_TRAILERS && (slice_equal_nocase(name, SLICE("Content-Length")) ||
                                   slice_equal_nocase(name, SLICE("Transfer-Encoding"))))
        return "a trailer is a framing field";
    return NULL;
}

static const char *check_line(struct http1_block *block, enum http1_block_kind kind,
                              struct slice line)
{
    if (has_control(line))
        return "a line holds a control character";
    if (!block->length && kind == HTTP1_REQUEST)
        return check_request_line(line);
    if (!block->length && kind == HTTP1_RESPONSE)
        return check_status_line(line);
    block->field_count++;
    return check_field_line(line, kind);
}

static struct channel_event await_line(const struct http1_block *block, enum http1_block_kind kind,
                                       struct slice input)
{
    /* A peer that speaks something else may never send a line's end. */
    if (kind != HTTP1_TRAILERS && input.length && !ascii_is_letter(input.data[0]) &&
        input.data[0] != '\r')
        return failure(FAULT_MALFORMED, "this is not HTTP");
    if (input.length < HTTP_HEAD_MAX)
        return (struct channel_event){.kind = CHANNEL_NOTHING};
    if (!block->length && kind == HTTP1_REQUEST)
        return failure(FAULT_TARGET_TOO_LARGE, "the request line is longer than 64 KiB");
    return failure(FAULT_HEAD_TOO_LARGE, "the fields are longer than 64 KiB");
}

struct channel_event http1_block_measure(struct http1_block *block, enum http1_block_kind kind,
                                         struct slice input)
{
    input = slice_take(input, HTTP_HEAD_MAX);
    for (;;) {
        block->searched += slice_find_byte(slice_drop(input, block->searched), '\n');
        if (block->searched == input.length)
            return await_line(block, kind, input);

        struct slice line = slice_drop(slice_take(input, ++block->searched), block->length);
        if (!slice_ends_with(line, SLICE("\r\n")))
            return failure(FAULT_MALFORMED, "a line ends with LF alone");
        line.length -= strlen("\r\n");

        bool last = !line.length && (block->length || kind == HTTP1_TRAILERS);
        const char *problem = last ? NULL : check_line(block, kind, line);
        if (problem)
            return failure(FAULT_MALFORMED, problem);
        if (block->field_count > HTTP_FIELDS_MAX)
            return failure(FAULT_HEAD_TOO_LARGE, "there are more than 256 fields");
        block->length = block->searched;
        if (last)
            return (struct channel_event){.kind = CHANNEL_HEAD};
    }
}

#include "proxy/http/http1_block.h"

#include <string.h>

#include "proxy/http/repair.h"
#include "tokenizer/base/ascii.h"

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

static const char *read_start_line(const struct http1_block *block, struct slice line,
                                   struct http_head *head)
{
    return (block->peer == HTTP_CLIENT ? read_request_line : read_status_line)(line, head);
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

/* `whole` is the line with its end. */
static const char *check_line(struct http1_block *block, struct slice whole)
{
    struct slice line = without_line_end(whole);
    const char *problem = NULL;
    if (whole.length - line.length != strlen("\r\n"))
        problem = "a line does not end with CR LF";
    else if (repair_finds_control(line))
        problem = "a line holds a control character";

    bool is_start = block->kind == HTTP1_HEAD && !block->length;
    block->field_count += line.length && !is_start;
    if (line.length && !is_start && !problem)
        problem = check_field_line(line, block->kind);
    if (problem && block->peer == HTTP_CLIENT)
        return problem;
    block->is_sloppy |= problem != NULL;
    return is_start ? read_start_line(block, line, &(struct http_head){0}) : NULL;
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
static struct channel_event make_head(const struct http1_block *block, struct slice text)
{
    struct http_head *head = http_head_new(text, block->field_count);
    if (!head)
        return failure(FAULT_GONE, "out of memory");
    struct slice rest = head->text;
    if (block->kind == HTTP1_HEAD) {
        (void)read_start_line(block, without_line_end(slice_cut(&rest, '\n')), head);
        head->phrase = repair_text(head, head->phrase);
    }
    while (rest.length) {
        struct slice line = unfold(head, &rest);
        size_t colon = slice_find_byte(line, ':');
        struct field field = {slice_take(line, colon), slice_trim(slice_drop(line, colon + 1))};
        if (block->is_sloppy)
            field = (struct field){slice_trim(field.name), repair_text(head, field.value)};
        if (colon < line.length && (!block->is_sloppy || http_is_token(field.name)))
            head->fields[head->field_count++] = field;
    }
    if (block->kind == HTTP1_TRAILERS)
        repair_trailers(head);
    return (struct channel_event){.kind = CHANNEL_HEAD, .head = head};
}

static struct channel_event await_line(const struct http1_block *block, struct slice input)
{
    /* A peer that speaks something else may never send a line's end. */
    if (block->kind == HTTP1_HEAD && input.length && !http_is_token(slice_take(input, 1)) &&
        input.data[0] != '\r')
        return failure(FAULT_MALFORMED, "this is not HTTP");
    if (input.length < http_limits_of(block->peer).length)
        return (struct channel_event){.kind = CHANNEL_NOTHING};
    if (!block->length && block->kind == HTTP1_HEAD && block->peer == HTTP_CLIENT)
        return failure(FAULT_TARGET_TOO_LARGE, "the request line is longer than 64 KiB");
    return failure(FAULT_HEAD_TOO_LARGE, http_limits_of(block->peer).problem);
}

struct channel_event http1_block_read(struct http1_block *block, struct slice input)
{
    const struct http_limits limits = http_limits_of(block->peer);
    input = slice_take(input, limits.length);
    for (;;) {
        block->searched += slice_find_byte(slice_drop(input, block->searched), '\n');
        if (block->searched == input.length)
            return await_line(block, input);

        struct slice line = slice_drop(slice_take(input, ++block->searched), block->length);
        const char *problem = check_line(block, line);
        if (problem)
            return failure(FAULT_MALFORMED, problem);
        if (block->field_count > limits.field_count)
            return failure(FAULT_HEAD_TOO_LARGE, limits.problem);
        block->length = block->searched;
        if (!without_line_end(line).length)
            return make_head(block, slice_take(input, block->length));
    }
}

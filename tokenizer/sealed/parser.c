/* Takes typed values out of a secret's JSON. No error quotes a value. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "tokenizer/base/encode.h"
#include "tokenizer/base/json_locate.h"
#include "tokenizer/sealed/internal.h"

void parser_fail(struct sealed_parser *parser, enum sealed_fault fault, const char *format, ...)
{
    struct sealed_error *error = parser->error;
    if (error->fault)
        return;
    error->fault = fault;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error->error.text, sizeof error->error.text, format, arguments);
    va_end(arguments);
}

/* A copy that lasts as long as the `sealed`. */
static struct secret *keep(struct sealed_parser *parser, const struct buffer *bytes)
{
    struct sealed *sealed = parser->sealed;
    struct secret **kept =
        reallocarray(sealed->kept, sealed->kept_count + 1, sizeof(struct secret *));
    if (kept)
        sealed->kept = kept;
    struct secret *copy = kept && !bytes->failed ? secret_new(buffer_view(bytes)) : NULL;
    if (copy)
        kept[sealed->kept_count++] = copy;
    else
        parser_fail(parser, SEALED_NO_MEMORY, "there is no memory to read it");
    return copy;
}

struct slice parser_keep_text(struct sealed_parser *parser, const struct buffer *bytes)
{
    const struct secret *copy = keep(parser, bytes);
    return copy ? secret_expose(copy) : (struct slice){0};
}

static void note_last(void *context, struct slice value, bool exact)
{
    (void)exact;
    *(struct slice *)context = value;
}

struct slice parser_find(struct slice json, const char *pointer)
{
    struct slice value = {0};
    bool found = json_locate(json, slice_of(pointer), note_last, &value) &&
                 !slice_equal(value, SLICE("null"));
    return found ? value : (struct slice){0};
}

struct slice parser_member(struct slice object, const char *name)
{
    char pointer[sizeof "/client_credentials_processor"];
    (void)snprintf(pointer, sizeof pointer, "/%s", name);
    return parser_find(object, pointer);
}

struct slice parser_container(struct sealed_parser *parser, struct slice object, const char *name,
                              char opener)
{
    struct slice value = parser_member(object, name);
    if (!value.length || value.data[0] == opener)
        return value;
    parser_fail(parser, SEALED_INVALID, "%s is not an %s", name,
                opener == '{' ? "object" : "array");
    return (struct slice){0};
}

static struct slice unquote(struct sealed_parser *parser, struct slice value, const char *name,
                            enum sealed_fault fault)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(value.length);
    if (value.length && json_unquote_utf8(&text, value))
        return parser_keep_text(parser, &text);
    if (value.length)
        parser_fail(parser, fault, "%s must be text", name);
    return (struct slice){0};
}

struct slice parser_unquote(struct sealed_parser *parser, struct slice value, const char *name)
{
    return unquote(parser, value, name, SEALED_INVALID);
}

struct slice parser_text(struct sealed_parser *parser, struct slice object, const char *name)
{
    return parser_unquote(parser, parser_member(object, name), name);
}

struct slice parser_parameter(struct sealed_parser *parser, const char *name)
{
    return unquote(parser, parser_member(parser->parameters, name), name, SEALED_BAD_REQUEST);
}

struct slice parser_required(struct sealed_parser *parser, struct slice object, const char *name)
{
    struct slice text = parser_text(parser, object, name);
    if (!text.length)
        parser_fail(parser, SEALED_INVALID, "%s is missing", name);
    return text;
}

static struct secret *keep_secret(struct sealed_parser *parser, const struct buffer *bytes,
                                  const char *name)
{
    if (bytes->failed)
        parser_fail(parser, SEALED_INVALID, "%s is longer than 16 KiB", name);
    return parser->error->fault ? NULL : keep(parser, bytes);
}

struct secret *parser_secret(struct sealed_parser *parser, struct slice object, const char *name)
{
    SCOPED(buffer_release) struct buffer bytes = BUFFER_UP_TO(SECRET_LENGTH_MAX);
    buffer_append(&bytes, parser_required(parser, object, name));
    return keep_secret(parser, &bytes, name);
}

struct secret *parser_bytes(struct sealed_parser *parser, struct slice object, const char *name)
{
    SCOPED(buffer_release) struct buffer bytes = BUFFER_UP_TO(SECRET_LENGTH_MAX);
    /* Ruby and MIME break base64 into lines, which Go overlooks. */
    SCOPED(buffer_release) struct buffer joined = BUFFER_UP_TO(SEALED_TEXT_MAX);
    for (struct slice lines = parser_required(parser, object, name); lines.length;) {
        struct slice line = slice_cut(&lines, '\n');
        buffer_append(&joined, slice_take(line, line.length - slice_ends_with(line, SLICE("\r"))));
    }
    bool decoded = !joined.failed && base64_decode(&bytes, buffer_view(&joined));
    if (!bytes.failed && (!decoded || !buffer_length(&bytes)))
        parser_fail(parser, SEALED_INVALID, "%s must be in base64", name);
    return keep_secret(parser, &bytes, name);
}

struct slice parser_choice(struct sealed_parser *parser, struct slice settings, const char *name)
{
    struct slice pinned = parser_text(parser, settings, name);
    struct slice asked = parser_parameter(parser, name);
    if (pinned.length && asked.data && !slice_equal(asked, pinned))
        parser_fail(parser, SEALED_BAD_REQUEST, "it does not allow this %s", name);
    return pinned.length ? pinned : asked;
}

#include "proxy/policy/eval/mentions.h"

#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/unpack/coding.h"

/* What follows the first `wanted`, in any case. False if there is none. */
static bool skip_past(struct slice *text, struct slice wanted)
{
    for (size_t i = 0; i < text->length; i++) {
        if (ascii_lower(text->data[i]) == wanted.data[0] &&
            slice_starts_with_nocase(slice_drop(*text, i), wanted)) {
            *text = slice_drop(*text, i + wanted.length);
            return true;
        }
    }
    return false;
}

static bool holds(struct slice text, struct slice wanted)
{
    return skip_past(&text, wanted);
}

static bool names_other_charset(struct slice text)
{
    while (skip_past(&text, SLICE("charset"))) {
        while (text.length && ascii_is_one_of(text.data[0], "= \t\""))
            text = slice_drop(text, 1);
        if (!slice_starts_with_nocase(text, SLICE("utf-8")) &&
            !slice_starts_with_nocase(text, SLICE("utf8")) &&
            !slice_starts_with_nocase(text, SLICE("us-ascii")) &&
            !slice_starts_with_nocase(text, SLICE("iso-8859-1")))
            return true;
    }
    return false;
}

/* Each part of a multipart body may have a character set and a coding of its own. */
static bool has_encoded_part(struct slice body)
{
    return names_other_charset(body) || holds(body, SLICE("content-encoding")) ||
           (holds(body, SLICE("transfer-encoding")) &&
            (holds(body, SLICE("base64")) || holds(body, SLICE("quoted-printable")) ||
             holds(body, SLICE("chunked"))));
}

static const char *find_problem(const struct swap_message *message)
{
    if (message->body.length > MENTIONS_BODY_MAX)
        return "is longer than 16 MiB";
    for (size_t i = 0; message->body.length && i < message->field_count; i++) {
        const struct field *field = &message->fields[i];
        if (slice_equal_nocase(field->name, SLICE("Content-Encoding")) &&
            !coding_is_none(field->value))
            return "is compressed";
        if (!slice_equal_nocase(field->name, SLICE("Content-Type")))
            continue;
        if (names_other_charset(field->value))
            return "is not in UTF-8";
        if (holds(field->value, SLICE("multipart")) && has_encoded_part(message->body))
            return "has an encoded part";
    }
    /* Some parsers recognise UTF-16 and UTF-32 unasked, and both spell ASCII with NULs. */
    return slice_find_byte(message->body, '\0') < message->body.length ? "is not text" : NULL;
}

/* A lenient parser reads an unknown escape as its letter, so every other backslash is dropped. */
static void drop_json_escapes(struct buffer *text)
{
    const struct slice all = buffer_view(text);
    char *bytes = buffer_bytes(text);
    size_t kept = 0;
    for (size_t i = 0; i < all.length; i++) {
        if (bytes[i] != '\\') {
            bytes[kept++] = bytes[i];
        } else if (slice_starts_with(slice_drop(all, i), SLICE("\\u00"))) {
            char code = 0;
            if (hex_decode(&code, 1, slice_take(slice_drop(all, i + 4), 2))) {
                bytes[kept++] = code;
                i += SLICE("u00XX").length;
            }
        }
    }
    buffer_truncate(text, kept);
}

const char *mentions_read(struct buffer *text, const struct swap_message *message)
{
    const char *problem = find_problem(message);
    if (problem)
        return problem;
    struct slice query = message->target;
    slice_cut(&query, '?');
    *text = BUFFER_UP_TO(query.length + 1 + message->body.length);
    percent_decode(text, query);
    buffer_append_byte(text, '\n');
    percent_decode(text, message->body);
    if (text->failed)
        return "does not fit in memory";
    drop_json_escapes(text);
    return NULL;
}

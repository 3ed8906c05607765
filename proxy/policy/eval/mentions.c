#include "proxy/policy/eval/mentions.h"

#include "proxy/base/json.h"
#include "proxy/base/text.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/unpack/coding.h"

struct slice mentions_after(struct slice text, struct slice word)
{
    for (size_t i = 0; i < text.length; i++) {
        if (ascii_lower(text.data[i]) == ascii_lower(word.data[0]) &&
            slice_starts_with_nocase(slice_drop(text, i), word))
            return (struct slice){text.data + i + word.length, text.length - i - word.length};
    }
    return (struct slice){0};
}

bool mentions_any(struct slice text, const char *const *words)
{
    while (*words && !mentions_after(text, slice_of(*words)).data)
        words++;
    return *words != NULL;
}

static bool names_other_charset(struct slice text)
{
    while ((text = mentions_after(text, SLICE("charset"))).data) {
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
    static const char *const codings[] = {"base64", "quoted-printable", "chunked", NULL};
    return names_other_charset(body) || mentions_after(body, SLICE("content-encoding")).data ||
           (mentions_after(body, SLICE("transfer-encoding")).data && mentions_any(body, codings));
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
        if (mentions_after(field->value, SLICE("multipart")).data &&
            has_encoded_part(message->body))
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

enum {
    GRAPHQL_BODY_MAX = 1024 * 1024
};

static bool has_one_of(struct slice text, const char *bytes)
{
    for (; *bytes; bytes++) {
        if (slice_find_byte(text, *bytes) < text.length)
            return true;
    }
    return false;
}

/*
 * Drops the string at the start of `rest`. Lexers differ on a block string that holds quotes or
 * backslashes, and on a line break in any other string, so those are not taken for strings.
 */
static bool skip_string(struct slice *rest)
{
    if (slice_starts_with(*rest, SLICE("\"\"\""))) {
        struct slice inside = slice_drop(*rest, 3);
        inside = slice_take(inside, slice_find_byte(inside, '"'));
        struct slice end = slice_drop(*rest, 3 + inside.length);
        *rest = slice_drop(end, 3);
        return !has_one_of(inside, "\\") && slice_starts_with(end, SLICE("\"\"\"")) &&
               !slice_starts_with(*rest, SLICE("\""));
    }
    size_t end = 1;
    while (end < rest->length && rest->data[end] != '"')
        end += rest->data[end] == '\\' ? 2 : 1;
    bool is_plain = end < rest->length && !has_one_of(slice_take(*rest, end), "\r\n");
    *rest = slice_drop(*rest, end + 1);
    return is_plain;
}

/* A comment is kept. A quote on its line would start a string for us and not for the server. */
static bool append_document(struct buffer *names, struct slice rest)
{
    for (bool in_comment = false; rest.length;) {
        char byte = rest.data[0];
        in_comment = byte == '#' || (in_comment && byte != '\n');
        if (byte == '\\' || (byte == '"' && (in_comment || !skip_string(&rest))))
            return false;
        buffer_append_byte(names, byte);
        rest = slice_drop(rest, byte != '"');
    }
    buffer_append_byte(names, '\n');
    return true;
}

static bool append_operation(struct buffer *names, const cJSON *operation)
{
    if (!cJSON_IsObject(operation))
        return false;
    for (const cJSON *member = operation->child; member; member = member->next) {
        if (text_equal(member->string, "variables") || text_equal(member->string, "operationName"))
            continue;
        if (!text_equal(member->string, "query") || !cJSON_IsString(member) ||
            !append_document(names, slice_of(member->valuestring)))
            return false;
    }
    return true;
}

/* Under any other type, a server could read the same bytes as a form. */
static bool is_labelled_json(const struct swap_message *message)
{
    bool is_json = false;
    for (size_t i = 0; i < message->field_count; i++) {
        struct slice type = message->fields[i].value;
        if (!slice_equal_nocase(message->fields[i].name, SLICE("Content-Type")))
            continue;
        is_json = !has_one_of(type, ",") &&
                  slice_equal_nocase(slice_trim(slice_cut(&type, ';')), SLICE("application/json"));
        if (!is_json)
            break;
    }
    return is_json;
}

bool graphql_read_names(struct buffer *names, const struct swap_message *message)
{
    struct slice body = message->body;
    /* cJSON would end a string at a NUL. */
    if (!body.length || body.length > GRAPHQL_BODY_MAX || has_one_of(message->target, "?") ||
        !is_labelled_json(message) || slice_contains(body, SLICE("\\u0000")) ||
        slice_find_byte(body, '\0') < body.length)
        return false;
    const char *end = NULL;
    SCOPED(json_free) cJSON *root = cJSON_ParseWithLengthOpts(body.data, body.length, &end, false);
    if (!root)
        return false;
    for (; end < body.data + body.length; end++) {
        if (!ascii_is_one_of(*end, " \t\r\n"))
            return false;
    }
    *names = BUFFER_UP_TO(body.length);
    for (const cJSON *item = cJSON_IsArray(root) ? root->child : root; item; item = item->next) {
        if (!append_operation(names, item))
            return false;
    }
    return !names->failed;
}

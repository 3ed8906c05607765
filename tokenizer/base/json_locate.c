#include "tokenizer/base/json_locate.h"

#include <string.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"

#define BOM SLICE("\xef\xbb\xbf")

struct json_reader {
    struct slice rest;
    json_visitor *visit;
    void *context;
};

/* How the value being read stands to the pointer. */
struct json_position {
    bool followed;
    bool exact;
    struct slice pointer; /* what is left of it */
    unsigned depth;
};

static void advance(struct slice *rest, size_t count)
{
    *rest = slice_drop(*rest, count);
}

static bool take_one_of(struct slice *rest, const char *set)
{
    bool found = rest->length && ascii_is_one_of(rest->data[0], set);
    advance(rest, found ? 1 : 0);
    return found;
}

static bool take_run(struct slice *rest, const char *set)
{
    size_t before = rest->length;
    while (take_one_of(rest, set)) {
    }
    return rest->length < before;
}

static void skip_space(struct slice *rest)
{
    take_run(rest, " \t\r\n");
}

static bool take_mark(struct slice *rest, const char *mark)
{
    skip_space(rest);
    return take_one_of(rest, mark);
}

static bool take_word(struct slice *rest, struct slice word)
{
    bool found = slice_starts_with(*rest, word);
    advance(rest, found ? word.length : 0);
    return found;
}

static bool take_number(struct slice *rest)
{
    static const char digits[] = "0123456789";
    take_one_of(rest, "-");
    if (!take_one_of(rest, "0") && !take_run(rest, digits))
        return false;
    if (take_one_of(rest, ".") && !take_run(rest, digits))
        return false;
    if (!take_one_of(rest, "eE"))
        return true;
    take_one_of(rest, "+-");
    return take_run(rest, digits);
}

static bool take_code_unit(struct slice *rest, uint32_t *code)
{
    unsigned char unit[2];
    if (!take_word(rest, SLICE("\\u")) || !hex_decode(unit, sizeof unit, slice_take(*rest, 4)))
        return false;
    advance(rest, 4);
    *code = (uint32_t)unit[0] << 8 | unit[1];
    return true;
}

/* One byte or escape of a string's content. */
static bool take_character(struct slice *rest, char *c)
{
    static const char letters[] = "\"\\/bfnrt";
    static const char meanings[] = "\"\\/\b\f\n\r\t";
    if (!rest->length || (unsigned char)rest->data[0] < ' ')
        return false;
    *c = rest->data[0];
    uint32_t code = 0;
    if (*c != '\\') {
        advance(rest, 1);
    } else if (rest->length > 1 && ascii_is_one_of(rest->data[1], letters)) {
        *c = meanings[strchr(letters, rest->data[1]) - letters];
        advance(rest, 2);
    } else if (take_code_unit(rest, &code)) {
        *c = (char)(code > 0x7f ? 0xff : code);
    } else {
        return false;
    }
    return true;
}

static bool take_string(struct slice *rest, struct slice *content)
{
    if (!take_mark(rest, "\""))
        return false;
    struct slice start = *rest;
    char c = 0;
    while (!rest->length || rest->data[0] != '"') {
        if (!take_character(rest, &c))
            return false;
    }
    *content = slice_take(start, start.length - rest->length);
    advance(rest, 1);
    return true;
}

/* The position of a child, and the reference token that the child must answer to. */
static struct json_position descend(struct json_position position, struct slice *token)
{
    struct slice rest = slice_drop(position.pointer, 1);
    *token = slice_take(rest, slice_find_byte(rest, '/'));
    return (struct json_position){position.followed && position.pointer.length, position.exact,
                                  slice_drop(rest, token->length), position.depth + 1};
}

static struct json_position to_member(struct json_position parent, struct slice key)
{
    struct slice token;
    struct json_position position = descend(parent, &token);
    char c = 0;
    while (position.followed && token.length && take_character(&key, &c)) {
        char wanted = token.data[0];
        if (take_word(&token, SLICE("~1")))
            wanted = '/';
        else if (!take_word(&token, SLICE("~0")))
            advance(&token, 1);
        position.followed = ascii_lower(c) == ascii_lower(wanted);
        position.exact = position.exact && c == wanted;
    }
    position.followed = position.followed && !token.length && !key.length;
    return position;
}

static struct json_position to_element(struct json_position parent, size_t index)
{
    struct slice token;
    struct json_position position = descend(parent, &token);
    uint64_t wanted = 0;
    position.followed =
        position.followed && slice_to_number(token, SIZE_MAX, &wanted) && wanted == index;
    return position;
}

/* JSON_DEPTH_MAX bounds the recursion. */
static bool read_value(struct json_reader *reader, struct json_position position);

static bool read_members(struct json_reader *reader, struct json_position position)
{
    if (take_mark(&reader->rest, "}"))
        return true;
    do {
        struct slice key;
        if (!take_string(&reader->rest, &key) || !take_mark(&reader->rest, ":") ||
            !read_value(reader, to_member(position, key)))
            return false;
    } while (take_mark(&reader->rest, ","));
    return take_mark(&reader->rest, "}");
}

static bool read_elements(struct json_reader *reader, struct json_position position)
{
    if (take_mark(&reader->rest, "]"))
        return true;
    size_t index = 0;
    do {
        if (!read_value(reader, to_element(position, index++)))
            return false;
    } while (take_mark(&reader->rest, ","));
    return take_mark(&reader->rest, "]");
}

static bool read_any(struct json_reader *reader, struct json_position position)
{
    struct slice *rest = &reader->rest;
    struct slice content;
    if (take_one_of(rest, "{"))
        return read_members(reader, position);
    if (take_one_of(rest, "["))
        return read_elements(reader, position);
    if (slice_starts_with(*rest, SLICE("\"")))
        return take_string(rest, &content);
    return take_word(rest, SLICE("true")) || take_word(rest, SLICE("false")) ||
           take_word(rest, SLICE("null")) || take_number(rest);
}

static bool read_value(struct json_reader *reader, struct json_position position)
{
    skip_space(&reader->rest);
    struct slice start = reader->rest;
    if (position.depth > JSON_DEPTH_MAX || !read_any(reader, position))
        return false;
    if (position.followed && !position.pointer.length)
        reader->visit(reader->context, slice_take(start, start.length - reader->rest.length),
                      position.exact);
    return true;
}

bool json_locate(struct slice text, struct slice pointer, json_visitor *visit, void *context)
{
    struct json_reader reader = {text, visit, context};
    take_word(&reader.rest, BOM);
    if (!read_value(&reader,
                    (struct json_position){.followed = true, .exact = true, .pointer = pointer}))
        return false;
    skip_space(&reader.rest);
    return !reader.rest.length;
}

static bool take_value(struct slice *rest, struct slice *value)
{
    skip_space(rest);
    struct json_reader reader = {.rest = *rest};
    if (!read_any(&reader, (struct json_position){0}))
        return false;
    *value = slice_take(*rest, rest->length - reader.rest.length);
    *rest = reader.rest;
    return true;
}

bool json_each(struct slice value, json_child_visitor *visit, void *context)
{
    bool is_object = take_one_of(&value, "{");
    if (!is_object && !take_one_of(&value, "["))
        return false;
    const char *end = is_object ? "}" : "]";
    if (take_mark(&value, end))
        return true;
    do {
        struct slice key = {0};
        struct slice child;
        if ((is_object && !(take_string(&value, &key) && take_mark(&value, ":"))) ||
            !take_value(&value, &child))
            return false;
        visit(context, is_object ? (struct slice){key.data - 1, key.length + 2} : key, child);
    } while (take_mark(&value, ","));
    return take_mark(&value, end);
}

bool json_unquote(struct buffer *out, struct slice value)
{
    struct slice content;
    if (!take_string(&value, &content))
        return false;
    char c = 0;
    while (take_character(&content, &c))
        buffer_append_byte(out, c);
    return true;
}

bool json_unquote_utf8(struct buffer *out, struct slice value)
{
    struct slice content;
    if (!take_string(&value, &content))
        return false;
    while (content.length) {
        uint32_t code = 0;
        uint32_t low = 0;
        char c = 0;
        if (!take_code_unit(&content, &code)) {
            if (!take_character(&content, &c))
                return false;
            buffer_append_byte(out, c);
        } else if (code < 0xd800 || code > 0xdfff) {
            utf8_append(out, code);
        } else if (code < 0xdc00 && take_code_unit(&content, &low) && low >> 10 == 0xdc00 >> 10) {
            utf8_append(out, 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff)));
        } else {
            return false;
        }
    }
    return true;
}

bool json_next_element(struct slice *rest, struct slice *element)
{
    return take_mark(rest, "[,") && take_value(rest, element);
}

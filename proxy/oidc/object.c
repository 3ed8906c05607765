#include "proxy/oidc/object.h"

#include <string.h>

#include "tokenizer/base/encode.h"
#include "tokenizer/base/json_locate.h"
#include "tokenizer/base/text_list.h"

static bool is_object(struct slice value)
{
    return slice_starts_with(value, SLICE("{"));
}

static bool is_list(struct slice value)
{
    return slice_starts_with(value, SLICE("["));
}

struct level_check {
    unsigned depth;
    struct text_list keys; /* as decoded, since "a" and "\u0061" are one key */
    bool is_sound;
    struct error *error;
};

static bool note_key(struct level_check *level, struct slice quoted)
{
    SCOPED(buffer_release) struct buffer key = BUFFER_UP_TO(quoted.length);
    if (!json_unquote_utf8(&key, quoted) ||
        slice_find_byte(buffer_view(&key), '\0') < buffer_length(&key))
        return error_set(level->error, "a name in it is not text");
    const char *text = buffer_string(&key);
    return (!key.failed && text_list_append(&level->keys, text)) || error_no_memory(level->error);
}

static bool check_value(struct slice value, unsigned depth, struct error *error);

static void check_child(void *context, struct slice key, struct slice value)
{
    struct level_check *level = context;
    level->is_sound = level->is_sound && (!key.length || note_key(level, key)) &&
                      check_value(value, level->depth + 1, level->error);
}

static bool check_value(struct slice value, unsigned depth, struct error *error)
{
    if (!is_object(value) && !is_list(value))
        return true;
    if (depth > JOSE_DEPTH_MAX)
        return error_set(error, "it is nested more than %d deep", JOSE_DEPTH_MAX);
    struct level_check level = {depth, .is_sound = true, .error = error};
    bool is_sound = json_each(value, check_child, &level) && level.is_sound;
    text_list_sort(&level.keys);
    for (size_t i = 1; is_sound && i < level.keys.count; i++) {
        if (strcmp(level.keys.items[i - 1], level.keys.items[i]) == 0)
            is_sound = error_set(error, "an object in it has one name twice");
    }
    text_list_clear(&level.keys);
    return is_sound;
}

static void keep_value(void *context, struct slice value, bool exact)
{
    (void)exact;
    *(struct slice *)context = value;
}

bool jose_object_read(struct slice text, struct slice *object, struct error *error)
{
    if (!utf8_is_valid(text) || !json_locate(text, SLICE(""), keep_value, object) ||
        !is_object(*object))
        return error_set(error, "it is not a JSON object");
    return check_value(*object, 1, error);
}

struct jose_search {
    struct slice name, value;
};

static void consider_member(void *context, struct slice key, struct slice value)
{
    struct jose_search *search = context;
    if (jose_is(key, search->name))
        search->value = value;
}

struct slice jose_member(struct slice object, struct slice name)
{
    struct jose_search search = {name, {0}};
    return is_object(object) && json_each(object, consider_member, &search) ? search.value
                                                                            : (struct slice){0};
}

bool jose_next(struct slice *rest, struct slice *element)
{
    /* What is left of a list starts with a comma or its closing bracket, as no value does. */
    *rest = slice_trim_space(*rest);
    if (!rest->length || strchr("[,]", rest->data[0]))
        return json_next_element(rest, element);
    *element = *rest;
    *rest = (struct slice){0};
    return true;
}

bool jose_is(struct slice value, struct slice text)
{
    if (!slice_starts_with(value, SLICE("\"")))
        return false;
    if (slice_find_byte(value, '\\') == value.length)
        return slice_equal(slice_take(slice_drop(value, 1), value.length - 2), text);
    SCOPED(buffer_release) struct buffer content = BUFFER_UP_TO(value.length);
    return json_unquote_utf8(&content, value) && !content.failed &&
           slice_equal(buffer_view(&content), text);
}

bool jose_has(struct slice value, struct slice text)
{
    struct slice element;
    while (jose_next(&value, &element)) {
        if (jose_is(element, text))
            return true;
    }
    return false;
}

bool jose_string(struct slice value, char *string, size_t size)
{
    SCOPED(buffer_release) struct buffer content = BUFFER_UP_TO(size);
    return json_unquote_utf8(&content, value) && !content.failed &&
           slice_to_string(buffer_view(&content), string, size);
}

/* Encoding the result again finds padding, and spare bits that are set. */
bool jose_decode(struct buffer *out, struct slice text)
{
    size_t start = buffer_length(out);
    if (!base64url_decode(out, text))
        return false;
    SCOPED(buffer_release) struct buffer spelling = BUFFER_UP_TO(text.length + 4);
    base64url_encode(&spelling, slice_drop(buffer_view(out), start));
    return !spelling.failed && slice_equal(buffer_view(&spelling), text);
}

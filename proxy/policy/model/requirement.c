#include "proxy/policy/model/requirement.h"

#include <cjson/cJSON.h>
#include <string.h>

#include "proxy/policy/model/places.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/base/glob.h"
#include "tokenizer/base/json_locate.h"
#include "tokenizer/unpack/coding.h"

enum {
    REQUIREMENT_LENGTH_MAX = 256,
    POINTER_DEPTH_MAX = 8,
};

/* Were `*` to cross these, `*@example.com` would match a list that only ends in such an address. */
#define ADDRESS_SEPARATORS "@/\\,;?#<>\"' "

#define LACKS "lacks the field"
#define DIFFERS "has another value there"
#define REPEATS "has a key twice, in some spelling"
#define NOT_JSON "is not valid JSON"

static bool check_pointer(struct slice pointer, struct error *error)
{
    size_t depth = 0;
    for (size_t i = 0; i < pointer.length; i++) {
        struct slice rest = slice_drop(pointer, i);
        char c = rest.data[0];
        depth += c == '/';
        if (c < ' ' || c > '~')
            return error_set(error, "a pointer holds only printable ASCII");
        if (c == '~' && !slice_starts_with(rest, SLICE("~0")) &&
            !slice_starts_with(rest, SLICE("~1")))
            return error_set(error, "in a pointer, write ~0 for ~ and ~1 for /");
        if (c == '/' && (rest.length == 1 || rest.data[1] == '/'))
            return error_set(error, "a pointer cannot name an empty key");
    }
    return depth <= POINTER_DEPTH_MAX ||
           error_set(error, "a pointer has at most %d parts", POINTER_DEPTH_MAX);
}

bool requirement_check(const char *text, struct error *error)
{
    struct slice glob = slice_of(text);
    if (glob.length > REQUIREMENT_LENGTH_MAX)
        return error_set(error, "a requirement is at most %d bytes long", REQUIREMENT_LENGTH_MAX);
    if (text[0] != '/' || !strchr(text, '='))
        return error_set(error, "a requirement is /POINTER=GLOB, as in '/to=*@example.com'");
    if (!check_pointer(slice_cut(&glob, '='), error))
        return false;
    if (slice_contains(glob, SLICE("***")))
        return error_set(error, "the wildcards are * and **");
    for (size_t size = 0; glob.length; glob = slice_drop(glob, size)) {
        uint32_t code = 0;
        size = utf8_decode(glob, &code);
        if (!size || !utf8_is_printable(code))
            return error_set(error, "a glob holds only printable text");
    }
    return true;
}

bool requirements_check(const struct text_list *texts, struct error *error)
{
    for (size_t i = 0; i < texts->count; i++) {
        if (!requirement_check(texts->items[i], error))
            return false;
    }
    return true;
}

/* False for a NUL, at which some parsers end the text, and for half a surrogate pair. */
static bool unquote(struct buffer *out, struct slice quoted)
{
    if (!json_unquote(out, quoted) || out->failed)
        return false;
    struct slice text = buffer_view(out);
    if (slice_find_byte(text, '\0') < text.length)
        return false;
    if (!slice_contains(text, SLICE("\xff")))
        return true;
    cJSON *string = cJSON_ParseWithLength(quoted.data, quoted.length);
    bool decoded = cJSON_IsString(string);
    buffer_clear(out);
    if (decoded)
        buffer_append_text(out, string->valuestring);
    cJSON_Delete(string);
    return decoded && !out->failed;
}

/*
 * The next letter of a key as the laxest parser reads it, or 0 at its end. Protocol buffers take
 * `replyTo` for `reply_to`, and Unicode folds four other letters into ASCII.
 */
static char next_folded(struct slice *key)
{
    static const struct {
        const char *text;
        char folded;
    } letters[] = {{"\u212a", 'k'}, {"\u017f", 's'}, {"\u0130", 'i'}, {"\u0131", 'i'}};
    while (key->length && ascii_is_one_of(key->data[0], "_- "))
        *key = slice_drop(*key, 1);
    if (!key->length)
        return '\0';
    char c = key->data[0];
    for (size_t i = 0; (unsigned char)c > 0x7f && i < COUNT_OF(letters); i++) {
        if (slice_starts_with(*key, slice_of(letters[i].text))) {
            *key = slice_drop(*key, strlen(letters[i].text));
            return letters[i].folded;
        }
    }
    *key = slice_drop(*key, 1);
    return ascii_lower(c);
}

static bool are_alike(struct slice a, struct slice b)
{
    for (;;) {
        char c = next_folded(&a);
        if (c != next_folded(&b))
            return false;
        if (!c)
            return true;
    }
}

/* Takes the first reference token off a pointer, and unescapes it into `space`. */
static struct slice take_token(struct slice *pointer, char space[static REQUIREMENT_LENGTH_MAX])
{
    size_t length = 0;
    size_t at = 1;
    for (; at < pointer->length && pointer->data[at] != '/'; at++) {
        char c = pointer->data[at];
        if (c == '~' && ++at < pointer->length && pointer->data[at] == '1')
            c = '/';
        space[length++] = c;
    }
    *pointer = slice_drop(*pointer, at);
    return (struct slice){space, length};
}

/* The look at the children of one object or array. */
struct requirement_search {
    struct slice glob;
    struct slice pointer; /* what is left of it for a child */
    struct slice token;
    bool picks_one; /* of an array, the element at `index` */
    uint64_t index, seen;
    bool in_array; /* the children are elements that the pointer did not step into */
    size_t found;
    const char *fault;
};

/* POINTER_DEPTH_MAX bounds the recursion. */
static const char *judge(struct slice value, struct slice pointer, struct slice glob);

static void visit_member(void *context, struct slice quoted_key, struct slice value)
{
    struct requirement_search *search = context;
    if (search->fault)
        return;
    SCOPED(buffer_release) struct buffer key = BUFFER_UP_TO(quoted_key.length);
    if (!unquote(&key, quoted_key))
        search->fault = "has a key that parsers read in different ways";
    else if (!are_alike(buffer_view(&key), search->token))
        return;
    else if (search->found++)
        search->fault = REPEATS;
    else if (!slice_equal(buffer_view(&key), search->token))
        search->fault = "spells the key in another way";
    else
        search->fault = judge(value, search->pointer, search->glob);
}

static void visit_element(void *context, struct slice no_key, struct slice value)
{
    (void)no_key;
    struct requirement_search *search = context;
    if (search->fault || (search->picks_one && search->seen++ != search->index))
        return;
    search->found++;
    search->fault = search->in_array && value.data[0] == '['
                        ? DIFFERS
                        : judge(value, search->pointer, search->glob);
}

static const char *judge_scalar(struct slice value, struct slice glob)
{
    SCOPED(buffer_release) struct buffer content = BUFFER_UP_TO(value.length);
    if (slice_equal(value, SLICE("null")))
        return LACKS;
    if (value.data[0] == '"') {
        if (!unquote(&content, value))
            return DIFFERS;
        value = buffer_view(&content);
    }
    bool is_address = slice_contains(glob, SLICE("@")) || slice_contains(glob, SLICE("/"));
    return glob_matches_text(glob, value, is_address ? ADDRESS_SEPARATORS : NULL) ? NULL : DIFFERS;
}

static const char *judge(struct slice value, struct slice pointer, struct slice glob)
{
    bool is_object = value.data[0] == '{';
    if (!is_object && value.data[0] != '[')
        return pointer.length ? LACKS : judge_scalar(value, glob);
    if (is_object && !pointer.length)
        return DIFFERS;

    char space[REQUIREMENT_LENGTH_MAX];
    struct requirement_search search = {.glob = glob, .pointer = pointer};
    search.token = take_token(&search.pointer, space);
    /* PHP and Rails take an object for a list, and would read the members beside one named `*`. */
    if (is_object && slice_equal(search.token, SLICE("*")))
        return DIFFERS;
    search.picks_one = slice_to_number(search.token, UINT32_MAX, &search.index);
    search.in_array = !is_object && !search.picks_one && !slice_equal(search.token, SLICE("*"));
    if (search.in_array)
        search.pointer = pointer;
    if (!json_each(value, is_object ? visit_member : visit_element, &search))
        return NOT_JSON;
    return search.fault || search.found ? search.fault : LACKS;
}

static void note_place(void *context, const struct place *place)
{
    (void)place;
    *(bool *)context = true;
}

/* Several frameworks merge the query into the body's fields, and let the query win. */
static bool query_conflicts(struct slice pointer, const struct swap_message *message)
{
    char space[REQUIREMENT_LENGTH_MAX];
    const struct slot slot = {.kind = SLOT_QUERY, .name = take_token(&pointer, space)};
    bool found = false;
    return !places_visit(&slot, message, note_place, &found) || found;
}

static void note_root(void *context, struct slice value, bool exact)
{
    (void)exact;
    *(struct slice *)context = value;
}

const char *requirement_find_fault(const char *text, const struct swap_message *message)
{
    struct slice glob = slice_of(text);
    struct slice pointer = slice_cut(&glob, '=');
    struct slice root = {0};
    if (!json_locate(message->body, SLICE(""), note_root, &root))
        return NOT_JSON;
    if (query_conflicts(pointer, message))
        return "comes with a query that names the same field";
    return judge(root, pointer, glob);
}

/* A server that is told of a form, or of UTF-7, finds other fields in the very same bytes. */
static bool is_json_type(struct slice parameters)
{
    struct slice type = slice_trim(slice_cut(&parameters, ';'));
    parameters = slice_trim(parameters);
    struct slice suffix = slice_drop(type, slice_find_byte(type, '+'));
    return !slice_contains(type, SLICE(",")) && !slice_contains(type, SLICE(" ")) &&
           (slice_equal_nocase(type, SLICE("application/json")) ||
            slice_starts_with_nocase(type, SLICE("application/x-amz-json-")) ||
            slice_equal_nocase(suffix, SLICE("+json"))) &&
           (!parameters.length || slice_equal_nocase(parameters, SLICE("charset=utf-8")) ||
            slice_equal_nocase(parameters, SLICE("charset=\"utf-8\"")));
}

const char *requirement_find_fault_in_head(const struct swap_message *message)
{
    size_t types = 0;
    bool is_json = false;
    for (size_t i = 0; i < message->field_count; i++) {
        const struct field *field = &message->fields[i];
        if (slice_equal_nocase(field->name, SLICE("Content-Type")))
            is_json = !types++ && is_json_type(field->value);
        if (slice_equal_nocase(field->name, SLICE("Content-Encoding")) &&
            !coding_is_none(field->value))
            return "is compressed";
    }
    return is_json ? NULL : "is not sent with Content-Type: application/json";
}

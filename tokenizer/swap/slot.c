#include "tokenizer/swap/slot.h"

#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/base/glob.h"

#define BRACES SLICE("{}")
#define HEADER(text) .kind = SLOT_HEADER, .name = {text, sizeof(text) - 1}

enum {
    SLOT_LENGTH_MAX = 512
};

static const struct slot credential_headers[] = {
    {HEADER("Authorization")},  {HEADER("X-Api-Key")},    {HEADER("Api-Key")},
    {HEADER("X-Goog-Api-Key")}, {HEADER("X-Auth-Token")}, {HEADER("Private-Token")},
};

/* These frame or route a message, or never reach the origin. */
static const char *const reserved_headers[] = {
    "Host",
    "Content-Length",
    "Transfer-Encoding",
    "Content-Encoding",
    "Content-Type",
    "Connection",
    "Keep-Alive",
    "TE",
    "Trailer",
    "Upgrade",
    "Expect",
    "Accept-Encoding",
    "Proxy-Connection",
    "Proxy-Authorization",
};

static bool check_header(struct slice name, struct error *error)
{
    for (size_t i = 0; i < name.length; i++) {
        if (!ascii_is_alnum(name.data[i]) && !ascii_is_one_of(name.data[i], "!#$%&'*+-.^_`|~"))
            return error_set(error, "a header's name cannot hold '%c'", name.data[i]);
    }
    for (size_t i = 0; i < COUNT_OF(reserved_headers); i++) {
        if (slice_equal_nocase(name, slice_of(reserved_headers[i])))
            return error_set(error, "%s cannot carry a secret", reserved_headers[i]);
    }
    return true;
}

static bool check_parameter(struct slice name, struct error *error)
{
    if (slice_contains(name, SLICE("=")) || slice_contains(name, SLICE("&")))
        return error_set(error, "give the parameter's name alone");
    return true;
}

/* A template, cut at the segment that holds the braces. */
struct template_parts {
    struct slice before; /* whole segments, with the final slash */
    struct slice prefix, suffix;
    struct slice after; /* empty, or from a slash on */
};

static struct template_parts split_template(struct slice template)
{
    struct slice head = slice_take(template, slice_find(template, BRACES));
    struct slice tail = slice_drop(template, head.length + BRACES.length);
    struct slice before = head;
    while (before.length && before.data[before.length - 1] != '/')
        before.length--;
    size_t slash = slice_find_byte(tail, '/');
    return (struct template_parts){before, slice_drop(head, before.length), slice_take(tail, slash),
                                   slice_drop(tail, slash)};
}

static bool check_template(struct slice template, struct error *error)
{
    size_t at = slice_find(template, BRACES);
    if (at == template.length || slice_contains(slice_drop(template, at + 1), BRACES))
        return error_set(error, "mark the secret's place with {}, once");
    struct template_parts parts = split_template(template);
    if (slice_contains(parts.before, SLICE("**")) || slice_contains(parts.prefix, SLICE("*")) ||
        slice_contains(parts.suffix, SLICE("*")))
        return error_set(error, "the place must be fixed: no ** before {}, no * in its segment");
    return glob_check(template, error);
}

/* RFC 6901 section 3. */
static bool check_pointer(struct slice pointer, struct error *error)
{
    if (pointer.data[0] != '/')
        return error_set(error, "a JSON pointer starts with a slash");
    for (size_t i = 0; i < pointer.length; i++) {
        if (pointer.data[i] == '~' &&
            (i + 1 == pointer.length || !ascii_is_one_of(pointer.data[i + 1], "01")))
            return error_set(error, "in a JSON pointer, ~ is written ~0 and / is written ~1");
    }
    return true;
}

static const struct {
    const char *name;
    bool (*check)(struct slice name, struct error *error);
} kinds[] = {
    [SLOT_HEADER] = {"header", check_header}, [SLOT_QUERY] = {"query", check_parameter},
    [SLOT_PATH] = {"path", check_template},   [SLOT_FORM] = {"form", check_parameter},
    [SLOT_JSON] = {"json", check_pointer},    [SLOT_WEBSOCKET] = {"ws", check_pointer},
};

static bool parse(struct slice text, struct slot *slot, struct error *error)
{
    if (text.length > SLOT_LENGTH_MAX)
        return error_set(error, "it is longer than %d characters", SLOT_LENGTH_MAX);
    for (size_t i = 0; i < text.length; i++) {
        if (text.data[i] < ' ' || text.data[i] > '~')
            return error_set(error, "it may hold only printable ASCII");
    }
    struct slice kind = slice_cut(&text, ':');
    for (size_t i = 0; i < COUNT_OF(kinds) && text.length; i++) {
        if (slice_equal(kind, slice_of(kinds[i].name))) {
            *slot = (struct slot){(enum slot_kind)i, text};
            return kinds[i].check(text, error);
        }
    }
    return error_set(error, "use header:NAME, query:NAME, path:/PATH{}, form:NAME, json:/POINTER "
                            "or ws:/POINTER");
}

bool slot_parse(struct slice text, struct slot *slot, struct error *error)
{
    /* A slot may be pasted with its value, as in `Authorization: Bearer KEY`, so none is quoted. */
    return parse(text, slot, error) || error_prefix(error, "bad slot");
}

bool slot_is_in_content(const struct slot *slot)
{
    return slot->kind == SLOT_FORM || slot->kind == SLOT_JSON || slot->kind == SLOT_WEBSOCKET;
}

const struct slot *slot_defaults(size_t *count)
{
    *count = COUNT_OF(credential_headers);
    return credential_headers;
}

bool slot_is_credential_header(struct slice name)
{
    for (size_t i = 0; i < COUNT_OF(credential_headers); i++) {
        if (slice_equal_nocase(name, credential_headers[i].name))
            return true;
    }
    return false;
}

static char fold(char c)
{
    return (char)(c == '-' ? '_' : ascii_lower(c));
}

/* RFC 3875 section 4.1.18. */
bool slot_names_alike(struct slice a, struct slice b)
{
    size_t same = 0;
    while (same < a.length && same < b.length && fold(a.data[same]) == fold(b.data[same]))
        same++;
    return same == a.length && same == b.length;
}

struct slice slot_basic_token(struct slice value)
{
    if (!slice_starts_with_nocase(value, SLICE("Basic ")))
        return (struct slice){0};
    return slice_trim(slice_drop(value, SLICE("Basic ").length));
}

bool slot_decode_basic(struct slice value, struct buffer *credentials)
{
    struct slice token = slot_basic_token(value);
    return token.length && base64_decode(credentials, token);
}

bool slot_locate_in_path(const struct slot *slot, struct slice path, struct slice *found)
{
    struct template_parts parts = split_template(slot->name);
    struct slice rest = path;
    for (struct slice skipped = parts.before; skipped.length; slice_cut(&skipped, '/'))
        slice_cut(&rest, '/');
    struct slice segment = slice_take(rest, slice_find_byte(rest, '/'));
    size_t fixed = parts.prefix.length + parts.suffix.length;
    if (segment.length <= fixed || !slice_starts_with(segment, parts.prefix) ||
        !slice_ends_with(segment, parts.suffix))
        return false;
    *found = slice_take(slice_drop(segment, parts.prefix.length), segment.length - fixed);
    return glob_matches(parts.before, slice_take(path, path.length - rest.length), false) &&
           glob_matches(parts.after, slice_drop(rest, segment.length), false);
}

bool slot_next_parameter(struct slice *rest, struct field *parameter)
{
    if (!rest->length)
        return false;
    parameter->value = slice_cut(rest, '&');
    parameter->name = slice_cut(&parameter->value, '=');
    return true;
}

void slot_decode_parameter(struct buffer *out, struct slice text)
{
    while (text.length) {
        size_t plus = slice_find_byte(text, '+');
        percent_decode(out, slice_take(text, plus));
        if (plus < text.length)
            buffer_append_byte(out, ' ');
        text = slice_drop(text, plus + 1);
    }
}

#include "proxy/policy/kind/kind.h"

#include <stdlib.h>
#include <string.h>

#include "proxy/base/duration.h"
#include "proxy/base/pem.h"
#include "tokenizer/base/json_locate.h"
#include "tokenizer/crypto/jwt.h"
#include "tokenizer/secret_private.h"

/* As milliseconds this is in 1973, and as seconds in the year 5138. */
static const double epoch_ms_min = 1e11;
static const double epoch_ms_max = 1e14;

const struct kind static_kind = {.name = "static", .private_parts = 1};

static const struct kind *const kinds[] = {
    &static_kind, &hmac_kind, &aws_kind, &oauth2_kind, &github_app_kind, &google_kind,
};

const struct kind *kind_find(const char *name, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (strcmp(kinds[i]->name, name ? name : static_kind.name) == 0)
            return kinds[i];
    }
    SCOPED(buffer_release) struct buffer names = BUFFER_UP_TO(ERROR_TEXT_MAX);
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        buffer_printf(&names, "%s%s", i ? ", " : "", kinds[i]->name);
    error_set(error, "no such kind of secret; the kinds are %s", buffer_string(&names));
    return NULL;
}

const struct kind *kind_of(const struct secret_record *secret)
{
    struct error ignored;
    const struct kind *kind = kind_find(secret->kind, &ignored);
    return kind ? kind : &static_kind;
}

static const struct kind_option *find_option(const struct kind *kind, struct slice name)
{
    for (const struct kind_option *option = kind->options; option && option->name; option++) {
        if (slice_equal(slice_of(option->name), name))
            return option;
    }
    return NULL;
}

const char *kind_option_at(const struct secret_record *secret, const char *name, size_t index)
{
    for (size_t i = 0; i < secret->kind_options.count; i++) {
        struct slice value = slice_of(secret->kind_options.items[i]);
        if (slice_equal(slice_cut(&value, '='), slice_of(name)) && !index--)
            return value.length ? value.data : "";
    }
    return NULL;
}

bool kind_option_admits(const struct secret_record *secret, const char *name, struct slice value)
{
    size_t count = 0;
    for (const char *text = NULL; (text = kind_option_at(secret, name, count)); count++) {
        if (slice_equal(slice_of(text), value))
            return true;
    }
    return !count;
}

static bool add_value(struct secret_record *secret, const char *name, struct slice value)
{
    SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(strlen(name) + value.length + 2);
    buffer_printf(&line, "%s=%.*s", name, SLICE_ARGS(value));
    const char *text = buffer_string(&line);
    return !line.failed && text_list_add(&secret->kind_options, text);
}

bool kind_add_option(struct secret_record *secret, const char *name, const char *value)
{
    const struct kind_option *option = find_option(kind_of(secret), slice_of(name));
    struct slice implied = option && option->implies ? option->implies(value) : SLICE("");
    return add_value(secret, name, slice_of(value)) &&
           (!implied.length || add_value(secret, name, implied));
}

bool kind_check_options(const struct secret_record *secret, struct error *error)
{
    const struct kind *kind = kind_of(secret);
    for (size_t i = 0; i < secret->kind_options.count; i++) {
        struct slice value = slice_of(secret->kind_options.items[i]);
        struct slice name = slice_cut(&value, '=');
        const struct kind_option *option = find_option(kind, name);
        if (!option)
            return error_set(error, "a secret of the kind %s takes no --%.*s", kind->name,
                             SLICE_ARGS(name));
        if (!value.length)
            return error_set(error, "--%s cannot be empty", option->name);
        if (option->check && !option->check(value.data, error))
            return error_prefix(error, "--%s", option->name);
    }
    for (const struct kind_option *option = kind->options; option && option->name; option++) {
        if (option->required && !kind_option_at(secret, option->name, 0))
            return error_set(error, "a secret of the kind %s needs --%s", kind->name, option->name);
    }
    return true;
}

bool kind_check_new_options(const struct secret_record *secret, const struct text_list *stored,
                            struct error *error)
{
    for (size_t i = 0; i < secret->kind_options.count; i++) {
        struct slice value = slice_of(secret->kind_options.items[i]);
        const struct kind_option *option = find_option(kind_of(secret), slice_cut(&value, '='));
        if (option && option->check_new && !text_list_has(stored, secret->kind_options.items[i]) &&
            !option->check_new(secret, value.data, error))
            return error_prefix(error, "--%s", option->name);
    }
    return true;
}

bool kind_check(const struct secret_record *secret, struct error *error)
{
    const struct kind *kind = kind_find(secret->kind, error);
    return kind && kind_check_options(secret, error) &&
           (!kind->check || secret->guard_only || kind->check(secret, error));
}

bool kind_key_read(struct kind_key *key, const struct secret_record *secret,
                   const struct secret *value, struct error *error)
{
    *key = (struct kind_key){.kind = kind_find(secret->kind, error), .record = secret};
    if (!key->kind)
        return false;
    if (key->kind->read)
        return key->kind->read(value, key, error);
    key->parts[0] = secret_retain(value);
    return key->parts[0] || error_set(error, "out of memory");
}

struct secret *kind_accept(const struct secret_record *secret, const struct secret *given,
                           int64_t now_ms, struct error *error)
{
    const struct kind *kind = kind_of(secret);
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(SECRET_LENGTH_MAX);
    if (!kind->accept)
        buffer_append(&text, secret_expose(given));
    else if (!kind->accept(secret_expose(given), &text, error))
        return NULL;

    struct secret *value = text.failed ? NULL : secret_new(buffer_view(&text));
    SCOPED(kind_key_release) struct kind_key key = {0};
    if (!value) {
        error_set(error, "the value is too long, or there is no memory");
    } else if (!kind_key_read(&key, secret, value, error)) {
        secret_free(&value);
    } else if (record_is_expired(key.expires_ms, now_ms)) {
        char moment[MOMENT_TEXT_SIZE];
        moment_format(key.expires_ms, moment);
        error_set(error, "the value has expired: it says that it lasted until %s", moment);
        secret_free(&value);
    }
    return value;
}

int64_t kind_value_expiry_ms(const struct secret_record *secret)
{
    SCOPED(kind_key_release) struct kind_key key = {0};
    struct error ignored;
    bool is_read = kind_of(secret)->read && kind_key_read(&key, secret, secret->value, &ignored);
    return is_read ? key.expires_ms : 0;
}

void kind_key_release(struct kind_key *key)
{
    for (size_t i = 0; i < KIND_PARTS_MAX; i++)
        secret_free(&key->parts[i]);
}

const struct secret *kind_key_private(const struct kind_key *key, size_t index)
{
    return key->kind && key->kind->private_parts >> index & 1 ? key->parts[index] : NULL;
}

struct member {
    struct slice value;
    size_t count;
};

static void note_member(void *context, struct slice value, bool exact)
{
    struct member *member = context;
    if (exact)
        *member = (struct member){value, member->count + 1};
}

struct slice kind_find_member(struct slice json, const char *pointer)
{
    struct member member = {0};
    return json_locate(json, slice_of(pointer), note_member, &member) ? member.value : SLICE("");
}

bool kind_check_object(struct slice text, struct error *error)
{
    struct slice whole = kind_find_member(text, "");
    if (slice_starts_with(whole, SLICE("{")))
        return true;
    const char *hint = "";
    if (slice_starts_with(text, SLICE("eyJ")) || slice_starts_with(text, SLICE("ewo")) ||
        slice_starts_with(text, SLICE("ew0K")))
        hint = ", and this looks like one in base64, which 'base64 -d' decodes";
    else if (slice_starts_with(text, SLICE("\"{")) || slice_starts_with(text, SLICE("'{")))
        hint = ", and this one is in quotes";
    else if (slice_contains(text, SLICE("{")) && slice_contains(text, SLICE("KEY-----\n")))
        hint = ", and in this one each \\n of the key has become a line end, as 'echo' can do";
    else if (slice_contains(text, SLICE("{")))
        hint = ", whole, with no comment, no comma before a } and no text around it";
    return error_set(error, "the value is not JSON; this kind of secret takes an object%s", hint);
}

bool kind_accept_private_key(struct slice given, struct buffer *value, struct error *error)
{
    SCOPED(pem_release) struct pem pem = {0};
    if (!pem_read(&pem, given, error) || !pem_require_key(&pem, error))
        return false;
    /* One that can sign as it is stays so, and giving it again is then no rotation. */
    SCOPED(secret_free) struct secret *as_given = secret_new(given);
    struct error ignored;
    if (as_given && jwt_algorithm(as_given, &ignored))
        buffer_append(value, given);
    else
        pem_append_key(value, &pem);
    return true;
}

static bool find_text(struct slice json, const char *pointer, char *text, size_t size)
{
    struct slice value = kind_find_member(json, pointer);
    value = slice_drop(value, slice_starts_with(value, SLICE("\"")));
    return slice_to_string(slice_trim(slice_cut(&value, '"')), text, size);
}

double kind_find_number(struct slice json, const char *pointer)
{
    char text[2 * MOMENT_TEXT_SIZE];
    char *end = text;
    double number = find_text(json, pointer, text, sizeof text) ? strtod(text, &end) : 0;
    return number > 0 && !*end ? number : 0;
}

int64_t kind_find_moment_ms(struct slice json, const char *pointer)
{
    double number = kind_find_number(json, pointer);
    if (number > 0 && number < epoch_ms_max)
        return (int64_t)(number < epoch_ms_min ? 1000 * number : number);
    char text[2 * MOMENT_TEXT_SIZE];
    struct error ignored;
    int64_t ms = 0;
    bool is_read =
        find_text(json, pointer, text, sizeof text) && moment_parse(text, 0, &ms, &ignored);
    return is_read && ms > 0 ? ms : 0;
}

bool kind_read_member(const struct secret *value, const char *name, bool required,
                      struct secret **part, struct error *error)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(SECRET_LENGTH_MAX);
    buffer_printf(&text, "/%s", name);
    struct member member = {0};
    if (!json_locate(secret_expose(value), buffer_view(&text), note_member, &member))
        return error_set(error, "the value is not JSON; this kind of secret takes an object");
    if (member.count > 1)
        return error_set(error, "the value has \"%s\" more than once", name);

    buffer_clear(&text);
    if (member.count && !slice_equal(member.value, SLICE("null")) &&
        !json_unquote(&text, member.value))
        return error_set(error, "the value's \"%s\" is not a string", name);
    if (!buffer_length(&text) && !text.failed)
        return !required || error_set(error, "the value has no \"%s\"", name);
    *part = text.failed ? NULL : secret_new(buffer_view(&text));
    return *part || error_set(error, "out of memory");
}

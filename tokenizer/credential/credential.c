#include <stdlib.h>
#include <string.h>

#include "tokenizer/base/duration.h"
#include "tokenizer/base/json_locate.h"
#include "tokenizer/credential/internal.h"
#include "tokenizer/crypto/jwt.h"
#include "tokenizer/crypto/pem.h"

enum {
    /* A target that is written anew, with a session token at its most escaped, and some fields. */
    SIGNING_TEXT_MAX = 2 * HTTP_HEAD_MAX
};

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

const char *kind_option_at(const struct text_list *options, const char *name, size_t index)
{
    for (size_t i = 0; i < options->count; i++) {
        struct slice value = slice_of(options->items[i]);
        if (slice_equal(slice_cut(&value, '='), slice_of(name)) && !index--)
            return value.length ? value.data : "";
    }
    return NULL;
}

bool kind_option_admits(const struct text_list *options, const char *name, struct slice value)
{
    size_t count = 0;
    for (const char *text = NULL; (text = kind_option_at(options, name, count)); count++) {
        if (slice_equal(slice_of(text), value))
            return true;
    }
    return !count;
}

struct secret *credential_accept(const struct kind *kind, const struct secret *given,
                                 struct error *error)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(SECRET_LENGTH_MAX);
    if (!kind->accept)
        buffer_append(&text, secret_expose(given));
    else if (!kind->accept(secret_expose(given), &text, error))
        return NULL;
    struct secret *value = text.failed ? NULL : secret_new(buffer_view(&text));
    if (!value)
        error_set(error, "the value is too long, or there is no memory");
    return value;
}

bool credential_parse(struct kind_key *key, const struct secret *value, struct error *error)
{
    if (key->kind->read)
        return key->kind->read(value, key, error);
    key->parts[0] = secret_retain(value);
    return true;
}

void kind_key_release(struct kind_key *key)
{
    for (size_t i = 0; i < KIND_PARTS_MAX; i++)
        secret_free(&key->parts[i]);
    free(key->token_url);
    key->token_url = NULL;
    key->refresh_token = NULL;
}

const struct secret *kind_key_private(const struct kind_key *key, size_t index)
{
    return key->kind && key->kind->private_parts >> index & 1 ? key->parts[index] : NULL;
}

/* Reading a value */

bool is_one_word(const struct secret *part)
{
    struct slice text = secret_expose(part);
    for (size_t i = 0; i < text.length; i++) {
        if (text.data[i] <= ' ' || text.data[i] > '~')
            return false;
    }
    return true;
}

struct member_search {
    struct slice value;
    size_t count;
};

static void note_member(void *context, struct slice value, bool exact)
{
    struct member_search *member = context;
    if (exact)
        *member = (struct member_search){value, member->count + 1};
}

struct slice member_find(struct slice json, const char *pointer)
{
    struct member_search member = {0};
    return json_locate(json, slice_of(pointer), note_member, &member) ? member.value : SLICE("");
}

bool check_object(struct slice text, struct error *error)
{
    struct slice whole = member_find(text, "");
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

bool accept_private_key(struct slice given, struct buffer *value, struct error *error)
{
    SCOPED(pem_release) struct pem pem = {0};
    if (!pem_read(&pem, given, error) || !pem_require_key(&pem, error))
        return false;
    /* A key that can already sign is kept byte for byte, so giving it again is no rotation. */
    SCOPED(secret_free) struct secret *as_given = secret_new(given);
    if (as_given && jwt_algorithm(as_given, ERROR_IGNORED))
        buffer_append(value, given);
    else
        pem_append_key(value, &pem);
    return true;
}

static bool find_text(struct slice json, const char *pointer, char *text, size_t size)
{
    struct slice value = member_find(json, pointer);
    value = slice_drop(value, slice_starts_with(value, SLICE("\"")));
    return slice_to_string(slice_trim(slice_cut(&value, '"')), text, size);
}

double member_number(struct slice json, const char *pointer)
{
    char text[2 * MOMENT_TEXT_SIZE];
    char *end = text;
    double number = find_text(json, pointer, text, sizeof text) ? strtod(text, &end) : 0;
    return number > 0 && !*end ? number : 0;
}

int64_t member_moment_ms(struct slice json, const char *pointer)
{
    double number = member_number(json, pointer);
    if (number > 0 && number < epoch_ms_max)
        return (int64_t)(number < epoch_ms_min ? 1000 * number : number);
    char text[2 * MOMENT_TEXT_SIZE];
    int64_t ms = 0;
    bool is_read =
        find_text(json, pointer, text, sizeof text) && moment_parse(text, 0, &ms, ERROR_IGNORED);
    return is_read && ms > 0 ? ms : 0;
}

bool member_read(struct slice json, const char *name, bool required, struct secret **part,
                 struct error *error)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(SECRET_LENGTH_MAX);
    buffer_printf(&text, "/%s", name);
    struct member_search member = {0};
    if (!json_locate(json, buffer_view(&text), note_member, &member))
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
    return *part || error_no_memory(error);
}

/* Signing */

void signing_release(struct signing *signing)
{
    buffer_release(&signing->text);
}

/* All the room is taken at the first use, so that what was kept never moves. */
static bool keep(struct signing *signing, struct slice value, struct slice *kept)
{
    struct buffer *text = &signing->text;
    if (!text->limit) {
        *text = BUFFER_UP_TO(SIGNING_TEXT_MAX);
        if (!buffer_reserve(text, SIGNING_TEXT_MAX))
            return false;
    }
    size_t start = buffer_length(text);
    buffer_append(text, value);
    *kept = slice_drop(buffer_view(text), start);
    return !text->failed;
}

bool signing_set_field(struct signing *signing, struct slice name, const struct buffer *value)
{
    struct field kept;
    return !value->failed && keep(signing, name, &kept.name) &&
           keep(signing, buffer_view(value), &kept.value) &&
           http_set(signing->head, kept.name, kept.value);
}

bool signing_set_target(struct signing *signing, const struct buffer *value)
{
    return !value->failed && keep(signing, buffer_view(value), &signing->head->target);
}

bool signing_note_signature(struct signing *signing, const struct buffer *value)
{
    SCOPED(secret_free) struct secret *signature = secret_new(buffer_view(value));
    const struct matcher_entry entry = {
        .name = signing->secret_name, .value = signature, .source = VALUE_ISSUED};
    return !value->failed && signature && watch_add(signing->watch, &entry, 1, MATCHER_SHARED);
}

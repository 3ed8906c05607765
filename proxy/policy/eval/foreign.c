#include "proxy/policy/eval/internal.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/scan/detect.h"
#include "tokenizer/shape/shape.h"
#include "tokenizer/swap/placeholder.h"

/* It stands for a placeholder in a copy of a text. */
#define MARK SLICE("\n")
#define NAME(text) .name.data = (text), .name.length = sizeof(text) - 1

enum {
    /* The longest in common use, SharedAccessSignature, has 21. */
    SCHEME_LENGTH_MAX = 24
};

static const struct token_parameter {
    struct slot slot;
    bool has_other_uses; /* it also names an object, a page of results or a signed download */
} parameters[] = {
    {{SLOT_QUERY, NAME("access_token")}, false},  {{SLOT_QUERY, NAME("api_key")}, false},
    {{SLOT_QUERY, NAME("api_token")}, false},     {{SLOT_QUERY, NAME("auth_token")}, false},
    {{SLOT_QUERY, NAME("private_token")}, false}, {{SLOT_QUERY, NAME("key")}, true},
    {{SLOT_QUERY, NAME("token")}, true},
};

/* How programs spell a missing value. No service issues these as tokens. */
static bool is_unset(struct slice text)
{
    static const char *const words[] = {"\"\"", "undefined", "null", "none", "nil", NULL};
    return !text.length || slice_is_among_nocase(text, words);
}

/* The schemes are listed, because any other word that stands alone may be a short token. */
bool foreign_is_blank(struct slice value)
{
    static const char *const schemes[] = {"Bearer", "Basic", "token", "ApiKey", "Api-Key", "Key",
                                          "OAuth",  "Bot",   "FlyV1", "SSWS",   "JWT",     NULL};
    value = slice_trim(value);
    struct slice rest = value;
    if (!slice_is_among_nocase(slice_cut_at_any(&rest, " \t"), schemes))
        return is_unset(value);
    if (is_unset(slice_trim(rest)))
        return true;
    SCOPED(buffer_release) struct buffer decoded = BUFFER_UP_TO(value.length);
    if (!slot_decode_basic(value, &decoded) || decoded.failed)
        return false;
    struct slice password = buffer_view(&decoded);
    return is_unset(slice_cut(&password, ':')) && is_unset(password);
}

/* Only letters and digits count, since `accessToken`, `api-key` and `key[]` are in use too. */
static bool is_spelling_of(struct slice written, struct slice name)
{
    written = slice_cut(&written, '[');
    for (size_t i = 0; i < written.length; i++) {
        if (!ascii_is_alnum(written.data[i]))
            continue;
        name = slice_drop(name, slice_starts_with(name, SLICE("_")));
        if (!name.length || ascii_lower(written.data[i]) != name.data[0])
            return false;
        name = slice_drop(name, 1);
    }
    return !name.length;
}

static const struct token_parameter *find_parameter(struct slice name)
{
    for (size_t i = 0; i < COUNT_OF(parameters); i++) {
        if (is_spelling_of(name, parameters[i].slot.name))
            return &parameters[i];
    }
    return NULL;
}

/* Decoded text can hold the mark itself, which must not pass for a placeholder. */
static void append_unmarked(struct buffer *out, struct slice text)
{
    while (slice_contains(text, MARK)) {
        buffer_append(out, slice_cut(&text, MARK.data[0]));
        buffer_append_byte(out, ' ');
    }
    buffer_append(out, text);
}

static void append_marked(struct buffer *out, const struct snapshot *snapshot, struct slice text)
{
    struct slice rest = text;
    for (const struct credential *found; (found = snapshot_next_placeholder(snapshot, &rest));
         text = rest) {
        struct slice passed = slice_take(text, text.length - rest.length);
        passed.length -= placeholder_length_at_end(passed, found->placeholder);
        append_unmarked(out, passed);
        buffer_append(out, MARK);
    }
    append_unmarked(out, text);
}

/*
 * Where ids belong, such as an OAuth client's or an account's, they are as long and as random as
 * tokens. So there only a vendor's form counts, or the public prefix of the secret itself.
 */
static bool has_vendors_token(const struct credential *held, struct slice text)
{
    if (text.length < SHAPE_PRIVATE_MIN)
        return false;
    struct slice prefix = shape_prefix(held->key.parts[0]);
    for (struct slice rest = text; prefix.length && rest.length;) {
        struct slice word = slice_cut_at_any(&rest, " \t\n,;:=\"");
        /* A subprotocol has the key after a dot, as in `openai-insecure-api-key.sk-...`. */
        for (; word.length >= prefix.length + SHAPE_PRIVATE_MIN; slice_cut(&word, '.')) {
            if (slice_starts_with(word, prefix))
                return true;
        }
    }
    return detect_refuses(&(struct scan_rules){.credentials = CREDENTIALS_REFUSED},
                          (struct detect_window){.text = text});
}

/* A long word that stands alone, or that is named as a credential. Other parameters are ids. */
static bool is_token(struct slice word)
{
    if (slice_contains(word, MARK))
        return false;
    struct slice value = word;
    struct slice name = slice_cut(&value, '=');
    bool is_named = value.length && value.data[0] != '='; /* else it is base64's padding */
    return is_named ? find_parameter(name) && value.length >= SHAPE_PRIVATE_MIN
                    : word.length >= SHAPE_PRIVATE_MIN;
}

/* A server may read the first of several credentials, or the last, and overlook the placeholder. */
static bool has_second_token(struct slice text)
{
    /* With no parameters, a comma can only part whole credentials, however short they are. */
    bool is_list = slice_contains(text, SLICE(",")) && !slice_contains(text, SLICE("="));
    for (struct slice rest = text; is_list && rest.length;) {
        struct slice item = slice_trim(slice_cut(&rest, ','));
        if (!foreign_is_blank(item) && !slice_contains(item, MARK))
            return true;
    }
    while (text.length) {
        if (is_token(slice_cut_at_any(&text, " \t,;")))
            return true;
    }
    return false;
}

static struct slice without_scheme(struct slice name, struct slice value)
{
    struct slice rest = value;
    struct slice first = slice_cut(&rest, ' ');
    size_t most = slice_equal_nocase(name, SLICE("Authorization")) ? SCHEME_LENGTH_MAX
                                                                   : SHAPE_PRIVATE_MIN - 1;
    return first.length <= most && !slice_contains(first, SLICE(",")) ? rest : value;
}

/* A secret can have its slot in a header whose purpose is to carry other things too. */
static bool carries_other_things(const struct field *field)
{
    return slice_equal_nocase(field->name, SLICE("Cookie")) ||
           slice_equal_nocase(field->name, SLICE("Sec-WebSocket-Protocol")) ||
           (!slot_is_credential_header(field->name) && slice_starts_with(field->value, SLICE("{")));
}

bool foreign_is_beside(const struct snapshot *snapshot, const struct credential *held,
                       const struct field *field, const struct placeholder_ref *ref)
{
    /* A signature replaces the whole field. */
    if (ref->slot && ref->credential->key.kind->sign)
        return false;
    const struct swap *at = &ref->at;
    SCOPED(buffer_release) struct buffer decoded = BUFFER_UP_TO(field->value.length);
    if (at->site == SWAP_BASIC && !slot_decode_basic(field->value, &decoded))
        return true;
    struct slice whole = at->site == SWAP_BASIC ? buffer_view(&decoded) : field->value;

    SCOPED(buffer_release) struct buffer marked = BUFFER_UP_TO(whole.length + MARK.length);
    append_marked(&marked, snapshot, slice_take(whole, at->offset));
    buffer_append(&marked, MARK);
    append_marked(&marked, snapshot, slice_drop(whole, at->offset + at->length));
    struct slice text = buffer_view(&marked);
    if (marked.failed || has_vendors_token(held, text))
        return true;
    if (at->site == SWAP_FIELD)
        return !carries_other_things(field) && has_second_token(without_scheme(field->name, text));
    /* Where the key goes as the user, the password is a filler such as `x-oauth-basic`. */
    slice_cut(&text, ':');
    return text.length >= SHAPE_PRIVATE_MIN && !slice_contains(text, MARK);
}

/* With the placeholder in another slot, the list is judged as it would be beside it. */
bool foreign_only_names_protocols(const struct credential *held, const struct field *field,
                                  const struct placeholder_refs *refs)
{
    return slice_equal_nocase(field->name, SLICE("Sec-WebSocket-Protocol")) && refs->count &&
           !has_vendors_token(held, field->value);
}

static bool value_is_foreign(const struct snapshot *snapshot, const struct credential *held,
                             const struct token_parameter *parameter, struct slice written)
{
    SCOPED(buffer_release) struct buffer value = BUFFER_UP_TO(written.length);
    SCOPED(buffer_release) struct buffer marked = BUFFER_UP_TO(written.length);
    percent_decode(&value, written);
    append_marked(&marked, snapshot, buffer_view(&value));
    struct slice text = buffer_view(&marked);
    if (value.failed || marked.failed || has_vendors_token(held, text))
        return true;
    if (parameter->has_other_uses || foreign_is_blank(text))
        return false;
    /* Outside its slots a placeholder is plain text, which is never refused. */
    return !slice_contains(text, MARK) || has_second_token(text);
}

const struct slot *foreign_find_parameter(const struct snapshot *snapshot,
                                          const struct credential *held, struct slice target)
{
    slice_cut(&target, '?');
    SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(target.length);
    for (struct field field; slot_next_parameter(&target, &field);) {
        buffer_clear(&name);
        percent_decode(&name, field.name);
        if (name.failed)
            return &parameters->slot;
        const struct token_parameter *parameter = find_parameter(buffer_view(&name));
        if (parameter && value_is_foreign(snapshot, held, parameter, field.value))
            return &parameter->slot;
    }
    return NULL;
}

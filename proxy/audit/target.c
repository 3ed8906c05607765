#include "proxy/audit/target.h"

#include "tokenizer/base/ascii.h"

enum {
    NAME_KEPT_MAX = 64
};

/* Both are compared with a name's letters and digits alone: `X-Amz-Signature`, `api_key`. */
static const char *const CREDENTIAL_NAMES[] = {
    "key", "sig", "code", "auth", "pass", "pwd", "jwt", "sas", "hmac", "otp", "ticket", "appid",
};
static const char *const CREDENTIAL_ENDINGS[] = {
    "token",      "secret",        "password",  "passwd",       "signature", "apikey",
    "accesskey",  "secretkey",     "authkey",   "privatekey",   "appkey",    "subscriptionkey",
    "credential", "authorization", "assertion", "codeverifier", "sessionid", "credentials",
};

/* Decodes escapes, folds case and drops punctuation. Of a long name it keeps the end. */
static struct slice simplify(struct slice name, char space[static NAME_KEPT_MAX])
{
    if (name.length > NAME_KEPT_MAX)
        name = slice_drop(name, name.length - NAME_KEPT_MAX);
    size_t length = 0;
    for (size_t i = 0; i < name.length; i++) {
        char c = name.data[i];
        if (c == '%' && i + 2 < name.length && ascii_hex_value(name.data[i + 1]) >= 0 &&
            ascii_hex_value(name.data[i + 2]) >= 0) {
            c = (char)(ascii_hex_value(name.data[i + 1]) * 16 + ascii_hex_value(name.data[i + 2]));
            i += 2;
        }
        if (ascii_is_alnum(c))
            space[length++] = ascii_lower(c);
    }
    return (struct slice){space, length};
}

static bool names_credential(struct slice name)
{
    char space[NAME_KEPT_MAX];
    struct slice simple = simplify(name, space);
    for (size_t i = 0; i < COUNT_OF(CREDENTIAL_NAMES); i++) {
        if (slice_equal(simple, slice_of(CREDENTIAL_NAMES[i])))
            return true;
    }
    for (size_t i = 0; i < COUNT_OF(CREDENTIAL_ENDINGS); i++) {
        if (slice_ends_with(simple, slice_of(CREDENTIAL_ENDINGS[i])))
            return true;
    }
    return false;
}

/* The offset of the first of `stops`, or the length. */
static size_t span_until(struct slice text, const char *stops)
{
    for (; *stops; stops++)
        text = slice_take(text, slice_find_byte(text, *stops));
    return text.length;
}

static bool append_fitting(struct buffer *out, struct slice text)
{
    size_t room = out->limit - buffer_length(out);
    buffer_append(out, slice_take(text, room));
    return text.length <= room;
}

/* Only a malformed request's target has any, but such a request is recorded too. */
static bool mask_user(struct buffer *out, struct slice *target)
{
    size_t start = slice_find_byte(*target, '/');
    if (!start || !slice_starts_with(slice_drop(*target, start), SLICE("//")))
        return true;
    start += 2;
    size_t end = start + span_until(slice_drop(*target, start), "/?#");
    while (end > start && target->data[end - 1] != '@')
        end--;
    if (end == start)
        return true;
    struct slice scheme = slice_take(*target, start);
    *target = slice_drop(*target, end);
    return append_fitting(out, scheme) && append_fitting(out, SLICE("***@"));
}

bool audit_target_mask(struct buffer *out, struct slice target)
{
    bool fits = mask_user(out, &target);
    bool is_parameter = false;
    bool in_path = true;
    while (fits && target.length) {
        /* Nothing past the room that is left can be kept, so there is no need to search it. */
        size_t end = span_until(slice_take(target, out->limit + 1), "?&;#");
        size_t equals = slice_find_byte(slice_take(target, end), '=');
        if (is_parameter && equals + 1 < end && names_credential(slice_take(target, equals))) {
            /* A path's parameter must not hide the segments or the query after it. */
            end = span_until(target, in_path ? "&/?" : "&");
            fits = append_fitting(out, slice_take(target, equals + 1)) &&
                   append_fitting(out, SLICE("***"));
        } else {
            fits = append_fitting(out, slice_take(target, end));
        }
        struct slice separator = slice_take(slice_drop(target, end), 1);
        fits = fits && append_fitting(out, separator);
        in_path &= span_until(separator, "?#") != 0;
        target = slice_drop(target, end + 1);
        is_parameter = true;
    }
    return fits;
}

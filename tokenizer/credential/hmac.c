/* The kind `hmac`: the value is a key that signs the body into a header, as webhooks want it. */
#include "tokenizer/crypto/hmac.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/credential/internal.h"
#include "tokenizer/swap/slot.h"

enum {
    FORMAT_MAX = 256,
    SIGNATURE_MAX = 2 * HASH_SIZE_MAX,
};

struct hmac_format {
    struct slice before, after;
    void (*encode)(struct buffer *out, struct slice bytes);
};

static bool parse_format(const char *text, struct hmac_format *format)
{
    struct slice rest = slice_of(text);
    if (http_has_control(rest) || slice_contains(rest, SLICE("\t")) || rest.length > FORMAT_MAX ||
        !slice_contains(rest, SLICE("}")))
        return false;
    format->before = slice_cut(&rest, '{');
    struct slice word = slice_cut(&rest, '}');
    format->after = rest;
    format->encode = slice_equal(word, SLICE("hex")) ? hex_encode : base64_encode;
    return (slice_equal(word, SLICE("hex")) || slice_equal(word, SLICE("base64"))) &&
           !slice_contains(rest, SLICE("{"));
}

static bool check_format(const char *text, struct error *error)
{
    struct hmac_format format;
    return parse_format(text, &format) ||
           error_set(error, "expected a line with one {hex} or {base64}, as in sha256={hex}");
}

static bool check_hash(const char *text, struct error *error)
{
    enum hash hash;
    return hash_parse(slice_of(text), &hash) ||
           error_set(error, "expected sha1, sha256, sha384 or sha512");
}

static bool sign(const struct kind_key *key, struct signing *signing)
{
    const char *hash_name = kind_option_at(key->options, "hash", 0);
    const char *format_text = kind_option_at(key->options, "signature", 0);
    enum hash hash;
    struct hmac_format format;
    struct slot slot;
    if (!hash_parse(slice_of(hash_name ? hash_name : "sha256"), &hash) ||
        !parse_format(format_text ? format_text : "{hex}", &format) || key->slots->count != 1 ||
        !slot_parse(slice_of(key->slots->items[0]), &slot, ERROR_IGNORED) ||
        slot.kind != SLOT_HEADER)
        return false;

    SCOPED(buffer_release) struct buffer mac = BUFFER_UP_TO(HASH_SIZE_MAX);
    SCOPED(buffer_release) struct buffer signature = BUFFER_UP_TO(SIGNATURE_MAX);
    SCOPED(buffer_release) struct buffer value = BUFFER_UP_TO(FORMAT_MAX + SIGNATURE_MAX);
    hmac_append(&mac, hash, secret_expose(key->parts[0]), signing->body);
    format.encode(&signature, buffer_view(&mac));
    buffer_append(&value, format.before);
    buffer_append(&value, buffer_view(&signature));
    buffer_append(&value, format.after);
    return !mac.failed && signing_note_signature(signing, &signature) &&
           signing_set_field(signing, slot.name, &value);
}

const struct kind hmac_kind = {
    .name = "hmac",
    .options =
        (const struct kind_option[]){
            {"hash", .check = check_hash},
            {"signature", .check = check_format},
            {0},
        },
    .private_parts = 1,
    .always_injects = true,
    .sign = sign,
};

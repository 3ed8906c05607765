#include "tokenizer/swap/placeholder.h"

#include <openssl/rand.h>
#include <string.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/secret_private.h"
#include "tokenizer/shape/shape.h"

#define MARKER SLICE("coatcheck")

enum {
    RANDOM_LENGTH_MIN = 8,
    SIGNATURE_LENGTH_MIN = 32,
};

static bool append_random(struct buffer *out, size_t count)
{
    while (count) {
        unsigned char bytes[128];
        if (RAND_bytes(bytes, sizeof bytes) != 1)
            return false;
        for (size_t i = 0; i < sizeof bytes && count; i++) {
            char c = (char)(bytes[i] & 0x7f);
            if (ascii_is_alnum(c)) {
                buffer_append_byte(out, c);
                count--;
            }
        }
    }
    return !out->failed;
}

bool placeholder_make(const struct secret *value, struct buffer *out)
{
    struct slice prefix = shape_prefix(value);
    size_t fixed = prefix.length + MARKER.length;
    size_t length = secret_length(value);
    buffer_append(out, prefix);
    buffer_append(out, MARKER);
    return append_random(out,
                         length > fixed + RANDOM_LENGTH_MIN ? length - fixed : RANDOM_LENGTH_MIN);
}

/* Empty unless it is one of ours. */
static struct slice signature_of(struct slice placeholder)
{
    size_t claims = shape_jwt_claims(placeholder).length;
    struct slice signature = slice_drop(placeholder, claims);
    bool is_ours =
        claims && signature.length >= SIGNATURE_LENGTH_MIN && slice_starts_with(signature, MARKER);
    return is_ours ? signature : SLICE("");
}

bool placeholder_make_jwt(const struct secret *value, struct slice earlier, struct buffer *out)
{
    struct slice claims = shape_jwt_claims(secret_expose(value));
    buffer_append(out, claims);
    struct slice kept = signature_of(earlier);
    if (kept.length) {
        buffer_append(out, kept);
        return !out->failed;
    }
    /* Strict decoders refuse a lone last character, and bits left over (RFC 4648 section 3.5). */
    size_t length = secret_length(value) - claims.length;
    length = length < SIGNATURE_LENGTH_MIN ? SIGNATURE_LENGTH_MIN : length - (length % 4 == 1);
    buffer_append(out, MARKER);
    bool made = append_random(out, length - MARKER.length - 1);
    buffer_append_byte(out, 'A');
    return made && !out->failed;
}

size_t placeholder_length_at_end(struct slice text, struct slice placeholder)
{
    if (slice_ends_with(text, placeholder))
        return placeholder.length;
    /* The dot comes first, so that text made of signatures alone is not walked again and again. */
    const char *dot = memrchr(placeholder.data, '.', placeholder.length);
    if (!dot || !slice_ends_with(text, slice_drop(placeholder, (size_t)(dot - placeholder.data))))
        return 0;
    struct slice signature = signature_of(placeholder);
    if (!signature.length)
        return 0;
    size_t start = text.length - signature.length;
    for (size_t dots = 0; start; start--) {
        char c = text.data[start - 1];
        dots += c == '.';
        if (dots > 2 || (!ascii_is_alnum(c) && !ascii_is_one_of(c, ".-_=")))
            break;
    }
    struct slice found = slice_drop(text, start);
    return signature_of(found).length == signature.length ? found.length : 0;
}

bool placeholder_check(struct slice text, struct error *error)
{
    if (text.length < PLACEHOLDER_LENGTH_MIN || text.length > PLACEHOLDER_LENGTH_MAX)
        return error_set(error, "a placeholder must be %d to %d characters long",
                         PLACEHOLDER_LENGTH_MIN, PLACEHOLDER_LENGTH_MAX);
    /* It serves as a mask too, so it must be harmless inside a JSON string or a header. */
    if (!shape_is_made_of(text, "-._~:+/=@|!$* ") || slice_trim(text).length < text.length)
        return error_set(error, "a placeholder may hold only letters, digits, inner spaces and %s",
                         "- . _ ~ : + / = @ | ! $ *");
    return true;
}

struct revealer {
    struct slice text;
    bool holds_long, holds_short;
};

static void look_for_part(void *context, const struct shape_block *block)
{
    struct revealer *revealer = context;
    if (block->is_short) {
        revealer->holds_short |= slice_contains(revealer->text, block->text);
        return;
    }
    /*
     * Only operators see the answer, so no agent can test guesses with it. Any stretch of the part
     * may therefore count, wherever its blocks end.
     */
    struct slice rest = {block->text.data, block->text.length + block->after};
    for (size_t i = 0; i < block->text.length && i + SHAPE_PRIVATE_MIN <= rest.length; i++)
        revealer->holds_long |=
            slice_contains(revealer->text, slice_take(slice_drop(rest, i), SHAPE_PRIVATE_MIN));
}

bool placeholder_reveals(struct slice text, const struct secret *value)
{
    struct revealer revealer = {.text = text};
    struct shape shape = shape_read(secret_expose(value), look_for_part, &revealer);
    return shape.failed || (shape.has_long_part ? revealer.holds_long : revealer.holds_short) ||
           slice_contains(text, secret_expose(value));
}

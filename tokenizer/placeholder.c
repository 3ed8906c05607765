#include "tokenizer/placeholder.h"

#include <openssl/rand.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/shape.h"

#define MARKER SLICE("coatcheck")

enum {
    RANDOM_LENGTH_MIN = 8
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

bool placeholder_check(struct slice text, struct error *error)
{
    if (text.length < PLACEHOLDER_LENGTH_MIN || text.length > PLACEHOLDER_LENGTH_MAX)
        return error_set(error, "a placeholder must be %d to %d characters long",
                         PLACEHOLDER_LENGTH_MIN, PLACEHOLDER_LENGTH_MAX);
    /* It serves as a mask too, so it must be harmless inside a JSON string or a header. */
    for (size_t i = 0; i < text.length; i++) {
        bool is_inner_space = text.data[i] == ' ' && i > 0 && i + 1 < text.length;
        if (!ascii_is_alnum(text.data[i]) && !ascii_is_one_of(text.data[i], "-._~:+/=@|!$*") &&
            !is_inner_space)
            return error_set(error,
                             "a placeholder may hold only letters, digits, inner spaces and %s",
                             "- . _ ~ : + / = @ | ! $ *");
    }
    return true;
}

bool placeholder_reveals(struct slice text, const struct secret *value)
{
    struct slice whole = secret_expose(value);
    struct slice rest = slice_drop(whole, shape_prefix(value).length);
    for (; rest.length >= SHAPE_PRIVATE_MIN; rest = slice_drop(rest, 1)) {
        if (slice_contains(text, slice_take(rest, SHAPE_PRIVATE_MIN)))
            return true;
    }
    return slice_contains(text, whole);
}

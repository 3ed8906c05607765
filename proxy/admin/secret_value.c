#include "proxy/admin/secret_value.h"

#include <limits.h>

#include "proxy/policy/model/kind.h"

enum {
    ASCII_MAX = 0x7f
};

/* Windows PowerShell's `>` writes UTF-16. Beyond ASCII, which bytes are meant is a guess. */
static bool narrow_utf16(struct buffer *input, bool little_endian, struct error *error)
{
    char *bytes = buffer_bytes(input);
    size_t length = buffer_length(input);
    for (size_t i = 2; i < length; i += 2) {
        if (length % 2 || bytes[i + little_endian] || !bytes[i + !little_endian] ||
            (unsigned char)bytes[i + !little_endian] > ASCII_MAX)
            return error_set(error, "the value looks like UTF-16 or UTF-32; save it as UTF-8");
        bytes[i / 2 - 1] = bytes[i + !little_endian];
    }
    buffer_truncate(input, length / 2 - 1);
    return true;
}

/* An RSA key in DER states its length, so its last byte is its own, even if that is a line end. */
static bool is_whole_der(struct slice bytes)
{
    const unsigned char *head = (const unsigned char *)bytes.data;
    return bytes.length > 4 && slice_starts_with(bytes, SLICE("\x30\x82")) &&
           (size_t)(head[2] << CHAR_BIT | head[3]) == bytes.length - 4;
}

/* Removes what an editor or a shell puts around a value: a byte order mark, and one line end. */
static bool unwrap(struct buffer *input, struct error *error)
{
    struct slice text = buffer_view(input);
    if (is_whole_der(text))
        return true;
    bool little_endian = slice_starts_with(text, SLICE("\xff\xfe"));
    if (little_endian || slice_starts_with(text, SLICE("\xfe\xff"))) {
        if (!narrow_utf16(input, little_endian, error))
            return false;
    } else if (slice_starts_with(text, SLICE("\xef\xbb\xbf"))) {
        buffer_drain(input, 3);
    }
    text = buffer_view(input);
    if (slice_ends_with(text, SLICE("\r\n")))
        buffer_truncate(input, text.length - 2);
    else if (slice_ends_with(text, SLICE("\n")))
        buffer_truncate(input, text.length - 1);
    return true;
}

static bool check_length(const struct buffer *input, struct error *error)
{
    size_t length = buffer_length(input);
    if (input->failed || length > SECRET_LENGTH_MAX)
        return error_set(error, "the value is too long: the limit is 16 KiB");
    if (!length)
        return error_set(error, "the value is empty");
    return length >= SECRET_LENGTH_MIN ||
           error_set(error, "the value is too short: it needs at least %d bytes",
                     SECRET_LENGTH_MIN);
}

struct secret *value_from_input(struct buffer *input, struct error *error)
{
    if ((!input->failed && !unwrap(input, error)) || !check_length(input, error))
        return NULL;
    struct secret *value = secret_new(buffer_view(input));
    if (!value)
        error_no_memory(error);
    return value;
}

bool secret_value_is_guardable(const struct secret_record *secret, const struct secret *value,
                               struct error *warning)
{
    SCOPED(kind_key_release) struct kind_key key = {0};
    /* White space around a document, or in a key file, is no mistake. */
    return !kind_key_read(&key, secret, value, ERROR_IGNORED) || key.kind->read ||
           mistake_check_guardable(value, key.kind == &static_kind && !secret->guard_only, warning);
}

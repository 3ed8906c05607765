#include "tokenizer/secret_private.h"

#include <openssl/crypto.h>
#include <sodium.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"

struct secret {
    atomic_size_t references;
    size_t length;
    char bytes[];
};

struct secret *secret_new(struct slice value)
{
    struct secret *secret = malloc(sizeof *secret + value.length);
    if (!secret)
        return NULL;
    atomic_init(&secret->references, 1);
    secret->length = value.length;
    if (value.length)
        memcpy(secret->bytes, value.data, value.length);
    return secret;
}

struct secret *secret_retain(const struct secret *secret)
{
    struct secret *shared = (struct secret *)secret;
    if (shared)
        atomic_fetch_add_explicit(&shared->references, 1, memory_order_relaxed);
    return shared;
}

void secret_free(struct secret **secret)
{
    struct secret *self = *secret;
    *secret = NULL;
    if (!self || atomic_fetch_sub_explicit(&self->references, 1, memory_order_acq_rel) > 1)
        return;
    explicit_bzero(self->bytes, self->length);
    free(self);
}

size_t secret_length(const struct secret *secret)
{
    return secret->length;
}

struct slice secret_expose(const struct secret *secret)
{
    return (struct slice){secret->bytes, secret->length};
}

bool secret_equal(const struct secret *a, const struct secret *b)
{
    return b && secret_equal_bytes(a, secret_expose(b));
}

bool secret_equal_bytes(const struct secret *secret, struct slice bytes)
{
    return secret && secret->length == bytes.length &&
           CRYPTO_memcmp(secret->bytes, bytes.data, bytes.length) == 0;
}

void secret_digest(const struct secret *secret, unsigned char digest[static SECRET_DIGEST_SIZE])
{
    crypto_generichash(digest, SECRET_DIGEST_SIZE, (const unsigned char *)secret->bytes,
                       secret->length, NULL, 0);
}

static const char *check_for_header(struct slice value)
{
    struct slice trimmed = slice_trim(value);
    if (slice_ends_with(trimmed, SLICE("\n")) || slice_ends_with(trimmed, SLICE("\r")))
        return "the value ends in a blank line or a stray CR, a control character that cannot go "
               "into a header; only one final LF or CRLF is dropped";
    for (size_t i = 0; i < value.length; i++) {
        if (ascii_is_control(value.data[i]))
            return "the value holds a control character, such as a line break, so it cannot go "
                   "into a header";
    }
    return NULL;
}

const char *secret_check_form(const struct secret *secret, enum secret_form form)
{
    struct slice value = secret_expose(secret);
    if (form == SECRET_FOR_HEADER)
        return check_for_header(value);
    if (form == SECRET_FOR_JSON)
        return utf8_is_valid(value) ? NULL : "the value is not UTF-8, so it cannot go into JSON";
    return slice_contains(value, SLICE(":")) ? NULL : "the value is not USER:PASSWORD";
}

void secret_append(struct buffer *out, const struct secret *secret, enum secret_encoding encoding)
{
    if (encoding == SECRET_AS_BASE64)
        base64_encode(out, secret_expose(secret));
    else
        percent_encode(out, secret_expose(secret), "");
}

void secret_replace(struct buffer *text, const struct secret *secret, struct slice replacement)
{
    buffer_replace(text, secret_expose(secret), replacement);
}

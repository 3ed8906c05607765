#include "tokenizer/crypto/hmac.h"

#include <openssl/evp.h>
#include <string.h>

static const char *const names[] = {
    [HASH_SHA1] = "sha1",
    [HASH_SHA256] = "sha256",
    [HASH_SHA384] = "sha384",
    [HASH_SHA512] = "sha512",
};

bool hash_parse(struct slice name, enum hash *hash)
{
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (slice_equal(name, slice_of(names[i]))) {
            *hash = (enum hash)i;
            return true;
        }
    }
    return false;
}

void hash_append(struct buffer *out, enum hash hash, struct slice message)
{
    unsigned char digest[HASH_SIZE_MAX];
    size_t size = 0;
    if (!EVP_Q_digest(NULL, names[hash], NULL, message.data, message.length, digest, &size))
        out->failed = true;
    buffer_append(out, (struct slice){(const char *)digest, size});
}

void hmac_append(struct buffer *out, enum hash hash, struct slice key, struct slice message)
{
    unsigned char mac[HASH_SIZE_MAX];
    size_t size = 0;
    /* To OpenSSL a NULL key is a missing one, not an empty one. */
    if (!EVP_Q_mac(NULL, "HMAC", NULL, names[hash], NULL, key.length ? key.data : "", key.length,
                   (const unsigned char *)message.data, message.length, mac, sizeof mac, &size))
        out->failed = true;
    buffer_append(out, (struct slice){(const char *)mac, size});
    explicit_bzero(mac, sizeof mac);
}

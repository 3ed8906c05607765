#include "proxy/sandbox/java_store.h"

#include <limits.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <stdio.h>

enum {
    JKS_VERSION = 2,
    TAG_TRUSTED_CERTIFICATE = 2,
    ALIAS_SIZE = 16,
};

static const uint32_t jks_magic = 0xfeedfeed;

/* The format's checksum starts from the password in UTF-16 and this fixed phrase. */
static const char checksum_seed[] = "\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite";

static void append_big_endian(struct buffer *out, uint64_t number, size_t size)
{
    while (size--)
        buffer_append_byte(out, (char)(number >> (size * CHAR_BIT)));
}

static void append_string(struct buffer *out, struct slice text)
{
    append_big_endian(out, text.length, sizeof(uint16_t));
    buffer_append(out, text);
}

void java_store_add(struct java_store *store, struct slice der)
{
    char alias[ALIAS_SIZE];
    (void)snprintf(alias, sizeof alias, "root%u", store->count++);
    append_big_endian(&store->entries, TAG_TRUSTED_CERTIFICATE, sizeof(uint32_t));
    append_string(&store->entries, slice_of(alias));
    append_big_endian(&store->entries, 0, sizeof(uint64_t)); /* when it was added */
    append_string(&store->entries, SLICE("X.509"));
    append_big_endian(&store->entries, der.length, sizeof(uint32_t));
    buffer_append(&store->entries, der);
}

bool java_store_write(const struct java_store *store, struct buffer *out)
{
    SCOPED(buffer_release) struct buffer summed = BUFFER_UP_TO(out->limit);
    struct slice seed = {checksum_seed, sizeof checksum_seed - 1};
    buffer_append(&summed, seed);
    append_big_endian(&summed, jks_magic, sizeof(uint32_t));
    append_big_endian(&summed, JKS_VERSION, sizeof(uint32_t));
    append_big_endian(&summed, store->count, sizeof(uint32_t));
    buffer_append(&summed, buffer_view(&store->entries));

    unsigned char checksum[SHA_DIGEST_LENGTH];
    struct slice bytes = buffer_view(&summed);
    if (store->entries.failed || summed.failed ||
        !EVP_Digest(bytes.data, bytes.length, checksum, NULL, EVP_sha1(), NULL))
        return false;
    buffer_append(out, slice_drop(bytes, seed.length));
    buffer_append(out, (struct slice){(const char *)checksum, sizeof checksum});
    return !out->failed;
}

void java_store_release(struct java_store *store)
{
    buffer_release(&store->entries);
}

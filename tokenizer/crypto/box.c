#include "tokenizer/crypto/box.h"

#include <sodium.h>
#include <stdlib.h>

#include "tokenizer/base/encode.h"

_Static_assert(BOX_KEY_SIZE == crypto_box_PUBLICKEYBYTES, "a seal key is a public key");
_Static_assert(BOX_KEY_SIZE == crypto_box_SECRETKEYBYTES, "an open key is a secret key");

struct open_key {
    unsigned char bytes[BOX_KEY_SIZE];
    struct seal_key seal_key;
};

struct open_key *open_key_parse(struct slice hex)
{
    struct open_key *key = sodium_init() >= 0 ? malloc(sizeof *key) : NULL;
    if (key && (!hex_decode(key->bytes, sizeof key->bytes, hex) ||
                crypto_scalarmult_base(key->seal_key.bytes, key->bytes) != 0))
        open_key_free(&key);
    return key;
}

bool seal_key_parse(struct slice hex, struct seal_key *key)
{
    return hex_decode(key->bytes, sizeof key->bytes, hex);
}

void open_key_append(struct buffer *hex, const struct open_key *key)
{
    hex_encode(hex, (struct slice){(const char *)key->bytes, sizeof key->bytes});
}

bool open_key_generate(struct buffer *hex)
{
    struct open_key key;
    if (sodium_init() < 0 || crypto_box_keypair(key.seal_key.bytes, key.bytes) != 0)
        return false;
    open_key_append(hex, &key);
    sodium_memzero(&key, sizeof key);
    return !hex->failed;
}

const struct seal_key *open_key_seal_key(const struct open_key *key)
{
    return &key->seal_key;
}

void open_key_free(struct open_key **key)
{
    if (*key)
        sodium_memzero(*key, sizeof **key);
    free(*key);
    *key = NULL;
}

bool box_seal(struct buffer *out, const struct seal_key *key, struct slice content)
{
    size_t size = content.length + crypto_box_SEALBYTES;
    SCOPED(buffer_release) struct buffer box = BUFFER_UP_TO(size);
    unsigned char *room = (unsigned char *)buffer_reserve(&box, size);
    if (!room || sodium_init() < 0 ||
        crypto_box_seal(room, (const unsigned char *)content.data, content.length, key->bytes) != 0)
        return false;
    buffer_commit(&box, size);
    base64_encode(out, buffer_view(&box));
    return !out->failed;
}

const char *box_open(struct buffer *out, const struct open_key *key, struct slice box)
{
    SCOPED(buffer_release) struct buffer decoded = BUFFER_UP_TO(box.length);
    if (!base64_decode(&decoded, box))
        return "it is not base64";
    struct slice bytes = buffer_view(&decoded);
    if (bytes.length <= crypto_box_SEALBYTES)
        return "it is too short";
    size_t size = bytes.length - crypto_box_SEALBYTES;
    unsigned char *room = (unsigned char *)buffer_reserve(out, size);
    if (!room)
        return "it is too long";
    if (crypto_box_seal_open(room, (const unsigned char *)bytes.data, bytes.length,
                             key->seal_key.bytes, key->bytes) != 0)
        return "it was sealed with another key, or is damaged";
    buffer_commit(out, size);
    return NULL;
}

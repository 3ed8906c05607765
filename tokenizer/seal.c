#include "tokenizer/seal.h"

#include <limits.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <stdlib.h>
#include <string.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"

/*
 * A sealed value is base64 of: version, nonce, ciphertext, tag. The version and the binding are
 * authenticated with it. Random nonces are good for 2^32 values (NIST SP 800-38D, section 8.3).
 */
enum {
    SEAL_VERSION = 1,
    KEY_SIZE = 32,
    NONCE_SIZE = 12,
    TAG_SIZE = 16,
    HEAD_SIZE = 1 + NONCE_SIZE,
    OVERHEAD = HEAD_SIZE + TAG_SIZE,
    SEALED_MAX = 1024 * 1024,
};

struct master_key {
    unsigned char bytes[KEY_SIZE];
};

bool master_key_generate(struct buffer *text)
{
    unsigned char bytes[KEY_SIZE];
    if (RAND_priv_bytes(bytes, sizeof bytes) != 1)
        return false;
    hex_encode(text, (struct slice){(const char *)bytes, sizeof bytes});
    buffer_append_byte(text, '\n');
    explicit_bzero(bytes, sizeof bytes);
    return !text->failed;
}

struct master_key *master_key_parse(struct slice text)
{
    if (slice_starts_with(text, SLICE("\xef\xbb\xbf")))
        text = slice_drop(text, 3);
    while (text.length && ascii_is_one_of(text.data[text.length - 1], " \t\r\n"))
        text.length--;

    struct master_key *key = malloc(sizeof *key);
    if (key && !hex_decode(key->bytes, sizeof key->bytes, slice_trim(text)))
        master_key_free(&key);
    return key;
}

void master_key_free(struct master_key **key)
{
    if (*key)
        explicit_bzero(*key, sizeof **key);
    free(*key);
    *key = NULL;
}

static void cipher_free(EVP_CIPHER_CTX **cipher)
{
    EVP_CIPHER_CTX_free(*cipher);
    *cipher = NULL;
}

/* With no `out`, the bytes are authenticated only. */
static bool cipher_update(EVP_CIPHER_CTX *cipher, void *out, struct slice in)
{
    int size = 0;
    return !in.length ||
           (in.length <= INT_MAX &&
            EVP_CipherUpdate(cipher, out, &size, (const unsigned char *)in.data, (int)in.length));
}

static bool cipher_finish(EVP_CIPHER_CTX *cipher)
{
    unsigned char nothing[EVP_MAX_BLOCK_LENGTH];
    int size = 0;
    return EVP_CipherFinal_ex(cipher, nothing, &size) == 1;
}

static EVP_CIPHER_CTX *cipher_start(const struct master_key *key, const char head[static HEAD_SIZE],
                                    struct slice binding, bool encrypt)
{
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    const unsigned char *nonce = (const unsigned char *)head + 1;
    if (!cipher ||
        !EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, key->bytes, nonce, encrypt) ||
        !cipher_update(cipher, NULL, (struct slice){head, 1}) ||
        !cipher_update(cipher, NULL, binding))
        cipher_free(&cipher);
    return cipher;
}

bool seal_secret(const struct master_key *key, struct slice binding, const struct secret *value,
                 struct buffer *sealed)
{
    struct slice plain = secret_expose(value);
    SCOPED(buffer_release) struct buffer raw = BUFFER_UP_TO(SEALED_MAX);
    char *head = buffer_reserve(&raw, plain.length + OVERHEAD);
    if (!head)
        return false;
    buffer_commit(&raw, plain.length + OVERHEAD);
    head[0] = SEAL_VERSION;
    if (RAND_bytes((unsigned char *)head + 1, NONCE_SIZE) != 1)
        return false;

    char *body = head + HEAD_SIZE;
    SCOPED(cipher_free) EVP_CIPHER_CTX *cipher = cipher_start(key, head, binding, true);
    if (!cipher || !cipher_update(cipher, body, plain) || !cipher_finish(cipher) ||
        EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, TAG_SIZE, body + plain.length) != 1)
        return false;
    base64_encode(sealed, buffer_view(&raw));
    return !sealed->failed;
}

struct secret *seal_open(const struct master_key *key, struct slice binding, struct slice sealed)
{
    SCOPED(buffer_release) struct buffer raw = BUFFER_UP_TO(SEALED_MAX);
    if (!base64_decode(&raw, sealed) || raw.failed || buffer_length(&raw) < OVERHEAD)
        return NULL;
    char *head = buffer_bytes(&raw);
    if (head[0] != SEAL_VERSION)
        return NULL;

    /* In place, so that the buffer wipes the plaintext whether or not the tag holds. */
    char *body = head + HEAD_SIZE;
    struct slice text = {body, buffer_length(&raw) - OVERHEAD};
    SCOPED(cipher_free) EVP_CIPHER_CTX *cipher = cipher_start(key, head, binding, false);
    if (!cipher || !cipher_update(cipher, body, text) ||
        EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, TAG_SIZE, body + text.length) != 1 ||
        !cipher_finish(cipher))
        return NULL;
    return secret_new(text);
}

#include "tokenizer/crypto/encrypt.h"

#include <limits.h>
#include <openssl/evp.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"

enum {
    KEY_SIZE = 32,
    TAG_SIZE = 16,
    OVERHEAD = ENCRYPT_NONCE_SIZE + TAG_SIZE,
};

/* Each use has a key of its own, so nothing that is made for one can pass for another. */
struct master_key {
    unsigned char given[KEY_SIZE]; /* format 3 encrypted with it directly */
    unsigned char for_cipher[KEY_SIZE], for_hash[KEY_SIZE];
};

static const unsigned char *bytes_of(struct slice text)
{
    return (const unsigned char *)(text.data ? text.data : "");
}

bool master_key_generate(struct buffer *text)
{
    char bytes[KEY_SIZE];
    if (sodium_init() < 0)
        return false;
    randombytes_buf(bytes, sizeof bytes);
    hex_encode(text, (struct slice){bytes, sizeof bytes});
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

    struct master_key *key = sodium_init() < 0 ? NULL : malloc(sizeof *key);
    if (key && (!hex_decode(key->given, KEY_SIZE, slice_trim(text)) ||
                crypto_kdf_derive_from_key(key->for_cipher, KEY_SIZE, 1, "coatchck", key->given) ||
                crypto_kdf_derive_from_key(key->for_hash, KEY_SIZE, 2, "coatchck", key->given)))
        master_key_free(&key);
    return key;
}

struct master_key *master_key_copy(const struct master_key *key)
{
    struct master_key *copy = malloc(sizeof *copy);
    if (copy)
        *copy = *key;
    return copy;
}

void master_key_free(struct master_key **key)
{
    if (*key)
        explicit_bzero(*key, sizeof **key);
    free(*key);
    *key = NULL;
}

bool encrypt(const struct master_key *key, struct slice context, struct slice plain,
             struct buffer *out)
{
    unsigned char *nonce = (unsigned char *)buffer_reserve(out, plain.length + OVERHEAD);
    if (!nonce)
        return false;
    randombytes_buf(nonce, ENCRYPT_NONCE_SIZE);
    crypto_aead_xchacha20poly1305_ietf_encrypt(nonce + ENCRYPT_NONCE_SIZE, NULL, bytes_of(plain),
                                               plain.length, bytes_of(context), context.length,
                                               NULL, nonce, key->for_cipher);
    buffer_commit(out, plain.length + OVERHEAD);
    return true;
}

/* libsodium checks the tag before it writes any plaintext. */
bool decrypt(const struct master_key *key, struct slice context, struct slice ciphertext,
             struct buffer *out)
{
    if (ciphertext.length < OVERHEAD)
        return false;
    size_t length = ciphertext.length - OVERHEAD;
    struct slice body = slice_drop(ciphertext, ENCRYPT_NONCE_SIZE);
    unsigned char *room = (unsigned char *)buffer_reserve(out, length ? length : 1);
    if (!room || crypto_aead_xchacha20poly1305_ietf_decrypt(
                     room, NULL, NULL, bytes_of(body), body.length, bytes_of(context),
                     context.length, bytes_of(ciphertext), key->for_cipher) != 0)
        return false;
    buffer_commit(out, length);
    return true;
}

void master_key_hash(const struct master_key *key, struct slice context, struct slice bytes,
                     unsigned char hash[static MASTER_HASH_SIZE])
{
    /* The context is hashed into a key, so no context can run on into the bytes. */
    unsigned char inner[KEY_SIZE];
    crypto_generichash(inner, sizeof inner, bytes_of(context), context.length, key->for_hash,
                       KEY_SIZE);
    crypto_generichash(hash, MASTER_HASH_SIZE, bytes_of(bytes), bytes.length, inner, sizeof inner);
    explicit_bzero(inner, sizeof inner);
}

/*
 * A value of format 3 is a label, a nonce, a ciphertext of AES-256-GCM and its tag. The label is a
 * mark and the SHA-256 of the context, and is authenticated with the rest.
 */
#define FORMAT_3_MARK "\x49\xe6\xa5\x79\xdd\x36"

enum {
    FORMAT_3_MARK_SIZE = sizeof FORMAT_3_MARK - 1,
    FORMAT_3_LABEL_SIZE = FORMAT_3_MARK_SIZE + crypto_hash_sha256_BYTES,
    FORMAT_3_HEAD_SIZE = FORMAT_3_LABEL_SIZE + 12,
};

bool decrypt_format_3(const struct master_key *key, struct slice context, struct slice text,
                      struct buffer *out)
{
    /* It is decrypted in place, so the buffer wipes the plaintext whether or not the tag holds. */
    SCOPED(buffer_release) struct buffer raw = BUFFER_UP_TO(INT_MAX);
    if (!base64_decode(&raw, text) || raw.failed ||
        buffer_length(&raw) < FORMAT_3_HEAD_SIZE + TAG_SIZE) {
        out->failed |= raw.failed;
        return false;
    }
    unsigned char label[FORMAT_3_LABEL_SIZE] = FORMAT_3_MARK;
    crypto_hash_sha256(label + FORMAT_3_MARK_SIZE, bytes_of(context), context.length);
    unsigned char *head = (unsigned char *)buffer_bytes(&raw);
    unsigned char *body = head + FORMAT_3_HEAD_SIZE;
    int length = (int)buffer_length(&raw) - FORMAT_3_HEAD_SIZE - TAG_SIZE;
    int size = 0;
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    bool is_authentic =
        cipher && memcmp(head, label, sizeof label) == 0 &&
        EVP_DecryptInit_ex(cipher, EVP_aes_256_gcm(), NULL, key->given, head + sizeof label) &&
        EVP_DecryptUpdate(cipher, NULL, &size, label, sizeof label) &&
        EVP_DecryptUpdate(cipher, body, &size, body, length) &&
        EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, TAG_SIZE, body + length) == 1 &&
        EVP_DecryptFinal_ex(cipher, label, &size) == 1;
    EVP_CIPHER_CTX_free(cipher);
    if (is_authentic)
        buffer_append(out, (struct slice){(const char *)body, (size_t)length});
    return is_authentic && !out->failed;
}

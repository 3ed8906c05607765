#include "tokenizer/crypto/encrypt.h"

#include <limits.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/secret_private.h"

/*
 * A sealed value is base64 of: mark, SHA-256 of the binding, nonce, ciphertext, tag. The first two
 * are its label, which is authenticated with it. Random nonces are good for 2^32 values (NIST SP
 * 800-38D, section 8.3).
 *
 * The first layout, which is only read, has the byte 1 for a label, and authenticates the binding
 * itself after that.
 */
#define MARK "\x49\xe6\xa5\x79\xdd\x36"
#define MARK_IN_BASE64 "Sealed02"
#define FIRST_LABEL "\x01"

enum {
    KEY_SIZE = 32,
    MARK_SIZE = sizeof MARK - 1,
    LABEL_SIZE = MARK_SIZE + 32,
    NONCE_SIZE = 12,
    TAG_SIZE = 16,
    HEAD_SIZE = LABEL_SIZE + NONCE_SIZE,
    OVERHEAD = HEAD_SIZE + TAG_SIZE,
    SEALED_MAX = 2 * 1024 * 1024,
};

struct master_key {
    unsigned char bytes[KEY_SIZE];
    /* Fetched once: finding an algorithm by name costs more than opening a value. */
    EVP_CIPHER *aes;
    EVP_MD *sha256;
    struct master_key *_Atomic successor;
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

    struct master_key *key = calloc(1, sizeof *key);
    if (!key)
        return NULL;
    key->aes = EVP_CIPHER_fetch(NULL, "AES-256-GCM", NULL);
    key->sha256 = EVP_MD_fetch(NULL, "SHA256", NULL);
    if (!key->aes || !key->sha256 || !hex_decode(key->bytes, sizeof key->bytes, slice_trim(text)))
        master_key_free(&key);
    return key;
}

void master_key_succeed(struct master_key *key, struct master_key **successor)
{
    while (key->successor)
        key = key->successor;
    key->successor = *successor;
    *successor = NULL;
}

void master_key_free(struct master_key **key)
{
    while (*key) {
        struct master_key *successor = (*key)->successor;
        EVP_CIPHER_free((*key)->aes);
        EVP_MD_free((*key)->sha256);
        explicit_bzero(*key, sizeof **key);
        free(*key);
        *key = successor;
    }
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

/* `head` is a label and a nonce. `unstored` is authenticated after the label. */
static EVP_CIPHER_CTX *cipher_start(const struct master_key *key, struct slice head,
                                    struct slice unstored, bool encrypt)
{
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    struct slice label = slice_take(head, head.length - NONCE_SIZE);
    const unsigned char *nonce = (const unsigned char *)head.data + label.length;
    if (!cipher || !EVP_CipherInit_ex(cipher, key->aes, NULL, key->bytes, nonce, encrypt) ||
        !cipher_update(cipher, NULL, label) || !cipher_update(cipher, NULL, unstored))
        cipher_free(&cipher);
    return cipher;
}

static bool make_label(const struct master_key *key, struct slice binding,
                       char label[static LABEL_SIZE])
{
    memcpy(label, MARK, MARK_SIZE);
    return EVP_Digest(binding.data, binding.length, (unsigned char *)label + MARK_SIZE, NULL,
                      key->sha256, NULL) == 1;
}

static bool seal_labelled(const struct master_key *key, const char label[static LABEL_SIZE],
                          struct slice plain, struct buffer *sealed)
{
    while (key->successor)
        key = key->successor;
    SCOPED(buffer_release) struct buffer raw = BUFFER_UP_TO(SEALED_MAX);
    char *head = buffer_reserve(&raw, plain.length + OVERHEAD);
    if (!head)
        return false;
    buffer_commit(&raw, plain.length + OVERHEAD);
    memcpy(head, label, LABEL_SIZE);
    if (RAND_bytes((unsigned char *)head + LABEL_SIZE, NONCE_SIZE) != 1)
        return false;

    char *body = head + HEAD_SIZE;
    SCOPED(cipher_free)
    EVP_CIPHER_CTX *cipher = cipher_start(key, (struct slice){head, HEAD_SIZE}, SLICE(""), true);
    if (!cipher || !cipher_update(cipher, body, plain) || !cipher_finish(cipher) ||
        EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, TAG_SIZE, body + plain.length) != 1)
        return false;
    base64_encode(sealed, buffer_view(&raw));
    return !sealed->failed;
}

bool seal_secret(const struct master_key *key, struct slice binding, const struct secret *value,
                 struct buffer *sealed)
{
    char label[LABEL_SIZE];
    return make_label(key, binding, label) &&
           seal_labelled(key, label, secret_expose(value), sealed);
}

enum outcome {
    OPENED,
    NOT_AUTHENTIC,
    CANNOT_TELL, /* for want of memory */
};

/* Opened in place, so that the buffer wipes the plaintext whether or not the tag holds. */
struct opening {
    struct buffer raw;
    char label[LABEL_SIZE]; /* in the present layout */
    struct slice plain;
};

static void opening_release(struct opening *opening)
{
    buffer_release(&opening->raw);
}

/* Only the first layout needs `binding`. */
static enum outcome open_with(const struct master_key *key, struct slice binding,
                              struct slice sealed, struct opening *opening)
{
    struct buffer *raw = &opening->raw;
    buffer_clear(raw);
    if (sealed.length / 4 * 3 > raw->limit)
        return NOT_AUTHENTIC;
    if (!base64_decode(raw, sealed) || raw->failed)
        return raw->failed ? CANNOT_TELL : NOT_AUTHENTIC;
    bool is_first = slice_starts_with(buffer_view(raw), SLICE(FIRST_LABEL));
    size_t head_size = is_first ? 1 + NONCE_SIZE : HEAD_SIZE;
    if (buffer_length(raw) < head_size + TAG_SIZE)
        return NOT_AUTHENTIC;
    if (!is_first)
        memcpy(opening->label, buffer_bytes(raw), LABEL_SIZE);
    else if (!make_label(key, binding, opening->label))
        return CANNOT_TELL;

    char *body = buffer_bytes(raw) + head_size;
    size_t length = buffer_length(raw) - head_size - TAG_SIZE;
    opening->plain = (struct slice){body, length};
    SCOPED(cipher_free)
    EVP_CIPHER_CTX *cipher = cipher_start(key, slice_take(buffer_view(raw), head_size),
                                          is_first ? binding : SLICE(""), false);
    if (!cipher || !cipher_update(cipher, body, opening->plain) ||
        EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, TAG_SIZE, body + length) != 1)
        return CANNOT_TELL;
    return cipher_finish(cipher) ? OPENED : NOT_AUTHENTIC;
}

static enum outcome open_with_any(const struct master_key *key, struct slice binding,
                                  struct slice sealed, struct opening *opening)
{
    enum outcome outcome = NOT_AUTHENTIC;
    for (; key && outcome == NOT_AUTHENTIC; key = key->successor)
        outcome = open_with(key, binding, sealed, opening);
    return outcome;
}

struct secret *seal_open(const struct master_key *key, struct slice binding, struct slice sealed)
{
    char label[LABEL_SIZE];
    SCOPED(opening_release) struct opening opening = {.raw = BUFFER_UP_TO(SEALED_MAX + 2)};
    if (!make_label(key, binding, label) ||
        open_with_any(key, binding, sealed, &opening) != OPENED ||
        memcmp(opening.label, label, sizeof label) != 0)
        return NULL;
    return secret_new(opening.plain);
}

/* How long the run is of bytes that are, or are not, base64. */
static size_t run_length(struct slice text, bool of_base64)
{
    size_t length = 0;
    while (length < text.length && of_base64 == (ascii_is_alnum(text.data[length]) ||
                                                 ascii_is_one_of(text.data[length], "+/=")))
        length++;
    return length;
}

static bool renew_word(const struct renewal *renewal, struct slice word, struct buffer *out)
{
    SCOPED(opening_release) struct opening opening = {.raw = BUFFER_UP_TO(SEALED_MAX + 2)};
    enum outcome outcome = NOT_AUTHENTIC;
    if (slice_starts_with(word, SLICE(MARK_IN_BASE64)))
        outcome = open_with_any(renewal->from, SLICE(""), word, &opening);
    for (struct slice rest = renewal->first_bindings; rest.length && outcome == NOT_AUTHENTIC;)
        outcome = open_with_any(renewal->from, slice_cut(&rest, '\n'), word, &opening);
    if (outcome == OPENED)
        return seal_labelled(renewal->to, opening.label, opening.plain, out);
    buffer_append(out, word);
    return outcome == NOT_AUTHENTIC;
}

bool seal_renew_all(const struct renewal *renewal, struct slice record, struct buffer *out)
{
    while (record.length) {
        struct slice gap = slice_take(record, run_length(record, false));
        record = slice_drop(record, gap.length);
        struct slice word = slice_take(record, run_length(record, true));
        record = slice_drop(record, word.length);
        buffer_append(out, gap);
        if (word.length && !renew_word(renewal, word, out))
            return false;
    }
    return !out->failed;
}

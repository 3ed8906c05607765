/*
 * Encryption at rest, under the master key. Each ciphertext is bound to a context that names its
 * place, so that it cannot be moved to another.
 *
 * The cipher is XChaCha20-Poly1305. Its nonces are long enough to be drawn at random without limit,
 * which matters because a busy store encrypts something with every commit.
 */
#pragma once

#include "tokenizer/base/buffer.h"

enum {
    ENCRYPT_NONCE_SIZE = 24, /* a ciphertext starts with its nonce, which no other has */
    MASTER_HASH_SIZE = 32,
};

struct master_key;

/* Appends a new random key, in the form that master_key_parse reads: a line of 64 hex digits. */
MUST_CHECK bool master_key_generate(struct buffer *text);
/* Ignores a byte order mark and white space around the digits. NULL if `text` is no key. */
MUST_CHECK struct master_key *master_key_parse(struct slice text);
/* NULL without memory. */
MUST_CHECK struct master_key *master_key_copy(const struct master_key *key);
/* Wipes the key, and sets the pointer to NULL; fits SCOPED. */
void master_key_free(struct master_key **key);

/* Appends the ciphertext. False without memory. */
MUST_CHECK bool encrypt(const struct master_key *key, struct slice context, struct slice plain,
                        struct buffer *out);
/*
 * Appends the plaintext. False if the key or the context is another, or the bytes were changed; and
 * without memory, in which case `out` has failed.
 */
MUST_CHECK bool decrypt(const struct master_key *key, struct slice context, struct slice ciphertext,
                        struct buffer *out);
/* The same for the base64 text in which stores and backups of format 3 hold each value. */
MUST_CHECK bool decrypt_format_3(const struct master_key *key, struct slice context,
                                 struct slice text, struct buffer *out);

/* A hash of the context and the bytes that only a holder of the key can compute. */
void master_key_hash(const struct master_key *key, struct slice context, struct slice bytes,
                     unsigned char hash[static MASTER_HASH_SIZE]);

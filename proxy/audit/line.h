/*
 * The envelope of every line in an audit file, which docs/audit.md specifies:
 *
 *     BODY,"written":"TIME","seq":N,"hash":"HEX"[,"signature":"HEX"]}
 *
 * A body is a JSON object that starts with its kind and lacks its closing brace.
 */
#pragma once

#include <openssl/types.h>

#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"

enum {
    AUDIT_FORMAT_VERSION = 1,
    AUDIT_LINE_MAX = 1 << 20,
    AUDIT_HASH_DIGITS = 64,
    AUDIT_CHAIN_DIGITS = 12,
    AUDIT_KEY_DIGITS = 64,
    /* A clock that steps back by more than this starts a new file. */
    AUDIT_CLOCK_STEP_MAX_MS = 2000,
};

enum audit_kind {
    AUDIT_KIND_UNKNOWN, /* from a later release: chained like any other, and otherwise skipped */
    AUDIT_KIND_BEGIN,
    AUDIT_KIND_END,
    AUDIT_KIND_REQUEST,
    AUDIT_KIND_CHANGE,
    AUDIT_KIND_GAP,
    AUDIT_KIND_FILE,
    AUDIT_KIND_CHECKPOINT,
    AUDIT_KIND_CLOSE,
    AUDIT_KIND_RUN,
};

/* How far a chain has come: the number and hash of its last line. */
struct audit_head {
    uint64_t seq;
    char hash[AUDIT_HASH_DIGITS + 1];
};

/* Views into the text that was parsed. */
struct audit_line {
    enum audit_kind kind;
    struct audit_head head;
    struct slice hashed;
    struct slice signature; /* empty if there is none */
};

/* What a `file` line says about the file that it opens. */
struct audit_header {
    uint32_t number;
    bool after_crash;
    struct audit_head previous;
    bool is_newer; /* than this release can read; set even though parsing then fails */
};

/* Hashes and signs. One thread at a time may use it. */
struct audit_signer {
    EVP_PKEY *key;
    EVP_MD *sha256;
    EVP_MD_CTX *digest;
};

/* Takes the key, even on failure. Release the notary in either case. */
MUST_CHECK bool audit_signer_init(struct audit_signer *signer, EVP_PKEY *key, struct error *error);
void audit_signer_release(struct audit_signer *signer);

/* A key that can only check, from its hex digits. NULL if they are not one. */
MUST_CHECK EVP_PKEY *audit_public_key_parse(struct slice hex);
/* Both append hex digits, and fail the buffer if they cannot. */
void audit_signer_append_key(const struct audit_signer *signer, struct buffer *out);
void audit_signer_sign(const struct audit_signer *signer, struct slice statement,
                       struct buffer *out);
bool audit_signer_check(const struct audit_signer *signer, struct slice statement,
                        struct slice signature);

/* The head of a chain that has no line yet. */
struct audit_head audit_head_origin(void);
bool audit_head_equal(const struct audit_head *a, const struct audit_head *b);

enum audit_kind audit_kind_of(struct slice body);
bool audit_kind_is_signed(enum audit_kind kind);
void audit_body_start(struct buffer *body, enum audit_kind kind);
void audit_body_header(struct buffer *body, const struct audit_signer *signer, const char *chain,
                       const struct audit_header *header);

/* Appends the whole line that follows `head`, newline included, and moves `head` to it. */
MUST_CHECK bool audit_line_seal(struct buffer *out, struct audit_signer *signer, const char *chain,
                                struct slice body, const char *written, struct audit_head *head);

/* `text` has no newline. False if it lacks the envelope. */
MUST_CHECK bool audit_line_parse(struct slice text, struct audit_line *line);
/* These need no JSON parser. Each gives an empty slice for a line that lacks the member. */
struct slice audit_line_id(struct slice text);
struct slice audit_line_time(struct slice text);
struct slice audit_line_written(struct slice text);
/* Reads a `file` line. */
MUST_CHECK bool audit_header_parse(struct slice text, struct audit_header *header,
                                   struct error *error);
bool audit_line_follows(struct audit_signer *signer, const struct audit_head *previous,
                        const struct audit_line *line);
bool audit_line_is_authentic(const struct audit_signer *signer, const char *chain,
                             const struct audit_line *line);

/*
 * The envelope of every line in an audit file, which docs/audit.md specifies:
 *
 *     BODY,"written":"TIME","seq":N,"hash":"HEX"[,"signature":"HEX"]}
 *
 * A body is a JSON object that starts with its kind and lacks its closing brace. The hash covers
 * the hash of the line before and all of this line up to "hash", so one signature vouches for every
 * earlier line of the chain. Nothing here holds a key: signatures are made and checked in
 * proxy/audit/files/signer.h. The times and ids of records are made and read here too.
 */
#pragma once

#include <openssl/types.h>

#include "tokenizer/base/error.h"
#include "tokenizer/base/json_writer.h"

enum {
    AUDIT_FORMAT_VERSION = 1,
    AUDIT_LINE_MAX = 1 << 20,
    AUDIT_HASH_DIGITS = 64,
    AUDIT_CHAIN_DIGITS = 12,
    AUDIT_KEY_DIGITS = 64,
    AUDIT_SIGNATURE_DIGITS = 128,
    AUDIT_TIME_SIZE = sizeof "2026-01-31T09:30:00.123Z",
    AUDIT_ID_LENGTH = 26,
    /* How far the time in an id may be from its record's. */
    AUDIT_ID_SLACK_MS = 1000,
    /* A clock that steps back by more than this starts a new file. */
    AUDIT_CLOCK_STEP_MAX_MS = 2000,
};

/* No line past this is signed. It would take years of a million requests a second to get there. */
#define AUDIT_SEQ_MAX (UINT64_C(1) << 48)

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
    AUDIT_KIND_RELEASE, /* of a held request; it overrides the `begin` until there is an `end` */
};

/* A file of the log, CHAIN-NUMBER.jsonl. A chain's files are numbered from 1. */
struct audit_name {
    char chain[AUDIT_CHAIN_DIGITS + 1];
    uint32_t number;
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

/* Times and ids have a fixed width, and sort as text in order of time. */

/* RFC 3339, in UTC. A time outside the years 1970 to 9999 becomes the nearest one inside. */
void audit_stamp_time(int64_t time_ms, char text[static AUDIT_TIME_SIZE]);
/* A ULID in lower case: 48 bits of time, then 80 random ones. */
void audit_stamp_id(int64_t time_ms, char id[static AUDIT_ID_LENGTH + 1]);

/* The reverse of each. False for what they cannot have written, though an id may be in capitals. */
MUST_CHECK bool audit_time_parse(struct slice text, int64_t *time_ms);
MUST_CHECK bool audit_id_time(struct slice id, int64_t *time_ms);

/* What chains lines. One thread at a time may use it, and EVP_MD_CTX_free ends it. */
MUST_CHECK EVP_MD_CTX *audit_hasher_new(struct error *error);

/* The head of a chain that has no line yet. */
struct audit_head audit_head_origin(void);
bool audit_head_equal(const struct audit_head *a, const struct audit_head *b);

enum audit_kind audit_kind_of(struct slice body);
bool audit_kind_is_signed(enum audit_kind kind);
/* Whether such a line belongs to an earlier `begin` with its id. */
bool audit_kind_is_sequel(enum audit_kind kind);
/* Begins a body. The result writes its further members. */
struct json_writer audit_body_start(struct buffer *body, enum audit_kind kind);
void audit_body_header(struct buffer *body, const char *chain, const char *public_key,
                       const struct audit_header *header);

/* Appends the line that follows `head` as far as its hash, and moves `head` to that line. */
MUST_CHECK bool audit_line_chain(struct buffer *out, EVP_MD_CTX *hasher, struct slice body,
                                 const char *written, struct audit_head *head);
/* Appends the rest, newline included. `signature` is empty for a kind that is not signed. */
void audit_line_end(struct buffer *out, const char *signature);

/* `text` has no newline. False if it lacks the envelope. */
MUST_CHECK bool audit_line_parse(struct slice text, struct audit_line *line);
/* These need no JSON parser. Each gives an empty slice for a line that lacks the member. */
struct slice audit_line_id(struct slice text);
struct slice audit_line_time(struct slice text);
struct slice audit_line_written(struct slice text);
/* Reads a `file` line. */
MUST_CHECK bool audit_header_parse(struct slice text, struct audit_header *header,
                                   struct error *error);
/* Whether the line shows that a writer stopped or died, so that its open requests never end. */
bool audit_line_parts_writers(struct slice text);
bool audit_line_follows(EVP_MD_CTX *hasher, const struct audit_head *previous,
                        const struct audit_line *line);

/*
 * Format 4, as store.c, index.c and follower.c share it.
 *
 * A record's ciphertext is bound to its table and its key, so it cannot be changed or
 * moved. That leaves removing one, such as a deny, or putting back an earlier version of it.
 * Against those, each table has a sum: that of a keyed hash of each record's key and nonce. A
 * commit updates the sums by what it changed, and a walk of a table computes its sum afresh. The
 * sums are encrypted and the hashes are never stored, so nobody without the key can make a set of
 * records add up (Clarke and others, "Incremental Multiset Hash Functions", 2003).
 *
 * The index is covered in the same way, by a sum for each of its 256 sections, so that a look-up
 * can be checked without reading all of it.
 *
 * The table STORE_META has:
 *   format              the format's number, as decimal text
 *   head                `struct store_head`, encrypted. It also proves the master key
 *   j GENERATION        the journal: the records that this commit changed, encrypted
 *   n TABLE KEY         a second copy of the record's nonce: see forget_version
 *   i TERM TABLE KEY    the index, with no value
 */
#pragma once

#include <endian.h>
#include <sodium.h>
#include <string.h>

#include "proxy/store/store.h"
#include "tokenizer/scan/fingerprint.h"

enum {
    STORE_KEY_MAX = 256,
    INDEX_SECTIONS = 256, /* by a term's first byte */
    /* A follower that is further behind, or meets a larger commit, reads everything again. */
    JOURNAL_COMMITS = 1024,
    JOURNAL_ENTRY_MAX = 64 * 1024,
};

struct store_sum {
    unsigned char bytes[MASTER_HASH_SIZE];
};

struct store_head {
    uint64_t generation; /* stored in big-endian order */
    struct store_sum sums[STORE_LATER_TABLES];
    unsigned char index_sums[INDEX_SECTIONS][crypto_shorthash_BYTES];
    /* A stored head may end before any of these, whose table is then empty. */
    struct store_sum later_sums[STORE_META - STORE_LATER_TABLES];
};

#define HEAD_SUM(head, table)                           \
    ((table) < STORE_LATER_TABLES ? &(head).sums[table] \
                                  : &(head).later_sums[(table)-STORE_LATER_TABLES])

struct store_txn {
    struct database_txn *file;
    struct master_key *key;
    struct store_head head;
    bool has_written, has_changed_policy;
    /* For each change of policy, a place and a NUL. It has failed if it cannot tell them all. */
    struct buffer journal;
    struct buffer value; /* the last from store_get */
    bool is_section_checked[INDEX_SECTIONS];
};

/* A record's table and key, or a key of STORE_META. */
struct store_place {
    char bytes[2 + FINGERPRINT_SIZE + STORE_KEY_MAX];
    size_t length;
};

static inline struct slice place_text(const struct store_place *place)
{
    return (struct slice){place->bytes, place->length};
}

/* The table is written as a digit. A key that is too long is cut, and then finds no record. */
static inline struct store_place place_of(struct slice prefix, enum store_table table,
                                          struct slice key)
{
    struct store_place place = {.length = prefix.length + 1};
    memcpy(place.bytes, prefix.data, prefix.length);
    place.bytes[prefix.length] = (char)('0' + table);
    key = slice_take(key, sizeof place.bytes - place.length);
    if (key.length)
        memcpy(place.bytes + place.length, key.data, key.length);
    place.length += key.length;
    return place;
}

static inline struct store_place journal_place(uint64_t generation)
{
    struct store_place place = {"j", 1 + sizeof generation};
    generation = htobe64(generation);
    memcpy(place.bytes + 1, &generation, sizeof generation);
    return place;
}

/* The journal and its followers cover the tables that bear on traffic. */
static inline bool is_followed(enum store_table table)
{
    return table < STORE_AUDIT_FILES;
}

static inline bool is_policy(enum store_table table)
{
    return is_followed(table) || table == STORE_OPERATORS || table == STORE_IDENTITIES;
}

/* An XOR would not do: taking out a hash that is not in the sum would put it in. */
static inline void sum_add(struct store_sum *sum, struct store_sum hash)
{
    sodium_add(sum->bytes, hash.bytes, sizeof sum->bytes);
}

static inline void sum_subtract(struct store_sum *sum, struct store_sum hash)
{
    sodium_sub(sum->bytes, hash.bytes, sizeof sum->bytes);
}

MUST_CHECK bool store_get_meta(const struct store_txn *txn, const struct master_key *key,
                               struct slice name, struct buffer *plain);
/* The nonce tells a record's versions apart, and the cipher vouches for the rest. */
struct store_sum store_hash_version(const struct store_txn *txn, enum store_table table,
                                    struct slice key, struct slice encrypted);
/* The result is never NULL, even for an empty record. */
MUST_CHECK bool store_open_record(const struct store_txn *txn, enum store_table table,
                                  struct slice key, struct slice encrypted, struct buffer *room,
                                  struct slice *value, struct error *error);
MUST_CHECK bool store_check_sum(const struct store_txn *txn, enum store_table table,
                                const struct store_sum *sum, struct error *error);

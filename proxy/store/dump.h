/*
 * All of a store's records as text: for a backup, a restore, a new key and a new format. Each line
 * has a table's name, and a key and a value in base64.
 *
 * In format 4 the value is encrypted whole, and a record of the policy has its uid as a last word.
 * In format 3 it is as that store had it: JSON in the clear, with each secret in it encrypted.
 */
#pragma once

#include "proxy/store/store.h"

#define DUMP_MAX ((size_t)2 * STORE_SIZE_MAX)
/* The record of STORE_KEYS that holds the audit log's key. */
#define AUDIT_KEY_RECORD "key:audit"

struct dump {
    struct slice lines;
    uint64_t format;
    const struct master_key *key;
};

/* Which records. They can be combined. */
enum dump_part {
    DUMP_POLICY = 1 << 0, /* with the CA */
    DUMP_AUDIT_KEY = 1 << 1,
    DUMP_AUDIT_FILES = 1 << 2,
    DUMP_LEASES = 1 << 3, /* with the replies of the API, and how syncs stand */
    DUMP_ALL = (1 << 4) - 1,
};

/* Appends lines of format 4, under the transaction's key. */
MUST_CHECK bool dump_write(struct store_txn *txn, unsigned parts, struct buffer *lines,
                           struct error *error);
/* Appends all that a store of format 3 holds. */
MUST_CHECK bool dump_write_format_3(struct database_txn *txn, struct buffer *lines,
                                    struct error *error);
/* Adds those parts of a dump to the store. */
MUST_CHECK bool dump_load(struct store_txn *txn, const struct dump *dump, unsigned parts,
                          struct error *error);

/*
 * Whether such lines stem from this store: the two have a record's uid or a chain of the audit log
 * in common. That needs no key, and so holds across a rotation.
 */
MUST_CHECK bool dump_is_related(struct store_txn *txn, struct slice lines, bool *is_related,
                                struct error *error);

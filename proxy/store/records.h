/* All of a store's records at once, whatever they mean: for a backup, and for a change of key. */
#pragma once

#include "proxy/store/store.h"
#include "tokenizer/crypto/encrypt.h"

#define RECORDS_DUMP_MAX ((size_t)2 * STORE_SIZE_MAX)

/* Appends a line for each record: its table's name, then its key and its value in base64. */
MUST_CHECK bool records_dump(struct store_txn *txn, struct buffer *lines, struct error *error);

/*
 * Whether such lines stem from this store: the two have a record's uid or a chain of the audit log
 * in common. That needs no key, and so holds across a rotation.
 */
MUST_CHECK bool records_are_related(struct store_txn *txn, struct slice lines, bool *is_related,
                                    struct error *error);

struct records_load {
    struct slice lines;
    const struct master_key *from, *to; /* what is sealed passes from one to the other */
    /* The audit log's key, its list of files and the board stay the store's own. */
    bool keeps_audit;
};

/* Replaces the store's records. */
MUST_CHECK bool records_load(struct store_txn *txn, const struct records_load *load,
                             struct error *error);

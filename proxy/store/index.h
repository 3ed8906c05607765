/*
 * The index files records under terms, which are keyed hashes of FINGERPRINT_SIZE bytes. It only
 * proposes records, and whoever asks must open them and check.
 */
#pragma once

#include "proxy/store/store.h"
#include "tokenizer/scan/fingerprint.h"

struct fingerprint_key store_index_key(const struct store_txn *txn);
MUST_CHECK bool store_index_set(struct store_txn *txn, const char term[static FINGERPRINT_SIZE],
                                enum store_table table, struct slice key, bool is_filed,
                                struct error *error);
/* Visits the keys that are filed under the term, with no values. */
MUST_CHECK bool store_index_each(struct store_txn *txn, const char term[static FINGERPRINT_SIZE],
                                 enum store_table table, store_visitor *visit, void *context,
                                 struct error *error);

/* Fails if an entry is missing under the term. It reads a 256th of the index to know. */
MUST_CHECK bool store_index_check(struct store_txn *txn, const char *term, struct error *error);

/* Fails unless all of the index, and every table, adds up. */
MUST_CHECK bool store_check(struct store_txn *txn, struct error *error);

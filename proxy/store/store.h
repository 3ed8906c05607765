/*
 * Tables of records, each encrypted and authenticated whole. Whoever can write the store's file but
 * lacks the master key can neither read a record nor change, move, add, remove or bring back one
 * without that being noticed. Only the names are in the clear.
 *
 * Putting back an earlier copy of the whole file is the one change that cannot be noticed here.
 *
 * A process opens a store once and its threads share it. A transaction belongs to one thread, and
 * never lasts across turns of an event loop.
 */
#pragma once

#include "proxy/store/database.h"
#include "proxy/store/keyring.h"

/* The format that this program writes, and the newest that it reads. */
enum {
    STORE_FORMAT = 4
};

/* Both are borrowed. Whoever fills this in opens them, and keeps them open while it is used. */
struct store {
    struct database *database;
    struct keyring *keyring;
};

struct store_txn;

/* See database.h. */
uint64_t store_stamp(struct store *store);
MUST_CHECK bool store_try_lock(struct store *store, struct slice name, int *lock,
                               struct error *error);
MUST_CHECK bool store_test_lock(struct store *store, struct slice name, bool *is_locked,
                                struct error *error);
MUST_CHECK bool store_free_reserve(struct store *store);

/* Fails if the master key is not the store's. */
MUST_CHECK struct store_txn *store_begin(struct store *store, enum store_access access,
                                         struct error *error);
/* Both end the transaction and set the pointer to NULL. store_abort accepts NULL; fits SCOPED. */
MUST_CHECK bool store_commit(struct store_txn **txn, struct error *error);
void store_abort(struct store_txn **txn);
/* See database_is_short_of_room. */
bool store_is_short_of_room(const struct store_txn *txn);
/* See database_give_notice. It is not for a commit that a request is waiting for. */
void store_give_notice(struct store_txn *txn);

/* Rises with each commit that changed a record of the policy, or a key. */
uint64_t store_generation(const struct store_txn *txn);

/*
 * `value->data` is NULL if there is no such key. It lives until the next store_get or the
 * transaction's end. The record is authentic, but only a walk of its table shows that it is
 * current.
 */
MUST_CHECK bool store_get(struct store_txn *txn, enum store_table table, struct slice key,
                          struct slice *value, struct error *error);
/* Whether there is such a key, even if its record is damaged. */
MUST_CHECK bool store_has(struct store_txn *txn, enum store_table table, struct slice key,
                          bool *is_there, struct error *error);
/* A key has 1 to 256 bytes, and no NUL. */
MUST_CHECK bool store_put(struct store_txn *txn, enum store_table table, struct slice key,
                          struct slice value, struct error *error);
/* A key that is not there is no error, and neither is a damaged record. */
MUST_CHECK bool store_delete(struct store_txn *txn, enum store_table table, struct slice key,
                             struct error *error);

/*
 * Visits all of a table, and then fails unless those were exactly the records that the last commit
 * left there. So act on none of them until it has returned. The visitor may not write to the table.
 */
MUST_CHECK bool store_each(struct store_txn *txn, enum store_table table, store_visitor *visit,
                           void *context, struct error *error);
/* Only that last check, which shows that what store_get finds in the table is current. */
MUST_CHECK bool store_check_table(struct store_txn *txn, enum store_table table,
                                  struct error *error);
/* Visits the keys that start with `prefix`, with no values. Nothing is decrypted or checked. */
MUST_CHECK bool store_each_key(struct store_txn *txn, enum store_table table, struct slice prefix,
                               store_visitor *visit, void *context, struct error *error);
/* Sets `*is_found` if any key starts with `prefix`, and otherwise leaves it as it is. */
MUST_CHECK bool store_note_any_key(struct store_txn *txn, enum store_table table,
                                   struct slice prefix, bool *is_found, struct error *error);

/* The rest is for this folder, which makes, migrates and restores stores and rotates their keys. */

/* The number that the file claims, which nothing vouches for. */
MUST_CHECK bool store_read_format(struct database_txn *txn, uint64_t *format, struct error *error);
/* Takes over a transaction for writing, in which it replaces all that there is by an empty store.
 */
MUST_CHECK struct store_txn *store_begin_anew(struct database_txn **txn,
                                              const struct master_key *key, struct error *error);
/* Empties the store, and from here on encrypts under `key`, or with NULL under the same key. */
MUST_CHECK bool store_reset(struct store_txn *txn, const struct master_key *key,
                            struct error *error);
/* It belongs to the transaction. */
const struct master_key *store_key(const struct store_txn *txn);
/* Whether `key` is that of the store which a transaction sees. */
bool store_has_key(const struct store_txn *txn, const struct master_key *key);

/*
 * The store's file, in LMDB: tables of bytes, which mean nothing here and are not trusted. A
 * process opens it once and its threads share it. A transaction belongs to one thread, and never
 * lasts across turns of an event loop. Outside this folder, use store.h.
 */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"

/* The numbers are a part of the format. */
enum store_table {
    STORE_SECRETS,
    STORE_AGENTS,
    STORE_RULES,
    STORE_CAPTURES,
    STORE_KEYS, /* the CA and the audit log's signing key */
    /* These two tell of this home's log and its running processes, and are no part of the policy.
     */
    STORE_AUDIT_FILES,
    STORE_LEASES,
    /* A file may lack these, and then gets them empty. */
    STORE_LATER_TABLES,
    STORE_OPERATORS = STORE_LATER_TABLES,
    STORE_IDENTITIES,
    STORE_REPLIES, /* to API requests that may be repeated; no part of the policy either */
    STORE_SYNCS,   /* how the syncing of secrets stands; likewise */
    /* It holds no records, but what is kept about them: see internal.h. */
    STORE_META,
};

enum store_access {
    STORE_READ,
    STORE_WRITE, /* waits for other writers, and syncs on commit: not for an event loop */
};

enum {
    STORE_SIZE_MAX = 1024 * 1024 * 1024
};

const char *store_table_name(enum store_table table);

/* Words an error that only a backup mends, as `what` and `how` describe it. Returns false. */
bool store_fail_damaged(struct error *error, const char *what, const char *how);
/* Whether this is such an error, with or without a prefix. A busy store or a wrong key is not. */
bool store_is_damaged(const struct error *error);

/* A visitor that returns false, having set the error, ends the walk. Keys come in byte order. */
typedef bool store_visitor(void *context, struct slice key, struct slice value,
                           struct error *error);

struct database;
struct database_txn;

/* The directory must exist. */
MUST_CHECK struct database *database_open(const char *directory, bool create, struct error *error);
/* It may write, so that is left until the file's format and key are known to be right. */
MUST_CHECK bool database_open_later_tables(struct database *database, struct error *error);
void database_close(struct database **database);

/*
 * Differs after every commit by any process. It takes no lock and makes no system call. A
 * transaction begun after this call sees at least the commit that the stamp stands for.
 */
uint64_t database_stamp(struct database *database);
/* False once a file has been moved or replaced, after which others' commits go elsewhere. */
bool database_is_in_place(struct database *database);
/* See change_counter_share. */
MUST_CHECK int database_share_counter(struct database *database, struct error *error);

MUST_CHECK struct database_txn *database_begin(struct database *database, enum store_access access,
                                               struct error *error);
/*
 * Both end the transaction and set the pointer to NULL. The second accepts NULL; fits SCOPED. A
 * commit that `may_revoke` can give up the room that is set aside for a full disk.
 */
MUST_CHECK bool database_commit(struct database_txn **txn, bool may_revoke, struct error *error);
void database_abort(struct database_txn **txn);
/* Whether the disk is so full that a commit may use up what is set aside for revoking. */
bool database_is_short_of_room(const struct database_txn *txn);
/* Its commit will take a little longer, so that no request has to wait for a server to load it. */
void database_give_notice(struct database_txn *txn);

/* `value->data` is NULL if there is no such key. It lives until the next write or the txn's end. */
MUST_CHECK bool database_get(struct database_txn *txn, enum store_table table, struct slice key,
                             struct slice *value, struct error *error);
/* A key has 1 to 511 bytes. */
MUST_CHECK bool database_put(struct database_txn *txn, enum store_table table, struct slice key,
                             struct slice value, struct error *error);
/* A key that is not there is no error. */
MUST_CHECK bool database_delete(struct database_txn *txn, enum store_table table, struct slice key,
                                struct error *error);
/* It makes a later table that the file lacks. */
MUST_CHECK bool database_clear(struct database_txn *txn, enum store_table table,
                               struct error *error);
/* Visits the keys that start with `prefix`. */
MUST_CHECK bool database_each(struct database_txn *txn, enum store_table table, struct slice prefix,
                              store_visitor *visit, void *context, struct error *error);

/* As file_test_lock and file_try_lock, for the lock of this name. It stops no transaction. */
MUST_CHECK bool database_test_lock(struct database *database, struct slice name, bool *is_locked,
                                   struct error *error);
MUST_CHECK bool database_try_lock(struct database *database, struct slice name, int *lock,
                                  struct error *error);

/*
 * Erases the pages that earlier commits left behind, and gives their space back to the file system.
 * Others may be using the file. This thread must hold no transaction.
 */
MUST_CHECK bool database_compact(struct database *database, struct error *error);
/* Gives back the room that is set aside for a full disk, until the next commit. Likewise. */
MUST_CHECK bool database_free_reserve(struct database *database);

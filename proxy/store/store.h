/*
 * Tables of self-contained records, in LMDB. A process opens a store once and its threads share it.
 * A transaction belongs to one thread, and never lasts across turns of an event loop.
 */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"

enum store_table {
    STORE_SECRETS,
    STORE_AGENTS,
    STORE_RULES,
    STORE_KEYS, /* the CA and the audit log's signing key */
    STORE_AUDIT_FILES,
    STORE_CAPTURES, /* since format 2 */
    STORE_LEASES,   /* since format 3; see board.h */
};

enum store_access {
    STORE_READ,
    STORE_WRITE, /* waits for other writers, and syncs on commit: not for an event loop */
};

/* The format that this program writes, and the newest that it reads. */
enum {
    STORE_FORMAT = 3,
    STORE_SIZE_MAX = 1024 * 1024 * 1024,
};

struct store;
struct store_txn;

/* The directory must exist; a store is made in it if it holds none. Refuses a newer format. */
MUST_CHECK struct store *store_open(const char *directory, struct error *error);
void store_close(struct store **store);

/* Words an error that only a backup mends, as `what` and `how` describe it. Returns false. */
bool store_fail_damaged(struct error *error, const char *what, const char *how);
/* Whether this is such an error, with or without a prefix. A busy store or a wrong key is not. */
bool store_is_damaged(const struct error *error);

/* The tables are numbered from 0. NULL past the last. */
const char *store_table_name(enum store_table table);

/* Lets the store's owner see each transaction first, and each value. Any thread may call these. */
struct store_warden {
    bool (*admit)(struct store_warden *warden, struct store_txn *txn, struct error *error);
    /* Leaves `instead` empty, or puts there what is to be stored in place of `value`. */
    bool (*revise)(struct store_warden *warden, struct slice value, struct buffer *instead,
                   struct error *error);
};

/* Before the store is shared. The warden must outlive it. */
void store_appoint(struct store *store, struct store_warden *warden);

/*
 * Differs after every commit by any process. It takes no lock and makes no system call. A
 * transaction begun after this call sees at least the commit that the stamp stands for.
 */
uint64_t store_stamp(struct store *store);

MUST_CHECK struct store_txn *store_begin(struct store *store, enum store_access access,
                                         struct error *error);
/* Both end the transaction and set the pointer to NULL. store_abort accepts NULL; fits SCOPED. */
MUST_CHECK bool store_commit(struct store_txn **txn, struct error *error);
void store_abort(struct store_txn **txn);

/*
 * Takes the lock of this name, among all threads and processes, unless it is taken: then `*lock` is
 * -1. Closing the descriptor gives it up, as does the process's death. It stops no transaction.
 */
MUST_CHECK bool store_try_lock(struct store *store, struct slice name, int *lock,
                               struct error *error);

/* Rises with each commit that changed anything but STORE_AUDIT_FILES and STORE_LEASES. */
uint64_t store_generation(const struct store_txn *txn);

/* `value->data` is NULL if there is no such key. It lives until the next write or the txn's end. */
MUST_CHECK bool store_get(struct store_txn *txn, enum store_table table, struct slice key,
                          struct slice *value, struct error *error);
/* A key has 1 to 511 bytes. */
MUST_CHECK bool store_put(struct store_txn *txn, enum store_table table, struct slice key,
                          struct slice value, struct error *error);
/* A key that is not there is no error. */
MUST_CHECK bool store_delete(struct store_txn *txn, enum store_table table, struct slice key,
                             struct error *error);
/* Removes all of a table's records. */
MUST_CHECK bool store_clear(struct store_txn *txn, enum store_table table, struct error *error);

/* A visitor that returns false, having set the error, ends the walk. Keys come in byte order. */
typedef bool store_visitor(void *context, struct slice key, struct slice value,
                           struct error *error);
MUST_CHECK bool store_each(struct store_txn *txn, enum store_table table, store_visitor *visit,
                           void *context, struct error *error);

/*
 * Erases the pages that earlier commits left behind, and gives their space back to the file system.
 * Others may be using the store. This thread must hold no transaction.
 */
MUST_CHECK bool store_compact(struct store *store, struct error *error);
/* Gives back the room that is set aside for a full disk, until the next commit. Likewise. */
MUST_CHECK bool store_free_reserve(struct store *store);

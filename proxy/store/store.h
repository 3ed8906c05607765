/*
 * Tables of self-contained records, in LMDB. A process opens a store once and its threads share it.
 * A transaction belongs to one thread, and never lasts across turns of an event loop.
 */
#pragma once

#include "tokenizer/base/error.h"
#include "tokenizer/base/slice.h"

enum store_table {
    STORE_SECRETS,
    STORE_AGENTS,
    STORE_RULES,
    STORE_KEYS, /* the CA and the audit log's signing key */
    STORE_AUDIT_FILES,
};

enum store_access {
    STORE_READ,
    STORE_WRITE, /* waits for other writers, and syncs on commit: not for an event loop */
};

/* The format that this program writes, and the newest that it reads. */
enum {
    STORE_FORMAT = 1
};

struct store;
struct store_txn;

/* The directory must exist; a store is made in it if it holds none. Refuses a newer format. */
MUST_CHECK struct store *store_open(const char *directory, struct error *error);
void store_close(struct store **store);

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

/* Rises with each commit that changed anything but STORE_AUDIT_FILES. */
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

/* A visitor that returns false, having set the error, ends the walk. Keys come in byte order. */
typedef bool store_visitor(void *context, struct slice key, struct slice value,
                           struct error *error);
MUST_CHECK bool store_each(struct store_txn *txn, enum store_table table, store_visitor *visit,
                           void *context, struct error *error);

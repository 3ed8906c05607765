/*
 * Where running processes leave word for each other. A lease has a name and some parts, and counts
 * only while its holder keeps a lock, so that a process that dies leaves nothing in force. Writing
 * one is no change of policy. None of this is for an event loop.
 */
#pragma once

#include "proxy/store/home.h"

/* Begins a transaction for writing, in which the leases that have lost their locks are gone. */
MUST_CHECK struct store_txn *lease_table_begin(const struct home *home, struct error *error);

/* `*lock` is a descriptor: closing it ends the lease. A name has no slash. */
MUST_CHECK bool lease_lock(const struct home *home, const char *name, int *lock,
                           struct error *error);
MUST_CHECK bool lease_put(struct store_txn *txn, const char *name, const char *part,
                          struct slice text, struct error *error);
/* Takes the lock and writes one part, in a transaction of its own. */
MUST_CHECK bool lease_publish(const struct home *home, const char *name, const char *part,
                              struct slice text, int *lock, struct error *error);

/*
 * Appends the part, if there is one. It does not look at the lock, which may go at any moment: a
 * lease that lease_each has just shown must not seem to have lost some of its parts.
 */
MUST_CHECK bool lease_get(struct store_txn *txn, const char *name, const char *part,
                          struct buffer *text, struct error *error);

/* Visits that part of each lease that is in force, in order of name, until one returns false. */
typedef bool lease_visitor(void *context, struct slice text, struct error *error);
MUST_CHECK bool lease_each(const struct home *home, struct store_txn *txn, const char *part,
                           lease_visitor *visit, void *context, struct error *error);

/*
 * Where running processes leave word for each other. A notice has a name and some parts, and counts
 * only while its poster holds the pin, so that one who dies leaves nothing in force. Every part is
 * sealed. Posting is no change of policy. None of this is for an event loop.
 */
#pragma once

#include "proxy/store/home.h"

/* The board, for the length of one transaction. */
struct lease_table {
    const struct home *home;
    struct store_txn *txn;
};

/* Opened for writing, it has lost the notices that are no longer pinned. Close it in any case. */
MUST_CHECK bool lease_table_open(struct lease_table *lease_table, const struct home *home,
                                 enum store_access access, struct error *error);
MUST_CHECK bool lease_table_commit(struct lease_table *lease_table, struct error *error);
/* Safe on {0}; fits SCOPED. */
void lease_table_close(struct lease_table *lease_table);

/* `*pin` is a descriptor: closing it withdraws the notice. A name has no slash. */
MUST_CHECK bool lease_lock(const struct home *home, const char *name, int *pin,
                           struct error *error);

/* A part has up to a MiB and a half. */
MUST_CHECK bool lease_table_put(struct lease_table *lease_table, const char *name, const char *part,
                                struct slice text, struct error *error);
/*
 * Appends the part, if there is one. It does not look at the pin, which may go at any moment: a
 * notice that lease_table_each has just shown must not seem to have lost some of its parts.
 */
MUST_CHECK bool lease_table_get(struct lease_table *lease_table, const char *name, const char *part,
                                struct buffer *text, struct error *error);

/* Visits that part of each pinned notice, in order of name, until one returns false. */
typedef bool lease_visitor(void *context, struct slice text, struct error *error);
MUST_CHECK bool lease_table_each(struct lease_table *lease_table, const char *part,
                                 lease_visitor *visit, void *context, struct error *error);

/*
 * Changes to secrets, agents and rules, each with its audit record.
 *
 * A change that widens access is recorded first, and is not made if it cannot be: no record, no
 * access. One that only narrows it is made first, and holds even if the log cannot be written.
 */
#pragma once

#include "proxy/admin/constraints.h"
#include "proxy/cli/command.h"

struct change {
    const char *action; /* "add" */
    const char *object; /* "secret" */
    const char *name;
    /*
     * Makes the change within `txn`, and sets the call's error if it cannot. It may be run twice,
     * first as a rehearsal, and must then do the same again.
     */
    bool (*apply)(struct call *call, struct store_txn *txn, struct change *change);
    void *context;
    const struct secret *value; /* the secret's new value, if the change brings one */

    /* For `apply` to use. */
    int64_t now_ms;

    /* For `apply` to set. */
    struct buffer detail; /* for the record */
    bool only_narrows;
    bool needless; /* things are already as asked, so nothing is written */
};

MUST_CHECK bool change_make(struct call *call, struct home *home, struct change *change);

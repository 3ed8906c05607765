/*
 * The one way in which an operator changes a home, whatever the front end. A front end turns its
 * input into operations and shows the result. Authority, checks and audit records are all here, and
 * nothing here prints.
 *
 * A change that widens access is recorded first, and is not made if it cannot be: no record, no
 * access. One that only narrows it is made first, and holds even if the log cannot be written.
 * Which of the two a change is follows from the records before and after it.
 */
#pragma once

#include "proxy/admin/authority.h"
#include "proxy/audit/writer.h"
#include "proxy/ipc/request.h"
#include "proxy/store/home.h"
#include "proxy/store/records.h"

/* It borrows the home. */
struct admin {
    const struct home *home;
    bool only_narrows; /* a change that widens access then fails as ADMIN_UNAVAILABLE */
};

enum admin_verb {
    /* `type` and `record`. A rule or a capture that is there already is no change. */
    ADMIN_ADD,
    ADMIN_IMPORT, /* the same for a secret from a file of variables */
    /* A preset's capture. One that hides as much and reaches as far serves in its place. */
    ADMIN_ADD_SAFEGUARD,

    /* `type` and `name`. */
    ADMIN_EDIT,   /* with `edit` */
    ADMIN_ROTATE, /* an agent's key, a secret's `value` or an operator's `token`; also `edit` */
    ADMIN_PAUSE,
    ADMIN_RESUME,
    ADMIN_REMOVE, /* and whatever exists only for that record */
    ADMIN_EXPIRE, /* the same for an agent that has an owner and has expired; else no change */
    /* Changes nothing, but records that an agent's key is handed out. `summary` says how. */
    ADMIN_DISCLOSE_KEY,

    /* Each of the rest must be alone in its batch. */
    ADMIN_APPLY_POLICY, /* `document`, from policy_read */
    ADMIN_ENROL,        /* `context` is a `struct enrolment`; see enrol.h */
    ADMIN_ALLOW,        /* `name` is a waiting request's id; `duration_ms` makes the yes last */
    ADMIN_DENY,
    ADMIN_REVOKE, /* `name` is a timed approval's id: see timed_approvals.h */
    /* `ca` signs after `duration_ms`. A rotation without `ca` ends the overlap that is under way.
     */
    ADMIN_IMPORT_CA,
    ADMIN_ROTATE_CA,
    ADMIN_ROTATE_KEY,
    ADMIN_RESTORE, /* `restoration`; see restore.h */
};

/* All of it is borrowed. */
struct admin_op {
    enum admin_verb verb;
    const struct record_type *type;
    const char *name;
    const struct record *record;
    const char *if_uid; /* unless NULL, the named record must still be the one with this uid */
    /*
     * Sets fields of a copy of the stored record. It runs under the home's lock, so no other
     * operator's edit is lost, and may be run again on another copy.
     */
    bool (*edit)(void *context, struct record *draft, struct error *error);
    /* Unless NULL, it must accept the named record as this batch's transaction finds it. */
    bool (*is_expected)(void *context, const struct record *stored);
    void *context;              /* of those two */
    const struct secret *value; /* a secret's new value, as it was given */
    const char *token;          /* an operator's new one */
    const cJSON *document;
    const struct ca_root *ca;
    int64_t duration_ms;
    struct restoration *restoration;
    /* In a batch's first operation: the log's summary of them all, in place of the usual one. */
    const char *summary;
};

/* Start it as {0}, and release it in any case. A batch that fails can have warnings too. */
struct admin_result {
    bool has_changed; /* or would have, in a dry run */
    struct text_list warnings;
    struct text_list names; /* for each operation that adds: its record's, or its duplicate's */
    int64_t handover_ms;    /* when a new CA begins to sign, unless it does at once */
    /* What the first operation has added or changed, as the batch leaves it; else NULL. */
    const struct record_type *type;
    struct record *record;

    /* Of ADMIN_APPLY_POLICY. */
    struct text_list differences;
    struct text_list unlisted_secrets;
    struct snapshot *before, *after; /* both are there after a dry run */
};

void admin_result_release(struct admin_result *result);

struct admin_error {
    enum admin_code {
        ADMIN_INVALID,
        ADMIN_NOT_FOUND,
        ADMIN_CONFLICT,
        ADMIN_UNEXPECTED, /* see `is_expected` */
        ADMIN_DENIED,
        ADMIN_UNAVAILABLE, /* the store or the log failed, and the operations may be sound */
    } code;
    size_t op; /* the one at fault, or their count if it is none in particular */
    struct error text;
};

/*
 * Applies all of the operations or none. Only their joint result is checked, so records may refer
 * to each other in any order. A dry run, unless it is of a restore, takes no lock. This thread must
 * hold no transaction.
 */
MUST_CHECK bool admin_apply(const struct admin *admin, const struct actor *actor,
                            const struct admin_op *ops, size_t count, bool dry_run,
                            struct admin_result *result, struct admin_error *error);

/* Records the making of the CA, for a home that this process has just made. */
MUST_CHECK bool admin_record_new_home(const struct admin *admin, const struct actor *actor,
                                      struct error *error);

/* Records that a backup with these bytes is handed out. */
MUST_CHECK bool admin_record_backup(const struct admin *admin, const struct actor *actor,
                                    struct slice backup, struct error *error);

/* What is checked of a secret beside the stored ones, for one that is not to be stored. */
MUST_CHECK bool secret_check_against_stored(struct store_txn *txn,
                                            const struct secret_record *secret,
                                            struct error *error);

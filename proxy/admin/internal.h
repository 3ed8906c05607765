/*
 * A batch is a layer of pending records over a transaction, which need not be one for writing.
 * Operations change the layer, the constraints are checked on what it then shows, and only after
 * that is anything written. It reads only the records that it is asked for.
 *
 * A function that takes a batch and fails has set the batch's error.
 */
#pragma once

#include "proxy/admin/admin.h"

/* What a record of the log calls a policy that is applied. */
#define POLICY_LOGGED_NAME "file"

struct batch_entry {
    char *name; /* first, so that a pointer to a name is a key of the tree */
    const struct record_type *type;
    bool is_stored;
    struct record *before; /* NULL if it is not stored, or is damaged */
    struct record *after;  /* the same pointer until it is edited; NULL if it is removed */
    bool is_removed;
    bool is_checked;      /* an operation has set its settings, so it must meet the constraints */
    bool has_new_secrets; /* one of its secrets has another variable now */
    size_t op;            /* the operation that answers for it */
    char *place;          /* where a policy file has it; or NULL */
    struct batch_entry *next;
};

struct batch {
    const struct home *home;
    const struct actor *actor;
    const struct operator_record *issuer; /* the actor's record, if that is an issuer */
    struct store_txn *txn;
    int64_t now_ms;
    bool is_dry;
    bool is_policy; /* it applies a policy file */
    bool is_final;  /* the transaction is the one that will be committed */
    size_t op;      /* the present one */
    struct admin_result *result;
    struct admin_error *error;

    void *trees[RECORD_TYPE_COUNT];
    struct batch_entry *first, *last; /* in the order in which they were first read */

    bool widens; /* by something other than its records */
    /* For the log: the name and the summary of each thing that changes. */
    struct text_list names, summaries;
    /* What the present operation has done to records that it does not name, as `key=name`. */
    struct text_list side_effects;
};

/* batch.c */

/* Forgets all that is pending. */
void batch_clear(struct batch *batch);
/* Both return false. The first gives a code to the error that is set. */
bool batch_fail(struct batch *batch, enum admin_code code);
bool batch_lacks_memory(struct batch *batch);
MUST_CHECK bool batch_warn(struct batch *batch, const char *format, ...) PRINTF_LIKE(2, 3);
MUST_CHECK bool batch_log(struct batch *batch, const char *name, struct buffer *summary);
/* As in removed_rule=ID, for a record that changes only because another does. */
MUST_CHECK bool batch_note_side_effect(struct batch *batch, const char *what,
                                       const struct batch_entry *entry);
/* Logs the side effects under that name, and forgets them. */
MUST_CHECK bool batch_log_side_effects(struct batch *batch, const char *name);

/* NULL if the batch has not read that record. */
struct batch_entry *batch_peek(const struct batch *batch, const struct record_type *type,
                               const char *name);
/* These return NULL for a failure. For the first, the record need not exist. */
MUST_CHECK struct batch_entry *batch_find(struct batch *batch, const struct record_type *type,
                                          const char *name);
/* It must exist, and may be damaged. */
MUST_CHECK struct batch_entry *batch_require(struct batch *batch, const struct record_type *type,
                                             const char *name);
/* It must exist and be readable. After the second, `after` is a copy that may be changed. */
MUST_CHECK struct batch_entry *batch_get(struct batch *batch, const struct record_type *type,
                                         const char *name);
MUST_CHECK struct batch_entry *batch_edit(struct batch *batch, const struct record_type *type,
                                          const char *name);
/* Adds or updates, with a copy. A name that belongs to a record with another uid is a conflict. */
MUST_CHECK struct batch_entry *batch_put(struct batch *batch, const struct record_type *type,
                                         const struct record *record);
/*
 * Also withdraws a secret from its holders, and removes what is for an agent and what a capture
 * made.
 */
MUST_CHECK bool batch_remove(struct batch *batch, const struct record_type *type, const char *name);
MUST_CHECK bool batch_remove_captured(struct batch *batch, const char *capture);
/* As record_load_linked: stored records, which the batch may have changed since. */
MUST_CHECK bool batch_load_linked(struct batch *batch, const struct record_type *type,
                                  enum record_link link, const char *name,
                                  struct record_array *array);

bool batch_entry_is_changed(const struct batch_entry *entry);
/* Whether the batch could let something through that was refused before it. */
bool batch_widens(const struct batch *batch);
MUST_CHECK bool batch_write(struct batch *batch);

/* authority.c: whether the actor may ask for the operation. It also sets the batch's `issuer`. */
MUST_CHECK bool authorize(struct batch *batch, const struct admin_op *op);
/* issuer.c: the further limits of that role. */
MUST_CHECK bool issuer_check(struct batch *batch, const struct admin_op *op);
/* owners.c: ends or narrows the agents of the issuers and identities that the batch has changed. */
MUST_CHECK bool batch_follow_owners(struct batch *batch);

/* constraints.c */

MUST_CHECK bool batch_check(struct batch *batch);

/* operations.c and its neighbours: each applies an operation to the batch. */

typedef bool admin_stage(struct batch *batch, const struct admin_op *op);
admin_stage stage_add, stage_issue, stage_edit, stage_pause, stage_remove, stage_expire,
    stage_disclose, stage_answer, stage_revoke, stage_ca, stage_policy, stage_enrol, stage_restore;
/* Fails while a capture that is to change or go, as a side effect, holds a token that is in use. */
MUST_CHECK bool check_no_login_is_lost(struct batch *batch, const struct capture_record *capture);
/* What was approved, captured or minted under the old settings does not carry over to the new. */
MUST_CHECK bool void_earlier_state(struct batch *batch, const struct batch_entry *entry);
/* These follow stage_policy, once the batch has been checked. */
MUST_CHECK admin_stage lint_policy;
MUST_CHECK bool report_policy(struct batch *batch);

/* Whether a restore may go ahead, given what is known to be lost and the files of the home. */
MUST_CHECK bool restoration_check(struct restoration *restoration, struct error *error);

/*
 * How the syncing of a secret stands. It is kept apart from the secret's record, under that one's
 * uid, so a round of `secret sync` is no change of policy, and no export or backup has it.
 * proxy/admin/staleness.h makes the changes. Times are by the wall clock.
 */
#pragma once

#include "proxy/policy/model/secret_record.h"
#include "proxy/store/home.h"

/* The numbers are stored. */
enum sync_problem {
    SYNC_FINE,
    SYNC_COMMAND_FAILED,
    SYNC_VALUE_UNUSABLE,
    SYNC_VALUE_NOT_STORED,
    SYNC_OVERDUE,
};

struct sync_state {
    char uid[RECORD_UID_SIZE]; /* empty if the secret is not synced */
    char name[RECORD_NAME_LENGTH_MAX + 1];
    int64_t confirmed_ms; /* by a good round; before any, the time of the first */
    int64_t patience_ms;  /* how long that holds */
    int64_t failed_ms;    /* the first bad round since, or 0 */
    enum sync_problem problem;
    bool is_logged_stale; /* what the audit log last said */
};

struct staleness {
    int64_t since_ms; /* 0 unless it is stale */
    enum sync_problem problem;
};

/* A rotation by anyone counts as a good round. */
struct staleness sync_state_judge(const struct sync_state *state, int64_t rotated_ms,
                                  int64_t now_ms);
/* NULL for SYNC_FINE. */
const char *sync_problem_text(enum sync_problem problem);

/* A secret that is not synced gives {0}. */
MUST_CHECK bool sync_state_get(const struct home *home, const char *uid, struct sync_state *state,
                               struct error *error);
MUST_CHECK bool sync_state_put(const struct home *home, const struct sync_state *state,
                               struct error *error);
MUST_CHECK bool sync_state_remove(const struct home *home, const char *uid, struct error *error);

/* It also visits those whose secrets have been removed. */
typedef bool sync_state_visitor(void *context, const struct sync_state *state, struct error *error);
MUST_CHECK bool sync_state_each(struct store_txn *txn, sync_state_visitor *visit, void *context,
                                struct error *error);

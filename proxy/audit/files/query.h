/* Which records are wanted. reader.h lists them, and sums.h adds them up. */
#pragma once

#include "proxy/audit/files/catalog.h"
#include "proxy/audit/json.h"
#include "proxy/policy/model/pattern.h"

enum {
    AUDIT_QUERY_ACTIONS_MAX = 32
};

/* All zeros asks for everything. It borrows its texts. */
struct audit_query {
    /* Each of these two keeps requests and the records of runs. */
    const char *agent;
    char run[AUDIT_ID_LENGTH + 1];

    bool only_run_starts;
    bool only_steps; /* requests with actions, calls to models, refusals, runs and gaps */

    /* Each of these leaves out all that is not a request. */
    const char *secret, *verdict, *reason, *method, *host;
    struct pattern pattern; /* of `host` */
    unsigned status_min, status_max;
    const char *actions[AUDIT_QUERY_ACTIONS_MAX]; /* globs, of which any one may match */
    size_t action_count;

    /* Each of these leaves out all requests. */
    const char *actor;
    const char *name; /* of a record that a change names, also in its detail */

    const char *id;
    bool searches_whole_files;  /* for the id, in those whose spans hold the time that it names */
    const char *through_id;     /* a listing ends with this record, even within a millisecond */
    int64_t since_ms, until_ms; /* from the one, and before the other */
    uint64_t limit;             /* only the newest so many, of those that are there at first */

    /* Hold back a request that is under way until it ends, instead of calling it incomplete. */
    bool waits_for_ends;
    bool wants_cursors; /* each record gets the member `cursor` */
    uint64_t work_max;  /* after a cursor, stop at about so many bytes of log; 0 for never */
    struct audit_progress progress;
};

/*
 * Sets a filter as a person wrote it: agent, host, secret, verdict, reason, method, status, id,
 * run, actor, name, since, until, limit, or action, which adds to those before it. The error reads
 * on from the name, as in "takes a number".
 */
MUST_CHECK bool audit_query_set(struct audit_query *query, const char *name, const char *value,
                                struct error *error);
/* Judges all but the id and the time, which the reader does more cheaply. */
bool audit_query_accepts(const struct audit_query *query, const cJSON *record);
/* Quick looks at lines as they are in the file. Either may say yes in error, but never no. */
bool audit_query_may_accept_start(const struct audit_query *query, struct slice start);
bool audit_query_may_accept(const struct audit_query *query, struct slice start, struct slice end);

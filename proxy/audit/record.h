/*
 * What the audit log records, and the bodies (see line.h) that it is written as. Every text and
 * list is cut, so that a body fits a line whatever an agent has sent.
 */
#pragma once

#include "proxy/audit/line.h"
#include "proxy/base/address.h"
#include "proxy/base/reason.h"
#include "proxy/base/usage.h"
#include "tokenizer/scan/finding.h"

enum {
    AUDIT_ID_SIZE = 32,
    AUDIT_PATH_MAX = 2048,
    AUDIT_FINDINGS_MAX = 256,
    AUDIT_ARGUMENTS_MAX = 2048,
    /* Longer than any action, unless masks have made it grow. */
    AUDIT_ACTION_LENGTH_MAX = 512,
};

enum verdict {
    VERDICT_INCOMPLETE,
    VERDICT_ALLOWED,
    VERDICT_REFUSED,
    VERDICT_FAILED,
};

/* Whether a request has had to wait for a person. */
enum audit_hold {
    AUDIT_NEVER_HELD,
    AUDIT_HELD,
    AUDIT_RELEASED, /* a person has let it go, and nothing else stands in its way */
};

struct audit_finding {
    const char *kind;
    const char *secret; /* may be NULL */
    const char *where;
    const char *encoding;
};

/* A tool that a model asked for. */
struct audit_step {
    struct slice name;
    struct slice arguments; /* its `data` is NULL unless they are recorded */
    bool is_cut;            /* the arguments were longer; the writer cuts them too */
};

/* What became of a call to a model. */
struct audit_call {
    const struct usage *usage; /* as far as the provider reported it; NULL if it did not */
    uint64_t estimated_tokens; /* what the call counts as where that report is not final; else 0 */
    const struct audit_step *steps;
    size_t step_count, steps_omitted;
};

/*
 * All of it is borrowed for the call. What is empty, NULL or 0 is recorded as unknown. The caller
 * has masked real secrets in every text; the writer masks well-known credential parameters in the
 * path, and cuts it.
 */
struct audit_request {
    const char *id; /* from audit_new_id */
    int64_t time_ms;
    const char *agent;
    const char *subject; /* that enrolled the agent */
    struct endpoint client;
    struct slice method;
    const char *other_methods; /* that it counted as too, as a list; may be NULL or empty */
    const struct destination *destination;
    struct slice path;
    const char *protocol;
    bool uninspected; /* a tunnel, relayed without looking */
    const char *rule;
    const char *decided_by; /* the person who answered an `ask` */
    enum audit_hold hold;
    const char *const *secrets;
    size_t secret_count;
    const char *const *actions; /* as far as they are known */
    size_t action_count;
    const char *turn_of; /* for a turn on a WebSocket, the id of the request that opened that */

    /* The outcome, which audit_begin ignores but for the findings so far. */
    enum verdict verdict;
    enum reason reason;
    const char *detail; /* for the operator */
    unsigned status;
    bool has_left; /* its head was sent, and so may have reached its origin */
    const struct audit_finding *findings;
    size_t finding_count;
    bool scans_for_short_value; /* in its response, where a find counts as that of any secret */
    uint64_t bytes_up, bytes_down, duration_ms;
    const struct audit_call *call; /* NULL unless it was a call to a model, and was sent */
    uint64_t records_owed; /* by its agent, whose allowance in a flood is that much smaller */

    /* The writer fills this in. */
    const char *run; /* see audit_join_run */
};

enum {
    /* A record cuts what is longer. */
    AUDIT_NAME_MAX = 256,
    AUDIT_DETAIL_MAX = 4096,
};

/* At most `limit` bytes, and no part of a character of UTF-8. */
struct slice audit_take_characters(struct slice text, size_t limit);

/* What was changed: `action` "add", `object` "secret", its name, and a summary or NULL. */
struct audit_change {
    const char *action;
    const char *object;
    const char *name;
    const char *detail;
    const char *actor; /* who made it, as in proxy/admin/authority.h */
};

/* A `coatcheck run`. The caller has masked secrets in every text. */
struct audit_run {
    char id[AUDIT_ID_SIZE]; /* from audit_new_id; that of its first record too */
    const char *agent;
    const char *actor; /* who started it */
    const char *command;
    const char *folder;
    const char *preset; /* may be NULL */
    const char *detail; /* may be NULL */
    int exit_status;    /* for audit_run_end; negative if it is not known */
};

/* Unique within the home, and no measure of how much other agents do. */
void audit_new_id(char id[static AUDIT_ID_SIZE]);

/*
 * Credentials that coatcheck does not hold travel in URLs, and must not be kept in the log. This
 * appends `target` with its user information and the values of well-known credential parameters
 * masked. It returns false if the target had to be cut to fit the cap of `out`.
 */
bool audit_target_mask(struct buffer *out, struct slice target);

/* Leaves room for the envelope. */
#define AUDIT_BODY_BUFFER BUFFER_UP_TO(AUDIT_LINE_MAX - 4096)

/* Its first finding of a real secret, or else of a credential, or else NULL. */
const struct audit_finding *audit_request_leak(const struct audit_request *request);
/* Whether the secrets, or the credentials, that were found in it were refused. */
bool audit_request_kept_back(const struct audit_request *request, enum finding_kind kind);
bool audit_finding_is_in_response(const struct audit_finding *finding);

/*
 * What must be in the log before a request goes any further. That is its `begin`, which for one
 * that is held names no secret as put in; and then its `release`, which names those and the person.
 */
void audit_record_begin(struct buffer *body, const struct audit_request *request);
void audit_record_end(struct buffer *body, const struct audit_request *request);
/* Beginning and end in one. */
void audit_record_request(struct buffer *body, const struct audit_request *request);
void audit_record_change(struct buffer *body, const struct audit_change *change, int64_t time_ms);
void audit_record_run_start(struct buffer *body, const struct audit_run *run, int64_t time_ms);
void audit_record_run_end(struct buffer *body, const struct audit_run *run, int64_t time_ms);
/* Says that `count` records could be neither written nor kept waiting. */
void audit_record_gap(struct buffer *body, uint64_t count, int64_t time_ms);

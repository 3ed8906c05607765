/*
 * Requests that wait for a person. Each is a notice on the home's board, so any command or console
 * can answer for any server. All of this may wait for the disk.
 *
 * A petition is the JSON object that the person is shown: see docs/approvals.md for its members.
 * Its texts are masked and printable.
 */
#pragma once

#include "proxy/audit/json.h"
#include "proxy/audit/writer.h"

enum {
    APPROVAL_BODY_MAX = 1024 * 1024,
    APPROVAL_PERSON_SIZE = 128,
    /* For the home, whichever servers hold them. */
    APPROVALS_MAX = 128,
    APPROVALS_PER_AGENT_MAX = 16,
};

/*
 * Told once of each request that has begun to wait, on the thread of its worker, which it must not
 * hold up. The petition has no body, and is borrowed for the call. `waiting` may be NULL.
 */
struct approval_observer {
    void (*waiting)(void *context, const struct cJSON *petition);
    void *context;
};

/*
 * The petition, with no body, waits until `*pin` is closed. `body` is masked, but not printable.
 * `destination` is what a pass would cover. It is kept apart, since the petition has it masked.
 */
MUST_CHECK bool approval_post(const struct home *home, const cJSON *petition, struct slice body,
                              const char *destination, int *pin, struct error *error);
/* Clears away what no longer waits. */
MUST_CHECK bool approval_tidy(const struct home *home, struct error *error);

/* An array of the petitions that have no answer, oldest first and with no bodies; or NULL. */
MUST_CHECK cJSON *approval_list(const struct home *home, struct error *error);
/* One of them, with its body. NULL if it does not wait. */
MUST_CHECK cJSON *approval_find(const struct home *home, const char *id, struct error *error);

struct approval_answer {
    enum {
        APPROVAL_PENDING,
        APPROVAL_GIVEN,
        APPROVAL_DENIED,
    } outcome;
    char person[APPROVAL_PERSON_SIZE];
    int64_t pass_ms; /* with a yes: how long its pass is to last (see pass.h); or 0 */
};

/* A yes is recorded first, and is not given if it cannot be. A no holds in any case. */
MUST_CHECK bool approval_decide(const struct home *home, struct audit_writer *audit, const char *id,
                                const struct approval_answer *answer, struct error *error);
/* `*generation` is that of a policy no older than the answer. */
MUST_CHECK bool approval_look(const struct home *home, const char *id,
                              struct approval_answer *answer, uint64_t *generation,
                              struct error *error);

/* The tokens of one response, on their way into the store. They may outlive the exchange. */
#pragma once

#include "proxy/exchange/exchange.h"
#include "proxy/policy/eval/decide.h"
#include "proxy/state/capture_store.h"

struct haul {
    const struct services *services;
    struct snapshot *snapshot; /* which all that is borrowed here comes from */
    struct issued issued;
    /* Parallel to the fields of `issued`. */
    const struct capture_record *captures[ISSUED_FIELDS_MAX];
    const char *names[ISSUED_FIELDS_MAX]; /* of the secrets, once they are stored */

    struct deposit deposit;
    bool stored;
    struct error error; /* for the operator, if not */
};

/* Its context is a haul. */
extern const struct job_type haul_job;

/* Ready for issued_find, with the fields of the decision's captures. NULL without memory. */
MUST_CHECK struct haul *haul_new(const struct services *services, struct snapshot *snapshot,
                                 const struct agent *agent, const struct decision *decision);
void haul_free(struct haul **haul);

/* After issued_find: plans the deposit. Returns NULL, or in static words why there can be none. */
MUST_CHECK const char *haul_prepare(struct haul *haul, const struct decision *decision);

/* For the tokens, however short, and any others. It borrows from both. NULL without memory. */
MUST_CHECK struct matcher *haul_matcher(const struct haul *haul, const struct decision *decision);

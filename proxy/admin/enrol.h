/*
 * Makes an agent for a workload whose token has been verified. The agent gets what its identity
 * gives, less what an operator has taken from the subject's other agents: see inherit.c.
 */
#pragma once

#include "proxy/admin/admin.h"

enum {
    /* Of one identity, whose subjects may be any number. */
    IDENTITY_AGENTS_IN_ALL_MAX = 10000
};

/* Its pointers are borrowed. */
struct enrolment {
    const struct identity_record *identity; /* as it was when it trusted the token */
    const char *subject;
    struct ip peer;
    const struct destination *proxy; /* where the agent will find the proxy */
    struct buffer *credentials;      /* gets the agent's, which count only after a success */

    /* The new agent's name, uid and key. They are chosen once, and the rest at each staging. */
    struct agent_record agent;
    /* After a failure with ADMIN_DENIED, whose text the workload may be told. */
    enum reason refusal;
    int64_t retry_after_ms; /* 0 if waiting may not help */
};

/*
 * It fails with ADMIN_CONFLICT if the identity has changed, and the token must then be verified
 * again. Release the enrolment in any case.
 */
MUST_CHECK bool admin_enrol(const struct admin *admin, struct enrolment *enrolment,
                            struct admin_error *error);
void enrolment_release(struct enrolment *enrolment);

/* Records that the keys of the identity's issuer are about to be fetched. */
MUST_CHECK bool admin_record_fetch(const struct admin *admin,
                                   const struct identity_record *identity, struct error *error);

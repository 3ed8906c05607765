/*
 * Who asks, and what each role may do. Every front end names an actor. The admin layer judges each
 * change by it, and a front end that reads for someone else asks actor_may first.
 */
#pragma once

#include "proxy/ipc/request.h"
#include "proxy/policy/model/operator_record.h"
#include "proxy/store/home.h"

struct actor {
    /*
     * As the log shows it. An operator's name has no colon, and every other actor's has one, as in
     * user:ann(1000), console:127.0.0.1, identity:ci, agent:builder and system:expiry.
     */
    char name[APPROVAL_PERSON_SIZE];
    enum operator_role role;
    /*
     * The rest is empty unless it is an operator. A change looks that record up again, in its own
     * transaction, so none is made by an operator who was removed while the request waited.
     */
    char uid[RECORD_UID_SIZE];
    int64_t rotated_ms;
};

/* The user who runs this process. Whoever can read the master key is an admin. */
struct actor actor_of_process(void);

/* `actor->name` is left empty if the token is nobody's, or has expired. False is the store's fault.
 */
MUST_CHECK bool actor_of_token(const struct home *home, struct slice token, struct actor *actor,
                               struct error *error);

/* Fails if it is an operator who has since been removed, or has another token or role, or expired.
 */
MUST_CHECK bool actor_check_current(const struct home *home, const struct actor *actor,
                                    struct error *error);

enum permission {
    PERMIT_ADMIN,  /* first, so that what forgets to name one is closed */
    PERMIT_DECIDE, /* on waiting requests and timed approvals */
    PERMIT_READ,   /* the log and the policy */
    PERMIT_ISSUE,  /* an issuer is still held to its own agents, and to what it was given */
    PERMIT_ANY_ROLE,
    PERMIT_PUBLIC, /* with no token */
};

bool role_has_permission(enum operator_role role, enum permission permission);
/* The error names the roles that may. */
MUST_CHECK bool actor_may(const struct actor *actor, enum permission permission,
                          struct error *error);

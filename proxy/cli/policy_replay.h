/* Which requests of the log two policies would decide differently. */
#pragma once

#include "proxy/audit/query.h"
#include "proxy/cli/census.h"
#include "proxy/policy/snapshot.h"

struct replay {
    const struct snapshot *before, *after;
    uint64_t requests;
    /* A row is the outcome before, the outcome after, agent, method and URL, between tabs. */
    struct census differences;
};

MUST_CHECK bool replay_log(struct replay *replay, const struct home *home, struct audit_query query,
                           struct error *error);

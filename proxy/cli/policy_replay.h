/* Which requests of the log two policies would decide differently. */
#pragma once

#include "proxy/audit/files/query.h"
#include "proxy/cli/counter_map.h"
#include "proxy/policy/snapshot/snapshot.h"

struct replay {
    const struct snapshot *before, *after;
    uint64_t requests;
    /* A row is the outcome before, the outcome after, agent, method and URL, between tabs. */
    struct counter_map differences;
};

MUST_CHECK bool replay_log(struct replay *replay, const struct home *home, struct audit_query query,
                           struct error *error);

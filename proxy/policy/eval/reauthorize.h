/* Whether an exchange that was allowed may go on, after a change of policy or as time passes. */
#pragma once

#include "proxy/policy/eval/decide.h"

/* How an exchange was allowed. The snapshot of that time is still held. */
struct entitlement {
    const struct snapshot *snapshot;
    const struct agent *agent;
    const struct ip *source;
    const struct policy_request *request; /* its fields and body are not read */
    const struct decision *decision;
};

/*
 * REASON_NONE, or why it must end under `current`, which may be the same snapshot: the agent is
 * removed, expired, has a new key or lost this source; a secret that it used is removed, expired or
 * withdrawn; or the rules no longer allow it. Rotating a secret ends nothing.
 */
enum reason reauthorize(const struct entitlement *entitlement, const struct snapshot *current,
                        int64_t now_ms);

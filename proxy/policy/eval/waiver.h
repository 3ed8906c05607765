/* Whether timed approvals have answered for a request that waits. */
#pragma once

#include "proxy/policy/eval/decide.h"

/*
 * The request began to wait under `before`, of which `agent` is one. If a person has since given a
 * pass for all that held it then, and nothing else holds it under `current`, this is who gave one,
 * borrowed from `current`. Otherwise it is NULL: a rule that is gone has no pass, so no change of
 * the policy can stand in for a person.
 */
const char *waiver_find(const struct snapshot *before, const struct agent *agent,
                        const struct snapshot *current, const struct policy_request *request,
                        int64_t now_ms);

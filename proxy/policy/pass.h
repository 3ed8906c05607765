/* A pass lets one agent by one `ask` rule for a time. It is kept in the rule, and goes with it. */
#pragma once

#include "proxy/policy/rule_record.h"

bool pass_is_held(const struct rule_record *rule, const char *agent_uid, int64_t now_ms);
/* Replaces the agent's pass, and drops those that have run out. */
MUST_CHECK bool pass_issue(struct rule_record *rule, const char *agent_uid, int64_t now_ms,
                           int64_t duration_ms, struct error *error);

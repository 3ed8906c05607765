/*
 * The timed approvals that are in force, which users know as grants. Each is an exemption in a rule
 * or an agent: see proxy/policy/model/exemption.h. ADMIN_REVOKE ends one.
 */
#pragma once

#include "proxy/base/json.h"
#include "proxy/store/home.h"

/* An array in order of id, or NULL. See docs/approvals.md for the members of each. */
MUST_CHECK cJSON *timed_approvals_list(const struct home *home, struct error *error);

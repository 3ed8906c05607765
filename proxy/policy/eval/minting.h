/* Refuses the calls that would give an agent a credential of its own. For this folder only. */
#pragma once

#include "proxy/policy/eval/match_ctx.h"

/* For a decision that allows the request so far. False, with the refusal filled in, if it mints. */
MUST_CHECK bool minting_judge(struct inquiry *inquiry, struct decision *decision);

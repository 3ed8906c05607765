/*
 * Which lists of --require-json bind a request. It must meet that of each secret that it carries,
 * and if rules with such a list cover it, that of one of them. No plainer rule or grant lifts that.
 */
#pragma once

#include "proxy/policy/eval/match_ctx.h"

/* Of a request that is otherwise allowed. It may ask for the body; false for a refusal. */
bool demands_judge(struct inquiry *inquiry, struct decision *decision);

/* Whether the request is now bound by other lists than `before`, when its body was judged. */
bool demands_have_changed(struct inquiry *now, const struct snapshot *before,
                          const struct agent *agent_before, const struct decision *decision);

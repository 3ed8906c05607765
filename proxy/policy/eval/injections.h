/* The part of a decision that concerns secrets which are not swapped in. For this folder only. */
#pragma once

#include "proxy/policy/eval/match_ctx.h"
#include "proxy/policy/eval/placeholder_refs.h"

/* Sights each secret that joins the request unasked, in a header that no placeholder has claimed.
 */
void joins_add_unasked(struct inquiry *inquiry, struct sightings *sightings);

/* Asks each kind in the decision's `joins`. False, with the refusal filled in, if one objects. */
bool joins_judge(const struct inquiry *inquiry, struct decision *decision);

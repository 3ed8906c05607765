/* Captures and captured secrets in a snapshot, and in a decision. For this folder only. */
#pragma once

#include "proxy/policy/eval/match_ctx.h"

/* Whether the agent has a capture on this host and port, whatever the scheme and the path. */
bool captures_cover(const struct snapshot *snapshot, const struct agent *agent,
                    const struct destination *destination);

/* Whether the request goes to the endpoint of one of the agent's captures, however it is read. */
bool captures_take_request(struct inquiry *inquiry);
/* Notes in the decision the captures that the request goes to. False if that refuses it. */
MUST_CHECK bool captures_decide(struct inquiry *inquiry, struct decision *decision);
/* Whether the request goes to a capture that was added after it was decided. */
bool captures_were_added(struct inquiry *inquiry, const struct decision *before);

/* False only for a slot that a captured secret has at its endpoint, in a request to elsewhere. */
bool captures_open_slot(struct inquiry *inquiry, const struct credential *credential,
                        const struct slot *slot);
/* Visits the destinations that cover the request, of one secret of each capture. */
void captures_visit_entries(const struct inquiry *inquiry, entry_visitor *visit, void *context);

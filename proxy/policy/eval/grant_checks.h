/*
 * What follows from the secrets that an agent holds for a request's destination: their slots in the
 * body must be read, and no one else's credential may stand in their slots.
 */
#pragma once

#include "proxy/policy/eval/match_ctx.h"
#include "proxy/policy/eval/placeholder_refs.h"

/* A slot of a held secret that has something to say about the request. {0} if none has. */
struct objection {
    const struct credential *credential;
    const struct slot *slot;
};

/* A body slot that applies to the request's content type. */
struct objection holdings_need_body(struct inquiry *inquiry);

/* Whether the body is too long for its slots to be read. */
bool holdings_body_is_long(const struct policy_request *request);
/* Lists every such slot, for a long body. False if they are too many. */
MUST_CHECK bool holdings_list_body_slots(struct inquiry *inquiry, struct watched_slots *slots);

/* Visits, perhaps more than once, each held secret that has a slot in WebSocket messages. */
typedef void credential_visitor(void *context, const struct credential *credential);
void holdings_visit_for_messages(struct inquiry *inquiry, credential_visitor *visit, void *context);

/* Adds what stands in such slots of a whole body. The objection is to a body that is not JSON. */
struct objection holdings_read_body(struct inquiry *inquiry, struct sightings *sightings);

/*
 * A credential header or slot with no granted placeholder, or a place where foreign.h finds a
 * credential. The body counts once it is whole.
 */
struct objection holdings_find_foreign(struct inquiry *inquiry, const struct sightings *sightings);

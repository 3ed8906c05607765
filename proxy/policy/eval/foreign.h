/*
 * Finds someone else's credential where the slots do not show it: beside a placeholder in a header,
 * and in the query parameters that many servers accept in place of a header. `held` is a secret
 * that the agent holds for the destination. Without memory, each of these finds one.
 */
#pragma once

#include "proxy/policy/eval/placeholder_refs.h"

/* Whether it is what clients send for a variable that is empty or unset, and so no credential. */
bool foreign_is_blank(struct slice value);

/* In the field that holds this sighting. */
bool foreign_is_beside(const struct snapshot *snapshot, const struct credential *held,
                       const struct field *field, const struct sighting *sighting);

/* Whether a field with no placeholder lists a WebSocket's subprotocols, and no credential. */
bool foreign_only_names_protocols(const struct credential *held, const struct field *field,
                                  const struct sightings *sightings);

/* The parameter of the target's query that holds one, as a static slot; or NULL. */
const struct slot *foreign_find_parameter(const struct snapshot *snapshot,
                                          const struct credential *held, struct slice target);

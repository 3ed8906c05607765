/*
 * The placeholders of a request that stand where a credential would: in a slot of their secret, or
 * in a credential header. Any other is plain text, and no business of the policy.
 */
#pragma once

#include "proxy/policy/snapshot/snapshot.h"
#include "tokenizer/swap/swap.h"

struct sighting {
    const struct credential *credential;
    const struct slot *slot; /* NULL in a credential header that is no slot of this secret */
    struct swap at;
    bool in_password; /* of Basic credentials */
};

struct sightings {
    struct sighting items[SWAPS_MAX];
    size_t count;
    bool overflowed;
};

/* Unless it is there already. */
void sightings_add(struct sightings *sightings, struct sighting sighting);

void sightings_add_from_head(struct sightings *sightings, const struct snapshot *snapshot,
                             const struct swap_message *message);

/* Adds those that stand in this one slot. False if the body is not JSON and the slot needs that. */
bool sightings_add_from_slot(struct sightings *sightings, const struct snapshot *snapshot,
                             const struct swap_message *message, const struct slot *slot);

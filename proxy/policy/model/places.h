/* Where a slot in the target or the body occurs in one request, and what stands there. */
#pragma once

#include "tokenizer/swap/slot.h"
#include "tokenizer/swap/swap.h"

struct place {
    struct swap at; /* with no value */
    /*
     * What stands there, unescaped; alive during the visit. It is empty where no secret may go: in
     * a JSON value that is no string, or under a name that only some servers take for the slot's.
     */
    struct slice content;
};

typedef void place_visitor(void *context, const struct place *place);

/* Visits nothing for a header slot. False if the body is not JSON and the slot needs that. */
bool places_visit(const struct slot *slot, const struct swap_message *message, place_visitor *visit,
                  void *context);

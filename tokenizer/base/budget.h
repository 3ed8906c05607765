/* An allowance that threads share: of memory for one agent's decoders and held bodies, say. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "tokenizer/base/compiler.h"

struct budget {
    size_t limit;
    atomic_size_t used;
};

/* Takes all of `amount` or nothing. A NULL budget has no limit. */
MUST_CHECK bool budget_take(struct budget *budget, size_t amount);
/* Takes what brings `*charged` up to `due`, if it is less, or nothing. */
MUST_CHECK bool budget_charge_up_to(struct budget *budget, size_t *charged, size_t due);
void budget_return(struct budget *budget, size_t amount);

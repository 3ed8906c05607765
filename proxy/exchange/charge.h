/* What a request, or one turn on a WebSocket, takes from --rate, --uses and --tokens. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "proxy/exchange/stages.h"

/* It starts as zeros, and its members are private. */
struct charge {
    uint64_t ticket;
    int64_t arrived_ms;
    struct job *job;       /* the last question to keyd */
    struct waiter *waiter; /* while calls in flight are in its way */
    bool is_taken;
};

struct charge_order {
    bool counts_request; /* against --rate and --uses */
    bool counts_tokens;
    uint64_t tokens_held; /* the input's estimate and the stated maximum, while it is in flight */
    uint64_t tokens_kept; /* the part of those that stays spent if the process dies unsettled */
};

/*
 * Counts the order on the limits of the agent and of the secrets that it carries, or on none. After
 * STEP_WAIT the exchange is woken, and calls again. If no limit applies, keyd is not asked.
 */
enum step charge_take(struct exchange *exchange, struct charge *charge,
                      const struct charge_order *order);
/*
 * Ends the charge, in whatever state it is, with the tokens that the call has cost. What was never
 * sent gets its uses and tokens back. Only the first call counts. It leaves the charge as zeros,
 * ready for another order.
 */
void charge_settle(struct exchange *exchange, struct charge *charge, bool was_sent,
                   uint64_t tokens);

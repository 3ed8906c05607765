/* Counts a request against --rate and --uses, once nothing else stands in its way. */
#include "proxy/exchange/charge.h"
#include "proxy/exchange/internal.h"

static enum step charge_request(struct exchange *exchange)
{
    return charge_take(exchange, stage_state(exchange, STAGE_METER),
                       &(struct charge_order){.counts_request = true});
}

static void settle(struct exchange *exchange)
{
    charge_settle(exchange, stage_state(exchange, STAGE_METER), exchange->upload.has_connected, 0);
}

const struct stage meter_stage = {charge_request, .state_size = sizeof(struct charge),
                                  .release = settle};

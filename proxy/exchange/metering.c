/* Counts a request against --rate, --uses and --tokens, once nothing else stands in its way. */
#include "proxy/exchange/internal.h"

/*
 * A long call to a model is charged twice. Before its head goes, only a budget that is spent can
 * stop it. Its estimate is known, and is counted, before its last bytes go.
 */
struct metering {
    struct charge first, second;
    struct charge_order order; /* of the first */
    bool is_ordered, was_whole;
    enum {
        SECOND_NONE,
        SECOND_AWAITED,
        SECOND_TAKEN,
    } second_state;
};

static struct metering *state_of(const struct exchange *exchange)
{
    return stage_state(exchange, STAGE_METER);
}

static bool is_whole(const struct inspection *inspection)
{
    return !(inspection_unread(inspection) & FAMILY_MODELS);
}

static enum step charge_request(struct exchange *exchange)
{
    struct metering *self = state_of(exchange);
    const struct inspection *inspection = &exchange->upload.inspection;
    if (!self->is_ordered) {
        self->is_ordered = true;
        self->was_whole = is_whole(inspection);
        self->order = self->was_whole
                          ? call_order(&inspection->call)
                          : (struct charge_order){.counts_tokens = inspection->call.is_call};
        self->order.counts_request = true;
    }
    return charge_take(exchange, &self->first, &self->order);
}

enum step metering_read_on(struct exchange *exchange)
{
    struct metering *self = state_of(exchange);
    const struct inspection *inspection = &exchange->upload.inspection;
    if (self->was_whole || !inspection->call.is_call || self->second_state == SECOND_TAKEN)
        return STEP_NEXT;
    /* Some servers act on a whole value, so a body that never ends must have a charge too. */
    if (self->second_state == SECOND_NONE && self->order.counts_tokens && !is_whole(inspection))
        return STEP_NEXT;
    const struct charge_order order = call_order(&inspection->call);
    enum step step = charge_take(exchange, &self->second, &order);
    self->second_state = step == STEP_NEXT ? SECOND_TAKEN : SECOND_AWAITED;
    return step;
}

static void settle(struct exchange *exchange)
{
    struct metering *self = state_of(exchange);
    const struct call_outcome *outcome = &exchange->download.call;
    uint64_t cost = call_cost(&exchange->upload.inspection.call, outcome);
    bool is_second = self->second_state == SECOND_TAKEN;
    charge_settle(exchange, &self->first, exchange->upload.has_connected, is_second ? 0 : cost);
    if (self->second_state != SECOND_NONE)
        charge_settle(exchange, &self->second, is_second, cost);
}

const struct stage meter_stage = {charge_request, .state_size = sizeof(struct metering),
                                  .release = settle};

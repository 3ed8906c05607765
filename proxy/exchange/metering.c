/* Counts a request against --rate, --uses and --tokens, once nothing else stands in its way. */
#include "proxy/exchange/internal.h"

/*
 * A long call to a model is charged twice. Before its head goes, only a budget that is spent can
 * stop it. Its estimate is known, and is counted, before its last bytes go.
 */
struct metering {
    struct charge first, second;
    struct charge_order order; /* of the first */
    bool is_ordered, was_whole, has_second;
};

static struct metering *state_of(const struct exchange *exchange)
{
    return stage_state(exchange, STAGE_METER);
}

/* Some servers act on a whole value, so this does not wait for the end of the body. */
static bool is_whole(const struct inspection *inspection)
{
    return inspection->call.is_whole || !(inspection_unread(inspection) & FAMILY_MODELS);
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
    if (metering_has_counted_call(exchange) || !inspection->call.is_call || !is_whole(inspection))
        return STEP_NEXT;
    const struct charge_order order = call_order(&inspection->call);
    enum step step = charge_take(exchange, &self->second, &order);
    self->has_second = step == STEP_NEXT;
    return step;
}

bool metering_has_counted_call(const struct exchange *exchange)
{
    return state_of(exchange)->was_whole || state_of(exchange)->has_second;
}

static void settle(struct exchange *exchange)
{
    struct metering *self = state_of(exchange);
    uint64_t cost = call_cost(&exchange->upload.inspection.call, &exchange->download.call);
    charge_settle(exchange, &self->second, self->has_second, cost);
    charge_settle(exchange, &self->first, exchange->upload.has_connected,
                  self->has_second ? 0 : cost);
}

const struct stage meter_stage = {charge_request, .state_size = sizeof(struct metering),
                                  .release = settle};

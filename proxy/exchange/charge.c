#include "proxy/exchange/charge.h"

#include <inttypes.h>
#include <stdio.h>

#include "proxy/exchange/internal.h"
#include "tokenizer/base/duration.h"

enum {
    QUEUE_RETRY_MS = 20
};

/* By the limits as they are now: the client chose how long ago its request began. */
static bool has_limits(const struct exchange *exchange)
{
    const struct grant *grant = &exchange->decision.grant;
    for (size_t i = 0; i < grant->secret_count; i++) {
        const struct secret_record *secret =
            snapshot_secret(exchange_policy(exchange), slice_of(grant->secret_names[i]));
        if (secret && (secret->rate || secret->uses))
            return true;
    }
    return agent_record_of(exchange_agent(exchange))->rate != NULL;
}

static enum step stop_uncounted(struct exchange *exchange, const struct error *error)
{
    stop_because(exchange, REASON_OVERLOADED,
                 "The request has a limit and cannot be counted; the operator's log says why");
    return stop_with_detail(exchange, "%s", error->text);
}

static enum step stop_at_limit(struct exchange *exchange, const struct ipc_meter *charge)
{
    const struct meter_verdict *verdict = &charge->verdict;
    const struct meter *meter = &charge->meters.items[verdict->index];
    const char *secret = charge->refusing_secret[0] ? charge->refusing_secret : NULL;
    if (secret)
        (void)snprintf(exchange->decision.rule, sizeof exchange->decision.rule, "secret:%s",
                       secret);
    if (verdict->outcome == METER_EXHAUSTED)
        return stop_because(exchange, REASON_SECRET_EXHAUSTED,
                            "The secret %s has no uses left; its limit is %" PRId64, secret,
                            meter->uses);

    char window[DURATION_TEXT_SIZE];
    duration_format(meter->rate.window_ms, window);
    unsigned seconds = (unsigned)((verdict->wait_ms + 999) / 1000);
    stop_because(exchange, REASON_RATE_LIMITED,
                 "The %s %s is limited to %" PRIu64 "/%s; try again in %u s",
                 secret ? "secret" : "agent", secret ? secret : exchange->request.agent_name,
                 meter->rate.count, window, seconds);
    exchange->retry_after_s = seconds;
    return STEP_FAILED;
}

static enum step start_charge(struct exchange *exchange, struct charge *charge)
{
    if (!has_limits(exchange))
        return STEP_NEXT;
    const struct grant *grant = &exchange->decision.grant;
    SCOPED(ipc_request_free) struct ipc_request *request = ipc_request_new(IPC_METER_CHARGE);
    bool is_listed = request != NULL;
    for (size_t i = 0; is_listed && i < grant->secret_count; i++)
        is_listed = text_list_add(&request->meter.secrets, grant->secret_names[i]);
    if (!is_listed)
        return stop_without_memory(exchange);
    request->meter.agent = record_ref_of(&agent_record_of(exchange_agent(exchange))->record);
    charge->job = exchange_ask(exchange, request);
    if (!charge->job)
        task_wake_after(&exchange->task, QUEUE_RETRY_MS);
    return STEP_WAIT;
}

static bool took_use(const struct ipc_request *charge)
{
    bool counts_uses = false;
    for (size_t i = 0; i < charge->meter.meters.count; i++)
        counts_uses |= charge->meter.meters.items[i].uses != 0;
    return counts_uses && charge->succeeded && charge->meter.verdict.outcome == METER_PASSED;
}

enum step charge_take(struct exchange *exchange, struct charge *charge,
                      const struct charge_order *order)
{
    if (!charge->job) {
        bool is_free = !exchange->decision.grant.is_metered &&
                       !agent_record_of(exchange->request.agent)->rate &&
                       snapshot_generation(exchange_policy(exchange)) == exchange->generation;
        return is_free || !order->counts_request ? STEP_NEXT : start_charge(exchange, charge);
    }
    const struct ipc_request *answer = job_result(charge->job);
    if (!answer)
        return STEP_WAIT;
    if (!answer->succeeded)
        return stop_uncounted(exchange, &answer->error);
    exchange->upload.took_use |= took_use(answer);
    return answer->meter.verdict.outcome == METER_PASSED ? STEP_NEXT
                                                         : stop_at_limit(exchange, &answer->meter);
}

/* A secret that never left gets its use back. If that fails it stays spent, which is safe. */
void charge_settle(struct exchange *exchange, struct charge *charge, bool was_sent, uint64_t tokens)
{
    (void)tokens;
    const struct ipc_request *answer = charge->job ? job_result(charge->job) : NULL;
    if (answer && took_use(answer) && !was_sent) {
        SCOPED(ipc_request_free) struct ipc_request *refund = ipc_request_new(IPC_METER_REFUND);
        if (refund)
            refund->meter.meters = answer->meter.meters;
        job_free(&(struct job *){exchange_ask(exchange, refund)});
    }
    job_free(&charge->job);
    charge->is_settled = true;
}

#include "proxy/exchange/charge.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#include "proxy/base/clock.h"
#include "proxy/base/usage.h"
#include "proxy/exchange/internal.h"
#include "proxy/exchange/waiting_line.h"
#include "tokenizer/base/duration.h"

enum {
    QUEUE_RETRY_MS = 20
};

static bool limits_order(const struct charge_order *order, bool limits_requests, bool has_budget)
{
    return (order->counts_request && limits_requests) || (order->counts_tokens && has_budget);
}

/* By the limits as they are now: the client chose how long ago its request began. */
static bool has_limits(const struct exchange *exchange, const struct charge_order *order)
{
    const struct grant *grant = &exchange->decision.grant;
    const struct snapshot *policy = exchange_policy(exchange);
    if (!order->counts_tokens && snapshot_generation(policy) == exchange->generation)
        return limits_order(
            order, grant->is_metered || agent_record_of(exchange->request.agent)->rate, false);
    for (size_t i = 0; i < grant->secret_count; i++) {
        const struct secret_record *secret =
            snapshot_secret(policy, slice_of(grant->secret_names[i]));
        if (secret && limits_order(order, secret->rate || secret->uses, secret->token_budget))
            return true;
    }
    const struct agent_record *agent = agent_record_of(exchange_agent(exchange));
    return limits_order(order, agent->rate, agent->token_budget);
}

/* Refusals. */

static enum step stop_uncounted(struct exchange *exchange, const struct error *error)
{
    stop_because(exchange, REASON_OVERLOADED,
                 "The request has a limit and cannot be counted; the operator's log says why");
    return stop_with_detail(exchange, "%s", error->text);
}

static enum step stop_at_limit(struct exchange *exchange, const struct ipc_meter *answer)
{
    const struct meter_verdict *verdict = &answer->verdict;
    const struct meter *meter = &answer->meters.items[verdict->index];
    const char *noun = meter->secret[0] ? "secret" : "agent";
    const char *name = meter->secret[0] ? meter->secret : exchange->request.agent_name;
    if (meter->secret[0])
        (void)snprintf(exchange->decision.rule, sizeof exchange->decision.rule, "secret:%s", name);
    if (verdict->outcome == METER_EXHAUSTED)
        return stop_because(exchange, REASON_SECRET_EXHAUSTED,
                            "The secret %s has no uses left; its limit is %" PRId64, name,
                            meter->uses);

    struct rate limit = verdict->outcome == METER_TOO_SOON ? meter->rate : meter->budget;
    char window[DURATION_TEXT_SIZE];
    duration_format(limit.window_ms, window);
    unsigned seconds = (unsigned)MAX((verdict->wait_ms + 999) / 1000, 1);
    if (verdict->outcome == METER_TOO_SOON)
        stop_because(exchange, REASON_RATE_LIMITED,
                     "The %s %s is limited to %" PRIu64 "/%s; try again in %u s", noun, name,
                     limit.count, window, seconds);
    else if (verdict->outcome == METER_SPENT)
        stop_because(exchange, REASON_BUDGET_EXHAUSTED,
                     "The %s %s is limited to %" PRIu64 " tokens in %s, and has spent %" PRIu64
                     "; there is room again in %u s",
                     noun, name, limit.count, window, verdict->spent, seconds);
    else
        stop_because(exchange, REASON_BUDGET_EXHAUSTED,
                     "The %s %s is limited to %" PRIu64 " tokens in %s, and has spent %" PRIu64
                     "; calls in flight may take the rest, so try again when one has ended",
                     noun, name, limit.count, window, verdict->spent);
    exchange->retry_after_s = seconds;
    return STEP_FAILED;
}

/* Taking. */

static enum step ask_keyd(struct exchange *exchange, struct charge *charge,
                          const struct charge_order *order)
{
    static _Atomic uint64_t last_ticket;
    job_free(&charge->job);
    if (!has_limits(exchange, order))
        return STEP_NEXT;
    const struct grant *grant = &exchange->decision.grant;
    SCOPED(ipc_request_free) struct ipc_request *request = ipc_request_new(IPC_METER_CHARGE);
    bool is_listed = request != NULL;
    for (size_t i = 0; is_listed && i < grant->secret_count; i++)
        is_listed = text_list_add(&request->meter.secrets, grant->secret_names[i]);
    if (!is_listed)
        return stop_without_memory(exchange);
    if (!charge->ticket) {
        charge->ticket = ++last_ticket;
        charge->arrived_ms = clock_wall_ms();
    }
    struct ipc_meter *meter = &request->meter;
    meter->agent = record_ref_of(&agent_record_of(exchange_agent(exchange))->record);
    meter->ticket = charge->ticket;
    meter->arrived_ms = charge->arrived_ms;
    meter->counts_request = order->counts_request;
    meter->counts_tokens = order->counts_tokens;
    meter->tokens_held = MIN(order->tokens_held, USAGE_TOKENS_MAX);
    meter->tokens_kept = MIN(order->tokens_kept, meter->tokens_held);
    charge->job = exchange_ask(exchange, request);
    if (!charge->job)
        task_wake_after(&exchange->task, QUEUE_RETRY_MS);
    return STEP_WAIT;
}

static enum step wait_for_room(struct exchange *exchange, struct charge *charge,
                               const struct charge_order *order, const struct ipc_meter *answer)
{
    const char *uid = answer->meters.items[answer->verdict.index].uid;
    if (!charge->waiter)
        charge->waiter =
            waiter_new(exchange->services->waiting_lines, &exchange->task, charge->arrived_ms);
    if (!charge->waiter || !waiter_join(charge->waiter, uid, answer->verdict.settlements))
        return stop_without_memory(exchange);
    enum waiter_turn turn = waiter_turn(charge->waiter);
    if (turn == WAITER_GIVES_UP)
        return stop_at_limit(exchange, answer);
    return turn == WAITER_ASKS ? ask_keyd(exchange, charge, order) : STEP_WAIT;
}

static enum step advance(struct exchange *exchange, struct charge *charge,
                         const struct charge_order *order)
{
    if (!charge->job)
        return ask_keyd(exchange, charge, order);
    const struct ipc_request *request = job_result(charge->job);
    if (!request)
        return STEP_WAIT;
    if (!request->succeeded)
        return stop_uncounted(exchange, &request->error);
    const struct ipc_meter *answer = &request->meter;
    if (answer->verdict.outcome == METER_HELD)
        return wait_for_room(exchange, charge, order, answer);
    if (answer->verdict.outcome != METER_PASSED)
        return stop_at_limit(exchange, answer);
    for (size_t i = 0; i < answer->meters.count; i++)
        exchange->upload.took_use |= answer->meters.items[i].uses != 0;
    return STEP_NEXT;
}

enum step charge_take(struct exchange *exchange, struct charge *charge,
                      const struct charge_order *order)
{
    enum step step = charge->is_taken ? STEP_NEXT : advance(exchange, charge, order);
    charge->is_taken = step == STEP_NEXT;
    if (step != STEP_WAIT)
        waiter_free(&charge->waiter);
    return step;
}

/* Settling. */

/*
 * An agent's jobs run in order, so this follows the charge even if that is still to run, and
 * precedes the agent's next. Without memory the charge stays open, which is safe.
 */
static void send_settlement(struct exchange *exchange, struct ipc_settlement settlement)
{
    SCOPED(ipc_request_free) struct ipc_request *request = ipc_request_new(IPC_METER_SETTLE);
    if (request)
        request->settlement = settlement;
    job_free(&(struct job *){exchange_ask(exchange, request)});
}

void charge_settle(struct exchange *exchange, struct charge *charge, bool was_sent, uint64_t tokens)
{
    const struct ipc_request *request = charge->job ? job_result(charge->job) : NULL;
    const struct ipc_meter *answer = request && request->succeeded ? &request->meter : NULL;
    if (charge->job && (!answer || answer->is_open))
        send_settlement(exchange,
                        (struct ipc_settlement){charge->ticket, was_sent && charge->is_taken,
                                                MIN(tokens, USAGE_TOKENS_MAX)});
    for (size_t i = 0; answer && answer->is_open && i < answer->meters.count; i++) {
        if (answer->meters.items[i].budget.count)
            waiting_lines_call(exchange->services->waiting_lines, answer->meters.items[i].uid);
    }
    waiter_free(&charge->waiter);
    job_free(&charge->job);
    *charge = (struct charge){0};
}

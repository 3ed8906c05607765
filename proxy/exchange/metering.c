/* Counts a request against --rate and --uses, once nothing else stands in its way. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/base/duration.h"
#include "proxy/exchange/internal.h"
#include "proxy/state/meter.h"

enum {
    QUEUE_RETRY_MS = 20
};

/* The context of a job. */
struct charge {
    const struct home *home;
    struct meters meters;
    char secret_names[METERS_MAX][RECORD_NAME_LENGTH_MAX + 1]; /* empty for the agent's meter */
    bool counts_uses;

    bool worked;
    struct meter_verdict verdict;
    struct error error;
};

static void run_charge(void *context)
{
    struct charge *charge = context;
    charge->worked = meters_charge(charge->home, &charge->meters, &charge->verdict, &charge->error);
}

static void run_refund(void *context)
{
    struct charge *charge = context;
    charge->worked = meters_refund(charge->home, &charge->meters, &charge->error);
}

static const struct job_type charging = {run_charge, free};
static const struct job_type refunding = {run_refund, free};

static bool add_meter(struct charge *charge, const struct record *record, const char *secret_name,
                      const char *rate, int64_t uses)
{
    if (!rate && !uses)
        return true;
    size_t i = charge->meters.count++;
    struct meter *meter = &charge->meters.items[i];
    memcpy(meter->uid, record->uid, sizeof meter->uid);
    (void)snprintf(charge->secret_names[i], sizeof charge->secret_names[i], "%s", secret_name);
    meter->uses = uses;
    charge->counts_uses |= uses != 0;
    return rate_parse(rate, &meter->rate, &charge->error);
}

/* By the limits as they are now: the client chose how long ago its request began. */
static bool list_meters(const struct exchange *exchange, struct charge *charge)
{
    const struct snapshot *present = exchange_policy(exchange);
    const struct decision *decision = &exchange->decision;
    for (size_t i = 0; i < decision->secret_count; i++) {
        const char *name = decision->secret_names[i];
        const struct secret_record *secret = snapshot_secret(present, slice_of(name));
        if (secret && !add_meter(charge, &secret->record, name, secret->rate, secret->uses))
            return false;
    }
    const struct agent_record *agent = agent_record_of(exchange_agent(exchange));
    return add_meter(charge, &agent->record, "", agent->rate, 0);
}

/* False without memory. `*job` is NULL if too many others wait. */
static bool start_job(struct exchange *exchange, const struct job_type *type,
                      const struct charge *charge, struct job **job)
{
    struct charge *copy = malloc(sizeof *copy);
    if (!copy)
        return false;
    *copy = *charge;
    *job =
        job_start(exchange->services->jobs, type, copy, exchange->client->account, &exchange->task);
    return true;
}

static enum step stop_uncounted(struct exchange *exchange, const struct error *error)
{
    stop_because(exchange, REASON_OVERLOADED,
                 "The request has a limit and cannot be counted; the operator's log says why");
    return stop_with_detail(exchange, "%s", error->text);
}

static enum step stop_at_limit(struct exchange *exchange, const struct charge *charge)
{
    const struct meter_verdict *verdict = &charge->verdict;
    const struct meter *meter = &charge->meters.items[verdict->index];
    const char *secret = charge->secret_names[verdict->index];
    if (secret[0])
        (void)snprintf(exchange->decision.rule, sizeof exchange->decision.rule, "secret:%s",
                       secret);
    if (verdict->outcome == METER_EXHAUSTED)
        return stop_because(exchange, REASON_SECRET_EXHAUSTED,
                            "The secret %s has no uses left; its limit is %" PRId64, secret,
                            meter->uses);

    char window[DURATION_TEXT_SIZE];
    duration_format(meter->rate.window_ms, window);
    unsigned seconds = (unsigned)((verdict->wait_ms + 999) / 1000);
    stop_because(
        exchange, REASON_RATE_LIMITED, "The %s %s is limited to %" PRIu64 "/%s; try again in %u s",
        secret[0] ? "secret" : "agent", secret[0] ? secret : agent_name(exchange->request.agent),
        meter->rate.count, window, seconds);
    exchange->retry_after_s = seconds;
    return STEP_FAILED;
}

static enum step start_charge(struct exchange *exchange, struct job **job)
{
    struct charge charge = {.home = exchange->services->home};
    if (!list_meters(exchange, &charge))
        return stop_uncounted(exchange, &charge.error);
    if (!charge.meters.count)
        return STEP_NEXT;
    if (!start_job(exchange, &charging, &charge, job))
        return stop_without_memory(exchange);
    if (!*job)
        task_wake_after(&exchange->task, QUEUE_RETRY_MS);
    return STEP_WAIT;
}

/* The state of STAGE_METER is its job. */
static enum step charge_request(struct exchange *exchange)
{
    struct job **job = stage_state(exchange, STAGE_METER);
    if (!*job) {
        bool is_free = !exchange->decision.is_metered &&
                       !agent_record_of(exchange->request.agent)->rate &&
                       snapshot_generation(exchange_policy(exchange)) == exchange->generation;
        return is_free ? STEP_NEXT : start_charge(exchange, job);
    }
    const struct charge *charge = job_result(*job);
    if (!charge)
        return STEP_WAIT;
    if (!charge->worked)
        return stop_uncounted(exchange, &charge->error);
    if (charge->verdict.outcome != METER_PASSED)
        return stop_at_limit(exchange, charge);
    exchange->upload.took_use = charge->counts_uses;
    return STEP_NEXT;
}

/* A secret that never left gets its use back. If that fails it stays spent, which is safe. */
static void settle(struct exchange *exchange)
{
    struct job **job = stage_state(exchange, STAGE_METER);
    const struct charge *charge = *job ? job_result(*job) : NULL;
    struct job *refund = NULL;
    if (charge && charge->counts_uses && charge->worked &&
        charge->verdict.outcome == METER_PASSED && !exchange->upload.has_connected &&
        start_job(exchange, &refunding, charge, &refund))
        job_free(&refund);
    job_free(job);
}

const struct stage meter_stage = {charge_request, .state_size = sizeof(struct job *),
                                  .release = settle};

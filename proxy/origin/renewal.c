#include "proxy/origin/renewal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/origin/token_call.h"

enum {
    /* Between looks at a renewal that is another's. */
    LINGER_MS = 100,
    STORE_RETRY_MS = 1000,
};

/* What a renewal shares with its job, which may outlive it. They take turns at using it. */
struct errand {
    atomic_uint references;
    struct trade trade;
    enum trade_start start;
    bool stored;
    struct error error;
};

enum step {
    STEP_BEGINNING,
    STEP_CALLING,
    STEP_STORING,
    STEP_LINGERING,
};

struct token_renewal {
    struct renewals *renewals;
    char uid[RECORD_UID_SIZE];
    char agent[RECORD_NAME_LENGTH_MAX + 1];
    struct snapshot *policy;
    struct task task;
    enum step step;
    int64_t paused_until_ms;
    struct errand *errand;
    struct job *job;
    struct token_call *call;
    struct error obstacle; /* empty while the store works */
    LIST_ENTRY(token_renewal) link;
};

static void errand_release(void *context)
{
    struct errand *errand = context;
    if (atomic_fetch_sub(&errand->references, 1) > 1)
        return;
    trade_release(&errand->trade);
    free(errand);
}

static void begin_trade(void *context)
{
    struct errand *errand = context;
    errand->start = trade_begin(&errand->trade, &errand->error);
}

static void end_trade(void *context)
{
    struct errand *errand = context;
    errand->stored = trade_end(&errand->trade, &errand->error);
}

static const struct job_type beginning = {begin_trade, errand_release};
static const struct job_type ending = {end_trade, errand_release};

static void renewal_free(struct token_renewal *renewal)
{
    token_call_free(&renewal->call);
    job_free(&renewal->job);
    errand_release(renewal->errand);
    snapshot_release(&renewal->policy);
    task_cancel(&renewal->task);
    LIST_REMOVE(renewal, link);
    free(renewal);
}

static void go_to(struct token_renewal *renewal, enum step step, int64_t pause_ms)
{
    renewal->step = step;
    renewal->paused_until_ms = clock_steady_ms() + pause_ms;
    task_wake(&renewal->task);
}

/* Starts the job, or looks after it. True once it has run. */
static bool run_job(struct token_renewal *renewal, const struct job_type *type)
{
    if (!renewal->job) {
        renewal->errand->references++;
        renewal->job = job_start(renewal->renewals->jobs, type, renewal->errand, renewal->errand,
                                 &renewal->task);
    }
    if (!renewal->job)
        go_to(renewal, renewal->step, LINGER_MS);
    if (!renewal->job || !job_result(renewal->job))
        return false;
    job_free(&renewal->job);
    return true;
}

static void begin(struct token_renewal *renewal)
{
    struct errand *errand = renewal->errand;
    if (!run_job(renewal, &beginning))
        return;
    if (errand->start == TRADE_FAILED)
        renewal->obstacle = errand->error;
    if (errand->start == TRADE_FAILED || errand->start == TRADE_NEEDLESS) {
        go_to(renewal, STEP_LINGERING, errand->start == TRADE_FAILED ? STORE_RETRY_MS : LINGER_MS);
        return;
    }
    const struct token_call_setup setup = {renewal->renewals->pool, renewal->renewals->audit,
                                           renewal->policy, renewal->agent, &renewal->task};
    if (errand->start == TRADE_READY)
        renewal->call = token_call_start(&setup, &errand->trade);
    go_to(renewal, renewal->call ? STEP_CALLING : STEP_STORING, 0);
}

/* The endpoint may have retired the stored refresh token, so this never gives up. */
static void store_outcome(struct token_renewal *renewal)
{
    const struct errand *errand = renewal->errand;
    if (!run_job(renewal, &ending))
        return;
    if (!errand->stored && !renewal->obstacle.text[0])
        text_notice("%s is unavailable until its renewal can be stored: %s", errand->trade.name,
                    errand->error.text);
    renewal->obstacle = errand->stored ? (struct error){0} : errand->error;
    if (errand->stored)
        go_to(renewal, STEP_LINGERING, 0);
    else
        go_to(renewal, STEP_STORING, STORE_RETRY_MS);
}

static void advance(struct task *task)
{
    struct token_renewal *renewal = CONTAINER_OF(task, struct token_renewal, task);
    int64_t pause_ms = renewal->paused_until_ms - clock_steady_ms();
    if (pause_ms > 0) {
        task_wake_after(task, pause_ms);
        return;
    }
    switch (renewal->step) {
    case STEP_BEGINNING:
        begin(renewal);
        break;
    case STEP_CALLING:
        if (!token_call_advance(renewal->call))
            break;
        token_call_free(&renewal->call);
        renewal->step = STEP_STORING;
        store_outcome(renewal);
        break;
    case STEP_STORING:
        store_outcome(renewal);
        break;
    case STEP_LINGERING:
        renewal_free(renewal);
        break;
    }
}

static bool start(struct renewals *renewals, const struct renewal_need *need)
{
    struct token_renewal *renewal = calloc(1, sizeof *renewal);
    struct errand *errand = renewal ? calloc(1, sizeof *errand) : NULL;
    if (!errand) {
        free(renewal);
        return false;
    }
    atomic_init(&errand->references, 1);
    trade_init(&errand->trade, renewals->home, need->secret);
    errand->trade.doubted = need->doubted;

    renewal->renewals = renewals;
    renewal->errand = errand;
    renewal->policy = snapshot_retain(need->policy);
    memcpy(renewal->uid, need->secret->record.uid, sizeof renewal->uid);
    (void)snprintf(renewal->agent, sizeof renewal->agent, "%s", need->agent);
    LIST_INSERT_HEAD(&renewals->list, renewal, link);
    task_init(&renewal->task, renewals->loop, advance);
    go_to(renewal, STEP_BEGINNING, 0);
    return true;
}

bool renewals_ask(struct renewals *renewals, const struct renewal_need *need, struct error *error)
{
    const struct token_renewal *renewal;
    LIST_FOREACH (renewal, &renewals->list, link) {
        if (strcmp(renewal->uid, need->secret->record.uid) == 0)
            return !renewal->obstacle.text[0] || error_set(error, "%s", renewal->obstacle.text);
    }
    return start(renewals, need) || error_set(error, "out of memory");
}

bool renewals_are_busy(const struct renewals *renewals)
{
    const struct token_renewal *renewal;
    LIST_FOREACH (renewal, &renewals->list, link) {
        if (renewal->step == STEP_CALLING || renewal->step == STEP_STORING)
            return true;
    }
    return false;
}

void renewals_release(struct renewals *renewals)
{
    for (struct token_renewal *renewal = LIST_FIRST(&renewals->list), *next; renewal;
         renewal = next) {
        next = LIST_NEXT(renewal, link);
        renewal_free(renewal);
    }
}

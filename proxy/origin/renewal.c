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

enum renewal_step {
    RENEWAL_BEGINNING,
    RENEWAL_CALLING,
    RENEWAL_STORING,
    RENEWAL_LINGERING,
};

struct token_renewal {
    struct renewals *renewals;
    struct record_ref secret;
    char agent[RECORD_NAME_LENGTH_MAX + 1];
    struct task task;
    enum renewal_step step;
    int64_t paused_until_ms;
    struct ipc_request *request;
    struct job *job;
    struct token_call *call;
    struct error obstacle; /* empty while the store works */
    LIST_ENTRY(token_renewal) link;
};

static void renewal_free(struct token_renewal *renewal)
{
    token_call_free(&renewal->call);
    job_free(&renewal->job);
    ipc_request_free(&renewal->request);
    task_cancel(&renewal->task);
    LIST_REMOVE(renewal, link);
    free(renewal);
}

static void go_to(struct token_renewal *renewal, enum renewal_step step, int64_t pause_ms)
{
    renewal->step = step;
    renewal->paused_until_ms = clock_steady_ms() + pause_ms;
    task_wake(&renewal->task);
}

/* Starts the job, or looks after it. True once it has run. */
static bool run_job(struct token_renewal *renewal, enum ipc_request_kind kind)
{
    if (!renewal->job) {
        renewal->request->kind = kind;
        renewal->job = ipc_start(renewal->renewals->ipc, renewal->request, renewal, &renewal->task);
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
    struct ipc_request *request = renewal->request;
    if (!run_job(renewal, IPC_RENEWAL_BEGIN))
        return;
    if (!request->succeeded)
        renewal->obstacle = request->error;
    if (!request->renewal.is_needed) {
        go_to(renewal, RENEWAL_LINGERING, request->succeeded ? LINGER_MS : STORE_RETRY_MS);
        return;
    }
    const struct token_call_setup setup = {renewal->renewals->pool, renewal->renewals->audit,
                                           renewal->agent, &renewal->task};
    renewal->call = token_call_start(&setup, &request->renewal);
    go_to(renewal, renewal->call ? RENEWAL_CALLING : RENEWAL_STORING, 0);
}

/* The endpoint may have retired the stored refresh token, so this never gives up. */
static void store_outcome(struct token_renewal *renewal)
{
    const struct ipc_request *request = renewal->request;
    if (!run_job(renewal, IPC_RENEWAL_END))
        return;
    if (!request->succeeded && !renewal->obstacle.text[0])
        text_notice("%s is unavailable until its renewal can be stored: %s", renewal->secret.name,
                    request->error.text);
    renewal->obstacle = request->succeeded ? (struct error){0} : request->error;
    if (request->succeeded)
        go_to(renewal, RENEWAL_LINGERING, 0);
    else
        go_to(renewal, RENEWAL_STORING, STORE_RETRY_MS);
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
    case RENEWAL_BEGINNING:
        begin(renewal);
        break;
    case RENEWAL_CALLING:
        if (!token_call_advance(renewal->call))
            break;
        token_call_free(&renewal->call);
        renewal->step = RENEWAL_STORING;
        store_outcome(renewal);
        break;
    case RENEWAL_STORING:
        store_outcome(renewal);
        break;
    case RENEWAL_LINGERING:
        renewal_free(renewal);
        break;
    }
}

static bool start(struct renewals *renewals, const struct renewal_need *need)
{
    struct token_renewal *renewal = calloc(1, sizeof *renewal);
    struct ipc_request *request = renewal ? ipc_request_new(IPC_RENEWAL_BEGIN) : NULL;
    if (!request) {
        free(renewal);
        return false;
    }
    renewal->secret = request->renewal.secret = record_ref_of(&need->secret->record);
    request->renewal.revision = need->secret->minted.revision;
    request->renewal.doubted = need->doubted;

    renewal->renewals = renewals;
    renewal->request = request;
    (void)snprintf(renewal->agent, sizeof renewal->agent, "%s", need->agent);
    LIST_INSERT_HEAD(&renewals->list, renewal, link);
    task_init(&renewal->task, renewals->loop, advance);
    go_to(renewal, RENEWAL_BEGINNING, 0);
    return true;
}

bool renewals_ask(struct renewals *renewals, const struct renewal_need *need, struct error *error)
{
    const struct token_renewal *renewal;
    LIST_FOREACH (renewal, &renewals->list, link) {
        if (strcmp(renewal->secret.uid, need->secret->record.uid) == 0)
            return !renewal->obstacle.text[0] || error_set(error, "%s", renewal->obstacle.text);
    }
    return start(renewals, need) || error_no_memory(error);
}

bool renewals_are_busy(const struct renewals *renewals)
{
    const struct token_renewal *renewal;
    LIST_FOREACH (renewal, &renewals->list, link) {
        if (renewal->step == RENEWAL_CALLING || renewal->step == RENEWAL_STORING)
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

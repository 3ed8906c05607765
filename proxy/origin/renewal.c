#include "proxy/origin/renewal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/origin/own_request.h"
#include "proxy/policy/model/kind.h"

enum {
    CALL_DEADLINE_MS = 30 * 1000,
    /* Between looks at a renewal that is another's. */
    LINGER_MS = 100,
    STORE_RETRY_MS = 1000,
};

/* One request to a token endpoint. */

struct token_call {
    struct ipc_renewal *renewal;
    struct kind_key key;
    const struct secret *refresh_token; /* the one that is sent; the key has the operator's */
    struct token_request text;
    struct own_request request;
    enum reason reason;
    char rule[sizeof "renewal:" + RECORD_NAME_LENGTH_MAX];
    const char *secret_name;
};

static bool write_request(struct token_call *call, struct error *error)
{
    const struct secret_record *secret = &call->renewal->record;
    if (!kind_key_read(&call->key, secret, secret->value, error))
        return false;
    call->refresh_token = minted_refresh_token(&secret->minted, call->key.refresh_token);
    if (!credential_token_request(&call->text, &call->key, call->refresh_token, clock_wall_ms(),
                                  error))
        return false;
    call->request.type = slice_of(call->text.type);
    call->request.authorization = buffer_view(&call->text.authorization);
    call->request.body = buffer_view(&call->text.body);
    return true;
}

/* Ends the record. */
static void token_call_free(struct token_call **call)
{
    struct token_call *self = *call;
    if (!self)
        return;
    own_request_end(&self->request, self->reason, self->renewal->problem.text);
    token_request_release(&self->text);
    kind_key_release(&self->key);
    free(self);
    *call = NULL;
}

/*
 * For a renewal that is needed, and outlives the call. `agent` is the one whose request was the
 * occasion. NULL, with the renewal's problem set.
 */
static struct token_call *token_call_start(const struct renewals *renewals, const char *agent,
                                           const char *subject, struct task *owner,
                                           struct ipc_renewal *renewal)
{
    struct error *problem = &renewal->problem;
    struct token_call *call = allocate_zeroed(1, sizeof *call, problem);
    if (!call)
        return NULL;
    call->renewal = renewal;
    call->reason = REASON_SHUTDOWN; /* unless it gets to its end */
    call->secret_name = renewal->secret.name;
    (void)snprintf(call->rule, sizeof call->rule, "renewal:%s", renewal->secret.name);
    call->request = (struct own_request){
        .pool = renewals->pool,
        .audit = renewals->audit,
        .connection = {.order = {.permit.allow_private = renewal->record.allow_private,
                                 .asker = renewals->pool},
                       .agent_uid = renewal->secret.uid,
                       .owner = owner},
        .record = {.agent = agent,
                   .subject = subject[0] ? subject : NULL,
                   .rule = call->rule,
                   .secrets = &call->secret_name,
                   .secret_count = 1},
        .may_be_link_local = true,
        .logs_path = true,
        .timeout_ms = CALL_DEADLINE_MS,
        .wants_answer = true,
    };
    if (!write_request(call, problem) ||
        !own_request_start(&call->request, buffer_view(&call->text.url), problem))
        token_call_free(&call);
    return call;
}

static void take_answer(struct token_call *call)
{
    struct ipc_renewal *renewal = call->renewal;
    SCOPED(token_answer_release) struct token_answer answer = {0};
    bool usable = credential_token_parse(&answer, call->key.kind, call->request.record.status,
                                         buffer_view(&call->request.answer), clock_wall_ms(),
                                         &renewal->problem);
    call->reason = usable ? REASON_NONE : REASON_CREDENTIAL_UNAVAILABLE;
    renewal->token = secret_retain(answer.token);
    renewal->lifetime_ms = answer.lifetime_ms;
    if (answer.refresh_token && call->refresh_token &&
        !secret_equal(answer.refresh_token, call->refresh_token)) {
        renewal->refresh_token = secret_retain(answer.refresh_token);
        renewal->refresh_root = secret_retain(call->key.refresh_token);
    }
}

/* True once the renewal has its token or its problem, which takes a bounded time. */
static bool token_call_advance(struct token_call *call)
{
    struct own_request *request = &call->request;
    enum io state = own_request_advance(request);
    call->renewal->retry_after_ms = request->retry_after_ms;
    if (state == IO_OK)
        take_answer(call);
    if (state == IO_FAILED) {
        call->reason = request->record.reason;
        error_set(&call->renewal->problem, "no answer from the token endpoint at %.*s: %s",
                  SLICE_ARGS(request->authority), request->problem);
    }
    return state != IO_WAIT;
}

/* A renewal, step by step. */

enum renewal_step {
    RENEWAL_BEGINNING,
    RENEWAL_CALLING,
    RENEWAL_STORING,
    RENEWAL_LINGERING,
};

struct token_renewal {
    struct renewals *renewals;
    struct record_ref secret;
    char agent[RECORD_NAME_LENGTH_MAX + 1], subject[AUDIT_NAME_MAX + 1];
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
    renewal->call = token_call_start(renewal->renewals, renewal->agent, renewal->subject,
                                     &renewal->task, &request->renewal);
    go_to(renewal, renewal->call ? RENEWAL_CALLING : RENEWAL_STORING, 0);
}

/*
 * The endpoint may have retired the stored refresh token, so this never gives up. The lock goes
 * when the request is freed.
 */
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
    if (renewal->step == RENEWAL_CALLING && token_call_advance(renewal->call)) {
        token_call_free(&renewal->call);
        renewal->step = RENEWAL_STORING;
    }
    if (renewal->step == RENEWAL_BEGINNING)
        begin(renewal);
    else if (renewal->step == RENEWAL_STORING)
        store_outcome(renewal);
    else if (renewal->step == RENEWAL_LINGERING)
        renewal_free(renewal);
}

bool renewals_ask(struct renewals *renewals, const struct renewal_need *need, struct error *error)
{
    struct token_renewal *renewal;
    LIST_FOREACH (renewal, &renewals->list, link) {
        if (strcmp(renewal->secret.uid, need->secret->record.uid) == 0)
            return !renewal->obstacle.text[0] || error_set(error, "%s", renewal->obstacle.text);
    }
    renewal = calloc(1, sizeof *renewal);
    struct ipc_request *request = renewal ? ipc_request_new(IPC_RENEWAL_BEGIN) : NULL;
    if (!request) {
        free(renewal);
        return error_no_memory(error);
    }
    *renewal =
        (struct token_renewal){renewals, record_ref_of(&need->secret->record), .request = request};
    request->renewal.secret = renewal->secret;
    request->renewal.revision = need->secret->minted.revision;
    request->renewal.doubted = need->doubted;
    (void)snprintf(renewal->agent, sizeof renewal->agent, "%s", need->agent);
    if (need->subject)
        (void)snprintf(renewal->subject, sizeof renewal->subject, "%s", need->subject);
    LIST_INSERT_HEAD(&renewals->list, renewal, link);
    task_init(&renewal->task, renewals->loop, advance);
    go_to(renewal, RENEWAL_BEGINNING, 0);
    return true;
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

#include "proxy/origin/renewal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/policy/model/kind.h"

enum {
    CALL_DEADLINE_MS = 30 * 1000,
    /* Between looks at a renewal that is another's. */
    LINGER_MS = 100,
    STORE_RETRY_MS = 1000,
};

/* One request to a token endpoint: recorded, dialled like any other, and read whole. */

struct token_call {
    const struct renewals *renewals;
    const char *agent; /* whose request was the occasion */
    struct task *owner;
    struct ipc_renewal *renewal;
    struct kind_key key;
    const struct secret *refresh_token; /* the one that is sent; the key has the operator's */
    struct token_request request;
    int64_t started_ms;
    struct slice authority;
    struct buffer target;
    struct pool_request connection;
    struct channel *channel;
    struct buffer body;

    struct audit_request record;
    bool recorded;
    char id[AUDIT_ID_SIZE];
    char rule[sizeof "renewal:" + RECORD_NAME_LENGTH_MAX];
    const char *secret_name;
};

static bool write_request(struct token_call *call, struct error *error)
{
    const struct secret_record *secret = &call->renewal->record;
    if (!kind_key_read(&call->key, secret, secret->value, error))
        return false;
    call->refresh_token = minted_refresh_token(&secret->minted, call->key.refresh_token);
    return credential_token_request(&call->request, &call->key, call->refresh_token,
                                    clock_wall_ms(), error);
}

static bool set_destination(struct token_call *call)
{
    const struct ipc_renewal *renewal = call->renewal;
    call->connection = (struct pool_request){
        .order = {.protocol = DIAL_HTTP1, .asker = call->renewals->pool},
        .agent_uid = renewal->secret.uid, /* so no agent's request shares the connection */
        .owner = call->owner,
        .wants_new = true, /* a refresh token cannot be sent again if an idle one was closing */
    };
    struct dial_order *order = &call->connection.order;
    struct slice target;
    if (!url_parse(buffer_view(&call->request.url), &order->destination, &call->authority, &target))
        return false;
    order->permit.allow_private = renewal->record.allow_private;
    order->permit.has_literal =
        ip_parse(slice_of(order->destination.host.name), &order->permit.literal);
    buffer_append_text(&call->target, slice_starts_with(target, SLICE("/")) ? "" : "/");
    buffer_append(&call->target, target);
    return !call->target.failed;
}

static bool begin_record(struct token_call *call)
{
    audit_new_id(call->id);
    (void)snprintf(call->rule, sizeof call->rule, "renewal:%s", call->renewal->secret.name);
    call->secret_name = call->renewal->secret.name;
    call->record = (struct audit_request){
        .id = call->id,
        .time_ms = clock_wall_ms(),
        .agent = call->agent,
        .method = SLICE("POST"),
        .destination = &call->connection.order.destination,
        .path = buffer_view(&call->target),
        .protocol = http_version_name(HTTP_1_1),
        .rule = call->rule,
        .secrets = &call->secret_name,
        .secret_count = 1,
        .reason = REASON_SHUTDOWN, /* unless it gets to its end */
    };
    call->recorded = audit_begin(call->renewals->audit, &call->record);
    return call->recorded;
}

/* Ends the record. */
static void token_call_free(struct token_call **call)
{
    struct token_call *self = *call;
    if (!self)
        return;
    struct audit_request *record = &self->record;
    record->verdict = record->reason ? VERDICT_FAILED : VERDICT_ALLOWED;
    record->detail = self->renewal->problem.text;
    record->bytes_down = buffer_length(&self->body);
    record->duration_ms = (uint64_t)(clock_steady_ms() - self->started_ms);
    if (self->recorded)
        audit_end(self->renewals->audit, record);

    pool_cancel(self->renewals->pool, &self->connection);
    channel_close(&self->channel);
    buffer_release(&self->target);
    buffer_release(&self->body);
    token_request_release(&self->request);
    kind_key_release(&self->key);
    free(self);
    *call = NULL;
}

/* For a renewal that is needed, and outlives the call. NULL, with the renewal's problem set. */
static struct token_call *token_call_start(const struct renewals *renewals, const char *agent,
                                           struct task *owner, struct ipc_renewal *renewal)
{
    struct error *problem = &renewal->problem;
    struct token_call *call = malloc(sizeof *call);
    if (!call) {
        error_no_memory(problem);
        return NULL;
    }
    *call = (struct token_call){.renewals = renewals,
                                .agent = agent,
                                .owner = owner,
                                .renewal = renewal,
                                .started_ms = clock_steady_ms(),
                                .target = BUFFER_UP_TO(TOKEN_TEXT_MAX),
                                .body = BUFFER_UP_TO(TOKEN_TEXT_MAX)};
    if (write_request(call, problem) && (set_destination(call) || error_no_memory(problem)) &&
        (begin_record(call) || error_set(problem, "the audit log could not be written")))
        return call;
    token_call_free(&call);
    return NULL;
}

static enum io fail(struct token_call *call, enum reason reason, const char *problem)
{
    call->record.reason = reason;
    error_set(&call->renewal->problem, "no answer from the token endpoint at %.*s: %s",
              SLICE_ARGS(call->authority), problem);
    return IO_FAILED;
}

static void send_request(struct token_call *call)
{
    const struct token_request *request = &call->request;
    struct slice body = buffer_view(&request->body);
    struct slice authorization = buffer_view(&request->authorization);
    struct field fields[] = {
        {SLICE("Host"), call->authority},
        {SLICE("User-Agent"), SLICE("coatcheck")},
        {SLICE("Accept"), SLICE("application/json")},
        {SLICE("Accept-Encoding"), SLICE("identity")},
        {SLICE("Content-Type"), slice_of(request->type)},
        {SLICE("Authorization"), authorization},
    };
    const struct http_head head = {
        .version = HTTP_1_1,
        .method = SLICE("POST"),
        .target = buffer_view(&call->target),
        .fields = fields,
        .field_count = COUNT_OF(fields) - !authorization.length,
        .body = HTTP_BODY_SIZED,
        .length = body.length,
        .secret_text = authorization,
    };
    channel_send_head(call->channel, &head);
    channel_send_data(call->channel, body);
    channel_send_end(call->channel, NULL);
    call->record.bytes_up = body.length;
}

static enum io take_answer(struct token_call *call)
{
    struct ipc_renewal *renewal = call->renewal;
    SCOPED(token_answer_release) struct token_answer answer = {0};
    bool usable =
        credential_token_parse(&answer, call->key.kind, call->record.status,
                               buffer_view(&call->body), clock_wall_ms(), &renewal->problem);
    call->record.reason = usable ? REASON_NONE : REASON_CREDENTIAL_UNAVAILABLE;
    renewal->token = secret_retain(answer.token);
    renewal->lifetime_ms = answer.lifetime_ms;
    if (answer.refresh_token && call->refresh_token &&
        !secret_equal(answer.refresh_token, call->refresh_token)) {
        renewal->refresh_token = secret_retain(answer.refresh_token);
        renewal->refresh_root = secret_retain(call->key.refresh_token);
    }
    return IO_OK;
}

static enum io read_answer(struct token_call *call)
{
    for (;;) {
        struct channel_event event = channel_peek(call->channel);
        uint64_t seconds = 0;
        switch (event.kind) {
        case CHANNEL_NOTHING:
            return IO_WAIT;
        case CHANNEL_HEAD:
            if (call->record.status && http_is_interim(event.head))
                return fail(call, REASON_ORIGIN_PROTOCOL, "it keeps sending interim responses");
            if (slice_to_number(http_value(event.head, SLICE("Retry-After")), UINT32_MAX, &seconds))
                call->renewal->retry_after_ms = (int64_t)seconds * 1000;
            call->record.status = event.head->status;
            channel_take_head(call->channel);
            break;
        case CHANNEL_DATA:
            buffer_append(&call->body, event.data);
            if (call->body.failed)
                return fail(call, REASON_ORIGIN_PROTOCOL, "what it sent is longer than 64 KiB");
            channel_take_data(call->channel, event.data.length);
            break;
        case CHANNEL_END:
            return take_answer(call);
        case CHANNEL_FAILED:
            return fail(call, REASON_ORIGIN_PROTOCOL, event.problem);
        }
    }
}

/* True once the renewal has its token or its problem, which takes a bounded time. */
static bool token_call_advance(struct token_call *call)
{
    struct pool_result result = {0};
    enum io state =
        call->channel ? IO_OK : pool_acquire(call->renewals->pool, &call->connection, &result);
    if (state == IO_FAILED)
        fail(call, result.reason, result.problem);
    if (result.channel) {
        call->channel = result.channel;
        send_request(call);
    }
    if (state == IO_OK)
        state = read_answer(call);
    if (state != IO_WAIT)
        return true;
    int64_t left_ms = call->started_ms + CALL_DEADLINE_MS - clock_steady_ms();
    if (left_ms > 0)
        task_wake_after(call->owner, left_ms);
    else
        fail(call, REASON_ORIGIN_TIMEOUT, "it took too long");
    return left_ms <= 0;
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
    renewal->call =
        token_call_start(renewal->renewals, renewal->agent, &renewal->task, &request->renewal);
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

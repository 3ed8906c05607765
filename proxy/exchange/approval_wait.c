/* Holds a request that needs approval: read its body, post it, and wait for a person. */
#include <stdio.h>
#include <stdlib.h>

#include "proxy/base/clock.h"
#include "proxy/base/file.h"
#include "proxy/base/json.h"
#include "proxy/exchange/approval_request.h"
#include "proxy/exchange/internal.h"
#include "proxy/origin/webhook.h"
#include "proxy/policy/eval/identity.h"
#include "proxy/policy/eval/waiver.h"
#include "proxy/policy/model/exemption.h"
#include "proxy/state/approval.h"

enum {
    /* A gRPC stream may send no more until it has been answered. */
    MESSAGES_PATIENCE_MS = 2000,
    /* For an answer that was being stored as the time ran out. */
    GRACE_MS = 300,
};

/* The contexts of the jobs. */
struct posting {
    const struct home *home;
    cJSON *petition;
    struct buffer body;
    char destination[EXEMPTION_DESTINATION_SIZE];
    int pin;
    bool is_posted;
    struct error error;
};

struct look {
    const struct home *home;
    char id[AUDIT_ID_SIZE];
    struct approval_answer answer;
    uint64_t generation;
    bool is_known;
};

struct asking {
    int64_t began_ms, deadline_ms; /* on the steady clock */
    struct job *post, *look;
    struct webhook *webhook;
    bool is_announced;
    uint64_t stamp; /* of the store, when it was last looked at */
    struct approval_answer answer;
    uint64_t generation;
    struct snapshot *first_policy; /* the guard and the findings point into it */
    struct account *counted_in;    /* for the second policy, once there is one */
};

static void run_posting(void *context)
{
    struct posting *posting = context;
    posting->is_posted =
        approval_post(posting->home, posting->petition, buffer_view(&posting->body),
                      posting->destination, &posting->pin, &posting->error);
    buffer_release(&posting->body);
}

static void release_posting(void *context)
{
    struct posting *posting = context;
    file_close(&posting->pin);
    json_free(&posting->petition);
    buffer_release(&posting->body);
    free(posting);
}

static void run_look(void *context)
{
    struct look *look = context;
    struct error ignored;
    look->is_known =
        approval_look(look->home, look->id, &look->answer, &look->generation, &ignored);
}

/* What this cannot clear away, the next posting does. */
static void run_tidying(void *context)
{
    struct look *look = context;
    struct error ignored;
    look->is_known = approval_tidy(look->home, &ignored);
}

static const struct job_type posting_job = {run_posting, release_posting};
static const struct job_type look_job = {run_look, free};
static const struct job_type tidying_job = {run_tidying, free};

static struct job *start_job(struct exchange *exchange, const struct job_type *type, void *context)
{
    return context ? job_start(exchange->services->jobs, type, context, exchange->client->account,
                               &exchange->task)
                   : NULL;
}

static struct look *look_new(const struct exchange *exchange)
{
    struct look *look = calloc(1, sizeof *look);
    if (look) {
        look->home = exchange->services->home;
        slice_copy(look->id, slice_of(exchange->trail.id));
    }
    return look;
}

static enum stage hold_body(struct exchange *exchange, enum approval_request_extent *extent)
{
    struct relay *relay = &exchange->upload.relay;
    if (exchange->request.question.kind == REQUEST_WEBSOCKET)
        *extent = EXTENT_WEBSOCKET;
    else if (!relay->ended && relay->framer &&
             clock_steady_ms() - exchange->asking->began_ms > MESSAGES_PATIENCE_MS)
        *extent = EXTENT_OPEN_STREAM;
    if (*extent != EXTENT_WHOLE)
        return STAGE_DONE;

    enum stage stage = relay->ended ? STAGE_DONE : upload_hold_body(exchange, APPROVAL_BODY_MAX);
    if (!relay->ended || buffer_length(&relay->cleared) > APPROVAL_BODY_MAX)
        *extent = EXTENT_LONG_BODY;
    return stage;
}

static struct posting *posting_new(struct exchange *exchange, enum approval_request_extent extent)
{
    const struct request *request = &exchange->request;
    const struct relay *relay = &exchange->upload.relay;
    /* A guard that masks has decoded the body already. */
    SCOPED(buffer_release) struct buffer codings = BUFFER_UP_TO(HTTP_HEAD_MAX);
    if (!relay->guard || !guard_commit(relay->guard))
        http_join(request->head, SLICE("Content-Encoding"), &codings);
    const struct approval_request_facts facts = {
        .id = exchange->trail.id,
        .time_ms = exchange->trail.time_ms,
        .expires_ms = clock_wall_ms() + exchange->asking->deadline_ms - clock_steady_ms(),
        .agent = request->agent,
        .client = &exchange->client->peer,
        .request = &request->question,
        .decision = &exchange->decision,
        .trailers = relay->trailers,
        .extent = extent,
        .body = slice_take(buffer_view(&relay->cleared), APPROVAL_BODY_MAX),
        .codings = buffer_view(&codings),
        .masks = screen_rules_for_records(exchange),
    };
    struct posting *posting = malloc(sizeof *posting);
    if (!posting)
        return NULL;
    *posting = (struct posting){exchange->services->home, .body = BUFFER_UP_TO(APPROVAL_BODY_MAX),
                                .pin = -1};
    exemption_name_destination(&request->destination, posting->destination);
    posting->petition = approval_request_make(&facts, &posting->body);
    if (posting->petition && !codings.failed)
        return posting;
    release_posting(posting);
    return NULL;
}

static void announce(struct exchange *exchange, const cJSON *petition)
{
    const struct services *services = exchange->services;
    const struct webhook_setup setup = {services->approval_webhook, exchange->task.loop,
                                        exchange->pool, services->audit, exchange->snapshot};
    if (setup.url)
        exchange->asking->webhook = webhook_start(&setup, petition);
    if (services->approval_observer.waiting)
        services->approval_observer.waiting(services->approval_observer.context, petition);
}

static enum stage post(struct exchange *exchange)
{
    struct asking *asking = exchange->asking;
    if (!asking->post) {
        enum approval_request_extent extent = EXTENT_WHOLE;
        enum stage stage = hold_body(exchange, &extent);
        if (stage != STAGE_DONE)
            return stage;
        asking->post = start_job(exchange, &posting_job, posting_new(exchange, extent));
        if (!asking->post)
            return stop_without_memory(exchange);
    }
    const struct posting *posting = job_result(asking->post);
    if (!posting)
        return STAGE_WAITING;
    if (!posting->is_posted)
        return stop_because(exchange, REASON_OVERLOADED,
                            "The request needs approval, and cannot wait for it: %s",
                            posting->error.text);
    if (!asking->is_announced)
        announce(exchange, posting->petition);
    asking->is_announced = true;
    return STAGE_DONE;
}

/* An answer is a commit, so there is nothing to look for while the store's stamp stays. */
static void look_for_answer(struct exchange *exchange)
{
    struct asking *asking = exchange->asking;
    const struct look *look = asking->look ? job_result(asking->look) : NULL;
    if (look) {
        asking->answer = look->is_known ? look->answer : asking->answer;
        asking->generation = look->generation;
        asking->stamp = look->is_known ? asking->stamp : 0;
        job_free(&asking->look);
        return;
    }
    uint64_t stamp = store_stamp(home_store(exchange->services->home));
    if (asking->look || asking->answer.outcome != APPROVAL_PENDING || stamp == asking->stamp)
        return;
    asking->look = start_job(exchange, &look_job, look_new(exchange));
    asking->stamp = asking->look ? stamp : 0;
}

static void withdraw(struct exchange *exchange)
{
    struct asking *asking = exchange->asking;
    job_free(&asking->look);
    if (!asking->post)
        return;
    job_free(&asking->post);
    struct job *tidying = start_job(exchange, &tidying_job, look_new(exchange));
    job_free(&tidying);
}

/* For secrets that were registered while the request waited. */
static enum stage screen_again(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    const struct scan_rules rules = {.watch = &exchange->watch, .guards_issued = true};
    enum scan_result result = scan_text(&rules, request->target);
    request->line_is_clean &= result == SCAN_CLEAN;
    for (size_t i = 0; result == SCAN_CLEAN && i < request->head->field_count; i++)
        result = scan_text(&rules, request->head->fields[i].value);
    struct slice body = buffer_view(&exchange->upload.relay.cleared);
    if (result == SCAN_CLEAN)
        result = scan_text(&rules, slice_take(body, APPROVAL_BODY_MAX));
    return stop_if_leak(exchange, result);
}

/* From here on, the exchange is one of the present policy. */
static enum stage let_go(struct exchange *exchange)
{
    struct request *request = &exchange->request;
    withdraw(exchange);
    if (admit_again(exchange, clock_wall_ms()) != STAGE_DONE)
        return STAGE_STOPPED;
    if (exchange->snapshot != exchange->policy->snapshot) {
        struct account *account = exchange->client->account;
        if (!account_hold_policy(account, snapshot_generation(exchange->policy->snapshot)))
            return stop_for_old_streams(exchange);
        exchange->asking->counted_in = account;
        exchange->asking->first_policy = exchange->snapshot;
        exchange->snapshot = snapshot_retain(exchange->policy->snapshot);
        request->agent = identify_again(exchange->snapshot, request->agent);
        if (screen_again(exchange) != STAGE_DONE)
            return STAGE_STOPPED;
    }
    exchange->upload.is_approved = true;
    return upload_decide(exchange);
}

/* Only a person's decision ends the wait: an answer to this request, or a pass that covers it. */
static enum stage follow_passes(struct exchange *exchange)
{
    const char *person =
        waiver_find(exchange->snapshot, exchange->request.agent, exchange->policy->snapshot,
                    &exchange->request.question, clock_wall_ms());
    if (!person)
        return STAGE_WAITING;
    struct approval_answer *answer = &exchange->asking->answer;
    (void)snprintf(answer->person, sizeof answer->person, "%s", person);
    exchange->trail.decided_by = person[0] ? answer->person : NULL;
    return let_go(exchange);
}

static enum stage follow_answer(struct exchange *exchange)
{
    struct asking *asking = exchange->asking;
    look_for_answer(exchange);
    if (asking->answer.outcome != APPROVAL_PENDING)
        exchange->trail.decided_by = asking->answer.person;
    if (asking->answer.outcome == APPROVAL_DENIED)
        return stop_because(exchange, REASON_APPROVAL_DENIED, "A person refused this request");
    if (asking->answer.outcome == APPROVAL_GIVEN)
        return snapshot_generation(exchange->policy->snapshot) >= asking->generation
                   ? let_go(exchange)
                   : STAGE_WAITING;
    /* A no that came before the pass stands. */
    bool is_current = asking->stamp && !asking->look &&
                      snapshot_generation(exchange->policy->snapshot) == asking->generation;
    return is_current ? follow_passes(exchange) : STAGE_WAITING;
}

enum stage asking_await(struct exchange *exchange)
{
    int64_t now_ms = clock_steady_ms();
    if (!exchange->asking) {
        exchange->asking = malloc(sizeof *exchange->asking);
        if (!exchange->asking)
            return stop_without_memory(exchange);
        *exchange->asking =
            (struct asking){now_ms, now_ms + exchange->services->approval_ms, .post = NULL};
    }
    struct asking *asking = exchange->asking;
    enum stage stage = post(exchange);
    if (stage == STAGE_DONE)
        stage = follow_answer(exchange);
    if (stage == STAGE_WAITING && asking->answer.outcome == APPROVAL_PENDING &&
        now_ms > asking->deadline_ms + GRACE_MS)
        return stop_because(exchange, REASON_APPROVAL_TIMEOUT,
                            "This request needs a person's approval, and none came in time");
    return stage;
}

void asking_release(struct exchange *exchange)
{
    struct asking *asking = exchange->asking;
    withdraw(exchange);
    webhook_free(&asking->webhook);
    if (asking->counted_in)
        account_release_policy(asking->counted_in, snapshot_generation(exchange->snapshot));
    snapshot_release(&asking->first_policy);
    free(asking);
    exchange->asking = NULL;
}

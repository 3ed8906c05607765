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
};

static struct asking *state_of(const struct exchange *exchange)
{
    return stage_state(exchange, STAGE_APPROVE);
}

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
        slice_copy(look->id, slice_of(exchange->log.id));
    }
    return look;
}

static enum step hold_body(struct exchange *exchange, enum approval_request_extent *extent)
{
    struct relay *relay = &exchange->upload.relay;
    if (exchange->request.question.kind == REQUEST_WEBSOCKET)
        *extent = EXTENT_WEBSOCKET;
    else if (!relay->ended && relay->framer &&
             clock_steady_ms() - state_of(exchange)->began_ms > MESSAGES_PATIENCE_MS)
        *extent = EXTENT_OPEN_STREAM;
    if (*extent != EXTENT_WHOLE)
        return STEP_NEXT;

    enum step step = relay->ended ? STEP_NEXT : request_hold_body(exchange, APPROVAL_BODY_MAX);
    if (!relay->ended || buffer_length(&relay->cleared) > APPROVAL_BODY_MAX)
        *extent = EXTENT_LONG_BODY;
    return step;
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
        .id = exchange->log.id,
        .time_ms = exchange->log.time_ms,
        .expires_ms = clock_wall_ms() + state_of(exchange)->deadline_ms - clock_steady_ms(),
        .agent = request->agent,
        .client = &exchange->client->peer,
        .request = &request->question,
        .decision = &exchange->decision,
        .trailers = relay->trailers,
        .extent = extent,
        .body = slice_take(buffer_view(&relay->cleared), APPROVAL_BODY_MAX),
        .codings = buffer_view(&codings),
        .masks = exchange_record_rules(exchange),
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
                                        exchange->list->pool, services->audit, exchange->snapshot};
    if (setup.url)
        state_of(exchange)->webhook = webhook_start(&setup, petition);
    if (services->approval_observer.waiting)
        services->approval_observer.waiting(services->approval_observer.context, petition);
}

static enum step post(struct exchange *exchange)
{
    struct asking *asking = state_of(exchange);
    if (!asking->post) {
        enum approval_request_extent extent = EXTENT_WHOLE;
        enum step step = hold_body(exchange, &extent);
        if (step != STEP_NEXT)
            return step;
        asking->post = start_job(exchange, &posting_job, posting_new(exchange, extent));
        if (!asking->post)
            return stop_without_memory(exchange);
    }
    const struct posting *posting = job_result(asking->post);
    if (!posting)
        return STEP_WAIT;
    if (!posting->is_posted)
        return stop_because(exchange, REASON_OVERLOADED,
                            "The request needs approval, and cannot wait for it: %s",
                            posting->error.text);
    if (!asking->is_announced)
        announce(exchange, posting->petition);
    asking->is_announced = true;
    return STEP_NEXT;
}

/* An answer is a commit, so there is nothing to look for while the store's stamp stays. */
static void look_for_answer(struct exchange *exchange)
{
    struct asking *asking = state_of(exchange);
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
    struct asking *asking = state_of(exchange);
    job_free(&asking->look);
    if (!asking->post)
        return;
    job_free(&asking->post);
    struct job *tidying = start_job(exchange, &tidying_job, look_new(exchange));
    job_free(&tidying);
}

/* For secrets that were registered while the request waited. */
static enum step scan_again(struct exchange *exchange)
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

/* The request is then decided again, by the policy as it is now. */
static enum step let_go(struct exchange *exchange)
{
    withdraw(exchange);
    if (exchange_reauthorize(exchange) != STEP_NEXT || scan_again(exchange) != STEP_NEXT)
        return STEP_FAILED;
    exchange->upload.is_approved = true;
    return STEP_REWIND;
}

/* Only a person's decision ends the wait: an answer to this request, or a pass that covers it. */
static enum step follow_passes(struct exchange *exchange)
{
    const char *person =
        waiver_find(exchange->decided_under, exchange->request.agent, exchange_policy(exchange),
                    &exchange->request.question, clock_wall_ms());
    if (!person)
        return STEP_WAIT;
    struct approval_answer *answer = &state_of(exchange)->answer;
    (void)snprintf(answer->person, sizeof answer->person, "%s", person);
    exchange->log.decided_by = person[0] ? answer->person : NULL;
    return let_go(exchange);
}

static enum step follow_answer(struct exchange *exchange)
{
    struct asking *asking = state_of(exchange);
    look_for_answer(exchange);
    if (asking->answer.outcome != APPROVAL_PENDING)
        exchange->log.decided_by = asking->answer.person;
    if (asking->answer.outcome == APPROVAL_DENIED)
        return stop_because(exchange, REASON_APPROVAL_DENIED, "A person refused this request");
    if (asking->answer.outcome == APPROVAL_GIVEN)
        return snapshot_generation(exchange_policy(exchange)) >= asking->generation
                   ? let_go(exchange)
                   : STEP_WAIT;
    /* A no that came before the pass stands. */
    bool is_current = asking->stamp && !asking->look &&
                      snapshot_generation(exchange_policy(exchange)) == asking->generation;
    return is_current ? follow_passes(exchange) : STEP_WAIT;
}

/* An exemption must last until the request goes, however slowly its body came. */
static bool needs_person(const struct exchange *exchange)
{
    if (exchange->decision.ask.state == ASK_NONE)
        return false;
    return exchange->decision.ask.state == ASK_HOLDS ||
           decide_asks(exchange_policy(exchange), exchange_agent(exchange),
                       &exchange->request.question, clock_wall_ms());
}

static enum step approve(struct exchange *exchange)
{
    struct asking *asking = state_of(exchange);
    if (!asking->began_ms && needs_person(exchange)) {
        asking->began_ms = clock_steady_ms();
        asking->deadline_ms = asking->began_ms + exchange->services->approval_ms;
    }
    if (!asking->began_ms || exchange->upload.is_approved) {
        /* A request that goes under an exemption is recorded with the person who gave that. */
        const char *person = exchange->decision.ask.person;
        if (!exchange->log.decided_by && person && person[0])
            exchange->log.decided_by = person;
        return STEP_NEXT;
    }
    enum step step = post(exchange);
    if (step == STEP_NEXT)
        step = follow_answer(exchange);
    if (step == STEP_WAIT && asking->answer.outcome == APPROVAL_PENDING &&
        clock_steady_ms() > asking->deadline_ms + GRACE_MS)
        return stop_because(exchange, REASON_APPROVAL_TIMEOUT,
                            "This request needs a person's approval, and none came in time");
    return step;
}

static enum step review(struct exchange *exchange)
{
    if (exchange->request_at == STAGE_APPROVE)
        task_wake(&exchange->task);
    return STEP_NEXT;
}

static void release(struct exchange *exchange)
{
    withdraw(exchange);
    webhook_free(&state_of(exchange)->webhook);
}

const struct stage approve_stage = {approve, .rewinds_to = STAGE_DECIDE,
                                    .state_size = sizeof(struct asking), .review = review,
                                    .release = release};

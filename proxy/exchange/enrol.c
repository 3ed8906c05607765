/*
 * POST http://coatcheck.internal/enrol?proxy=HOST:PORT, by which a workload trades its token for a
 * new agent. The sender is nobody yet. This stage only keeps it within bounds, and keyd decides.
 */
#include <stdio.h>
#include <string.h>

#include "proxy/base/clock.h"
#include "proxy/base/query_form.h"
#include "proxy/exchange/internal.h"

#define ENROL_PATH SLICE("/enrol")

enum {
    ASK_AGAIN_MS = 100
};

struct enrolling {
    struct enrol_source *source; /* NULL unless the attempt was admitted */
    struct slice token;          /* in the request's head */
    struct query_form query;
    struct ipc_request *asked; /* the latest */
    struct job *job;           /* NULL unless keyd's answer to that is awaited */
    int64_t ask_at_ms;
};

static struct enrolling *state_of(const struct exchange *exchange)
{
    return stage_state(exchange, STAGE_ENROL);
}

static bool is_enrolment(const struct exchange *exchange)
{
    struct slice target = exchange->request.target;
    return strcmp(exchange->request.destination.host.name, OWN_HOST_NAME) == 0 &&
           !exchange->decision.refusal.reason && slice_equal(slice_cut(&target, '?'), ENROL_PATH);
}

/* The token and the new key must not cross a network in the clear. */
static enum step check_connection(struct exchange *exchange)
{
    const struct client *client = exchange->client;
    if (client->listener_agent || client->tunnel) {
        const struct identity identity =
            client_identify(client, exchange_policy(exchange), SLICE(""), exchange->log.time_ms);
        exchange->request.agent_name = identity.agent ? identity.name : NULL;
        return stop_because(exchange, REASON_ENROLMENT_NOT_ALLOWED,
                            "An enrolment goes straight to a listener of 'coatcheck serve': not "
                            "in a tunnel, redirected, or under 'coatcheck run'");
    }
    if (client->is_on_tls_listener || ip_is_loopback(&client->peer.ip))
        return STEP_NEXT;
    return stop_because(exchange, REASON_ENROLMENT_NOT_ALLOWED,
                        "Off loopback, an enrolment needs the proxy's TLS listener");
}

/* No message quotes the request, since the token may be anywhere in one that is wrong. */
static enum step read_request(struct exchange *exchange, struct slice query)
{
    struct enrolling *self = state_of(exchange);
    const struct http_head *head = exchange->request.head;
    if (!request_has_method(exchange, "POST") || http_has_content(head))
        return stop_because(exchange, REASON_BAD_REQUEST, "An enrolment is a POST with no body");
    if (!query_form_parse(&self->query, query, ERROR_IGNORED) || self->query.names.count != 1 ||
        !query_form_value(&self->query, "proxy"))
        return stop_because(exchange, REASON_BAD_REQUEST,
                            "An enrolment has one parameter, proxy=[https://]HOST:PORT");
    struct slice value = http_value(head, SLICE("Authorization"));
    bool is_bearer = slice_equal_nocase(slice_cut(&value, ' '), SLICE("Bearer"));
    self->token = slice_trim(value);
    if (is_bearer && self->token.length && http_count(head, SLICE("Authorization")) == 1)
        return STEP_NEXT;
    return stop_because(exchange, REASON_TOKEN_REJECTED,
                        "An enrolment needs one header 'Authorization: Bearer TOKEN'");
}

static enum step admit(struct exchange *exchange)
{
    enum enrol_admission admission =
        enrol_limits_enter(exchange->services->enrol_limits, &exchange->client->peer.ip,
                           exchange->log.started_ms, &state_of(exchange)->source);
    exchange->client->is_enrolling = admission == ENROL_ADMITTED;
    if (admission == ENROL_ADMITTED)
        return STEP_NEXT;
    exchange->retry_after_s = 1;
    if (admission == ENROL_TOO_MANY)
        return stop_because(exchange, REASON_OVERLOADED, "Too many enrolments are under way");
    return stop_because(exchange, REASON_RATE_LIMITED,
                        "Too many enrolments come from this address");
}

static enum step begin(struct exchange *exchange)
{
    /* The record gets no query, where someone may have put the token. */
    struct slice query = exchange->request.target;
    exchange->request.target = slice_cut(&query, '?');
    enum step step = check_connection(exchange);
    if (step == STEP_NEXT)
        step = read_request(exchange, query);
    return step == STEP_NEXT ? admit(exchange) : step;
}

/* Addresses take turns at keyd, as agents do for their jobs. */
static bool ask_keyd(struct exchange *exchange)
{
    struct enrolling *self = state_of(exchange);
    ipc_request_free(&self->asked);
    self->asked = ipc_request_new(IPC_ENROL);
    if (!self->asked)
        return false;
    struct ipc_enrolment *enrolment = &self->asked->enrolment;
    enrolment->token = strndup(self->token.data, self->token.length);
    enrolment->proxy = strdup(query_form_value(&self->query, "proxy"));
    enrolment->peer = exchange->client->peer.ip;
    if (enrolment->token && enrolment->proxy)
        self->job = ipc_start(exchange->services->ipc, self->asked, self->source, &exchange->task);
    return self->job != NULL;
}

static enum step stop_for_keyd(struct exchange *exchange, const char *cause)
{
    exchange->retry_after_s = 1;
    stop_because(exchange, REASON_ENROLMENT_UNAVAILABLE, "No agent can be made now; try again");
    return stop_with_detail(exchange, "%s", cause);
}

static enum step give_answer(struct exchange *exchange, const struct ipc_request *answered)
{
    const struct ipc_enrolment *answer = &answered->enrolment;
    if (!answered->succeeded)
        return stop_for_keyd(exchange, answered->error.text);
    exchange->request.subject = answer->subject;
    if (answer->refusal) {
        exchange->retry_after_s = answer->retry_after_s;
        stop_because(exchange, answer->refusal, "%s", answer->message.text);
        return stop_with_detail(exchange, "%s", answer->detail.text);
    }
    exchange->request.agent_name = answer->agent;
    (void)snprintf(exchange->decision.rule, sizeof exchange->decision.rule, "internal");
    return exchange_reply(exchange, &(struct reply){200, "OK", "application/json",
                                                    .body = buffer_view(&answer->credentials)});
}

static enum step await_answer(struct exchange *exchange)
{
    struct enrolling *self = state_of(exchange);
    int64_t now_ms = clock_steady_ms();
    if (self->job && job_result(self->job)) {
        job_free(&self->job);
        if (!self->asked->succeeded || !self->asked->enrolment.is_pending)
            return give_answer(exchange, self->asked);
        self->ask_at_ms = now_ms + ASK_AGAIN_MS;
    }
    if (now_ms - exchange->log.started_ms >= ENROLMENT_PATIENCE_MS)
        return stop_for_keyd(exchange, self->ask_at_ms ? "the issuer's keys did not come in time"
                                                       : "keyd did not answer in time");
    if (!self->job && now_ms >= self->ask_at_ms && !ask_keyd(exchange))
        return stop_without_memory(exchange);
    if (!self->job)
        task_wake_after(&exchange->task, self->ask_at_ms - now_ms);
    return STEP_WAIT;
}

static enum step enrol(struct exchange *exchange)
{
    if (state_of(exchange)->source)
        return await_answer(exchange);
    if (!is_enrolment(exchange))
        return STEP_NEXT;
    return begin(exchange) == STEP_NEXT ? await_answer(exchange) : STEP_FAILED;
}

static void release(struct exchange *exchange)
{
    struct enrolling *self = state_of(exchange);
    if (self->query.names.count)
        query_form_release(&self->query);
    if (!self->source)
        return;
    job_free(&self->job);
    ipc_request_free(&self->asked);
    enrol_limits_leave(exchange->services->enrol_limits, self->source);
    exchange->client->is_enrolling = false;
}

const struct stage enrol_stage = {enrol, .state_size = sizeof(struct enrolling),
                                  .release = release};

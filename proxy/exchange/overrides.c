/*
 * What a request's body says of its method: a form may name another, and a GET that has one counts
 * as a POST too. A body is read only where a list of methods has a say. Its start is held, so that
 * nothing of an ordinary form is sent before it is judged. The rest is read on its way, and no byte
 * goes on before it has been read.
 */
#include "proxy/base/clock.h"
#include "proxy/exchange/internal.h"
#include "proxy/inspect/cursor.h"
#include "proxy/policy/eval/override.h"

enum {
    /* For a body of undeclared length, whose sender may be waiting for the origin to answer. */
    TIMEOUT_MS = 1000
};

struct overrides {
    struct budget *budget;
    struct body_cursor cursor;
    struct form_reader as_sent, decoded;
    bool is_form, is_awaited;
};

/* NULL unless the body is being read. Few are, so the reader has an allocation of its own. */
static struct overrides **state_of(const struct exchange *exchange)
{
    return stage_state(exchange, STAGE_HOLD_FORM);
}

static bool is_open_question(const struct request *request, struct form_reader *reader)
{
    const struct policy_request *question = &request->question;
    return http_has_content(request->head) &&
           (form_reader_start(reader, question->method, &question->message) ||
            (methods_only_reads(question->method) && !question->has_content));
}

static enum step start(struct exchange *exchange)
{
    const struct policy_request *question = &exchange->request.question;
    struct form_reader reader;
    if (*state_of(exchange) || !exchange->decision.grant.depends_on_method ||
        !is_open_question(&exchange->request, &reader))
        return STEP_NEXT;
    struct budget *budget = account_memory(exchange->client->account);
    struct overrides *self = *state_of(exchange) = unpack_allocate(budget, sizeof *self);
    if (!self)
        return stop_without_memory(exchange);
    *self = (struct overrides){.budget = budget};
    self->is_form = form_reader_start(&self->as_sent, question->method, &question->message);
    self->decoded = self->as_sent;
    return STEP_NEXT;
}

static void release(struct exchange *exchange)
{
    struct overrides *self = *state_of(exchange);
    if (!self)
        return;
    cursor_release(&self->cursor);
    unpack_free(self->budget, self);
    *state_of(exchange) = NULL;
}

static void feed(void *context, struct slice as_sent, struct slice decoded)
{
    struct overrides *self = context;
    form_reader_feed(&self->as_sent, as_sent);
    if (self->cursor.decoding.has_failed)
        self->decoded.found = METHODS_ALL;
    else if (decoding_is_needed(&self->cursor.decoding))
        form_reader_feed(&self->decoded, decoded);
}

static enum step read_cleared(struct exchange *exchange)
{
    struct overrides *self = *state_of(exchange);
    enum cursor_status status =
        cursor_read(&self->cursor, &exchange->upload.relay, exchange->request.head, feed, self);
    if (status == CURSOR_AT_END) {
        form_reader_finish(&self->as_sent);
        form_reader_finish(&self->decoded);
    }
    return request_check_cursor(exchange, status);
}

/* Adds what is known by now to the request's question, and tells whether that changed it. */
static bool note_findings(struct exchange *exchange)
{
    const struct overrides *self = *state_of(exchange);
    const struct relay *relay = &exchange->upload.relay;
    struct policy_request *question = &exchange->request.question;
    const struct policy_request before = *question;
    question->has_content |=
        methods_only_reads(question->method) &&
        (relay->bytes_read || (relay->trailers && relay->trailers->field_count));
    /* An empty body names no method, whatever its type. */
    if (self->cursor.total)
        question->body_overrides |= self->as_sent.found | self->decoded.found;
    return question->has_content != before.has_content ||
           question->body_overrides != before.body_overrides;
}

static enum step stop_for_late_method(struct exchange *exchange)
{
    return stop_because(exchange, REASON_RULE_DENIED,
                        "The body makes this request count as one of another method, too late for "
                        "the checks or the approval which that needs; put _method first in a form");
}

/* Waits for as much of the body as is judged before the head goes. */
static enum step hold_form(struct exchange *exchange)
{
    struct upload *upload = &exchange->upload;
    if (start(exchange) != STEP_NEXT)
        return STEP_FAILED;
    struct overrides *self = *state_of(exchange);
    /* The client of a stream of messages may send no more until it has been answered. */
    if (!self || upload->relay.ended || upload->relay.framer)
        return STEP_NEXT;
    const struct http_head *head = exchange->request.head;
    bool is_sized = head->body == HTTP_BODY_SIZED;
    size_t limit = is_sized && head->length > DECIDE_BODY_MAX ? GUARD_WHOLE_MAX : DECIDE_BODY_MAX;
    if (!self->is_form)
        limit = 0;
    if (buffer_length(&upload->relay.cleared) > limit)
        return STEP_NEXT;
    enum step step = request_hold_body(exchange, limit);
    self->is_awaited = step == STEP_WAIT && !is_sized;
    if (!self->is_awaited || clock_steady_ms() - exchange->log.started_ms < TIMEOUT_MS)
        return step;
    self->is_awaited = false;
    return STEP_NEXT;
}

/* Whether a change of policy has given methods a say in a body that is under way, and not read. */
static bool goes_unread(const struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    const struct snapshot *policy = exchange_policy(exchange);
    struct form_reader reader;
    /* A request that waits for a person is decided again before any of it goes. */
    return snapshot_generation(policy) != exchange->generation && !exchange->upload.relay.ended &&
           exchange->request_at != STAGE_APPROVE && request->question.kind == REQUEST_HTTP &&
           is_open_question(request, &reader) &&
           decide_depends_on_method(policy, &exchange->decision.grant, &request->question,
                                    clock_wall_ms());
}

static enum step review(struct exchange *exchange)
{
    const struct overrides *self = *state_of(exchange);
    if (!self && goes_unread(exchange))
        return stop_because(exchange, REASON_RULE_DENIED,
                            "A rule on methods came while this body was under way; send it again");
    if (self && self->is_awaited)
        task_wake(&exchange->task);
    return STEP_NEXT;
}

const struct stage hold_form_stage = {hold_form, .state_size = sizeof(struct overrides *),
                                      .review = review, .release = release};

/* A method that the body names may bring in a rule that wants all of the body. */
static enum step judge_form(struct exchange *exchange)
{
    if (start(exchange) != STEP_NEXT)
        return STEP_FAILED;
    if (!*state_of(exchange))
        return STEP_NEXT;
    enum step step = read_cleared(exchange);
    if (step != STEP_NEXT || !note_findings(exchange))
        return step;
    const struct policy_request *question = &exchange->request.question;
    if (exchange_decide(exchange, question->body, question->message.body) != STEP_NEXT)
        return STEP_FAILED;
    /* The person who said yes may not have seen this part of the body. */
    if (exchange->upload.is_approved && exchange->decision.grant.ask.state == ASK_HOLDS)
        return stop_for_late_method(exchange);
    return exchange_reauthorize(exchange) == STEP_NEXT ? STEP_REWIND : STEP_FAILED;
}

const struct stage judge_form_stage = {judge_form, .rewinds_to = STAGE_HOLD_FORM};

/* The head has gone, so the request can only go on as it was decided, or be cut. */
static enum step judge_under_way(struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    struct decision *before = &exchange->decision;
    struct decision now;
    decide(exchange_policy(exchange), exchange_agent(exchange), &request->question,
           exchange->log.time_ms, &now);
    before->other_methods = now.other_methods;
    if (now.refusal.reason)
        return stop_because(exchange, now.refusal.reason, "%s", now.refusal.message);
    if (now.needs_body || now.grant.ask.state == ASK_HOLDS ||
        now.grant.permit.allow_private != before->grant.permit.allow_private ||
        (!exchange->sealed && now.grant.secret_count != before->grant.secret_count))
        return stop_for_late_method(exchange);
    return exchange_reauthorize(exchange);
}

bool form_is_unread(const struct exchange *exchange)
{
    return *state_of(exchange) != NULL;
}

enum step form_read_on(struct exchange *exchange)
{
    if (!form_is_unread(exchange))
        return STEP_NEXT;
    enum step step = read_cleared(exchange);
    if (step == STEP_NEXT && note_findings(exchange))
        step = judge_under_way(exchange);
    if (step == STEP_NEXT && exchange->upload.relay.ended)
        release(exchange);
    return step;
}

void form_note_sent(struct exchange *exchange)
{
    if (form_is_unread(exchange))
        cursor_rewind(&(*state_of(exchange))->cursor);
}

/*
 * What a request does. Its body is inspected between the leak guard and the origin, and no byte
 * goes on before the actions that it shows have been judged. Where a rule has a say, the start of
 * the body is held too, so that an origin mostly gets nothing of a request that is refused.
 */
#include <stdlib.h>

#include "proxy/base/clock.h"
#include "proxy/exchange/internal.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/json_stream.h"

enum {
    /* For a body of undeclared length, whose sender may be waiting for the origin to answer. */
    HOLD_TIMEOUT_MS = 2000,
    /* The others are looked for on the routes of models, whatever the rules. */
    FAMILIES_ON_DEMAND = FAMILY_REFS | FAMILY_GRAPHQL | FAMILY_MCP,
};

struct inspecting {
    bool has_started, is_awaited;
    struct refusal *pending; /* while the request is read only to be given this answer */
    unsigned bound;          /* as the inspection was told */
    uint64_t generation;
    struct body_cursor cursor;
    struct json_stream *as_sent; /* while a compressed body could be JSON too */
};

static struct inspecting *state_of(const struct exchange *exchange)
{
    return stage_state(exchange, STAGE_HOLD_ACTIONS);
}

static void judge_span(const struct exchange *exchange, struct action_span actions,
                       struct decision *decision)
{
    struct policy_request question = exchange->request.question;
    question.actions = actions;
    decide_actions(exchange_policy(exchange), &exchange->decision.grant, &question, clock_wall_ms(),
                   decision);
}

static unsigned actions_bound(const struct exchange *exchange)
{
    if (snapshot_generation(exchange_policy(exchange)) == exchange->generation)
        return exchange->decision.grant.bound_families;
    struct decision now;
    judge_span(exchange, (struct action_span){0}, &now);
    return now.grant.bound_families;
}

static enum step stop_for_late_action(struct exchange *exchange)
{
    exchange->decision.is_about_action = true;
    return stop_because(exchange, REASON_RULE_DENIED,
                        "An action needs a person's approval, and came too late for that; it can "
                        "wait only in the first MiB of a request, and not on a WebSocket");
}

enum step actions_judge(struct exchange *exchange, struct action_span actions, bool is_uncountable,
                        bool *asks)
{
    if (!actions.count && !is_uncountable)
        return STEP_NEXT;
    struct decision now;
    judge_span(exchange, actions, &now);
    if (!now.refusal.reason && is_uncountable && now.grant.has_token_budget)
        return stop_because(exchange, REASON_ACTION_NOT_ALLOWED,
                            "A budget of tokens applies, and this call could spend tokens that its "
                            "answer does not report");
    if (asks)
        *asks = now.grant.ask.state != ASK_NONE;
    if (!now.refusal.reason && (asks || now.grant.ask.state != ASK_HOLDS))
        return STEP_NEXT;
    struct decision *decision = &exchange->decision;
    memcpy(decision->rule, now.rule, sizeof decision->rule);
    if (!now.refusal.reason)
        return stop_for_late_action(exchange);
    decision->refusal = now.refusal;
    decision->is_about_action = now.is_about_action;
    return STEP_FAILED;
}

struct inspected actions_describe(const struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    const struct policy_request *question = &request->question;
    return (struct inspected){
        .form = question->kind == REQUEST_WEBSOCKET ? INSPECTED_HANDSHAKE : INSPECTED_REQUEST,
        .head = request->head,
        .target = request->target,
        .destination = &request->destination,
        .methods = exchange->decision.methods,
        .replaces_path = exchange->decision.replaces_path,
        .has_body = http_has_content(request->head),
        .bound = actions_bound(exchange),
        .budget = account_memory(exchange->client->account),
    };
}

static void start(struct exchange *exchange)
{
    struct inspecting *self = state_of(exchange);
    const struct http_head *head = exchange->request.head;
    struct inspected request = actions_describe(exchange);
    self->has_started = true;
    self->bound = request.bound;
    self->generation = snapshot_generation(exchange_policy(exchange));
    if (request.has_body) {
        request.is_coded = !coding_is_none(http_value(head, SLICE("Content-Encoding"))) ||
                           http_count(head, SLICE("Content-Encoding")) > 1;
        if (!request.is_coded)
            request.start = buffer_view(&exchange->upload.relay.cleared);
    }
    inspection_start(&exchange->upload.inspection, &request);
}

static void ignore_event(void *context, const struct json_event *event)
{
    (void)context, (void)event;
}

/*
 * A server that ignores Content-Encoding reads the compressed bytes, and Brotli has no signature
 * that keeps those from being JSON, or a packet of git's, as well.
 */
static bool has_second_reading(struct exchange *exchange, struct slice as_sent)
{
    static const struct json_node nothing = {0};
    struct inspecting *self = state_of(exchange);
    if (as_sent.length && as_sent.length == self->cursor.total) {
        self->as_sent = json_stream_new(&nothing, ignore_event, NULL, NULL);
        if (!self->as_sent || ascii_hex_value(as_sent.data[0]) >= 0)
            return true;
    }
    /* Bytewise, since a server may act on a value that anything at all follows. */
    for (size_t i = 0; self->as_sent && i < as_sent.length; i++) {
        enum json_stream_state state =
            json_stream_feed(self->as_sent, (struct slice){as_sent.data + i, 1});
        if (state == JSON_STREAM_INVALID)
            json_stream_free(&self->as_sent);
        else if (state != JSON_STREAM_OPEN)
            return true;
    }
    return false;
}

static void feed(void *context, struct slice as_sent, struct slice decoded)
{
    struct exchange *exchange = context;
    struct inspection *inspection = &exchange->upload.inspection;
    const struct decoding *decoding = &state_of(exchange)->cursor.decoding;
    if (decoding->has_failed ||
        (decoding_is_needed(decoding) && has_second_reading(exchange, as_sent)))
        inspection_give_up(inspection);
    inspection_feed(inspection, decoded);
}

static enum step read_cleared(struct exchange *exchange)
{
    struct upload *upload = &exchange->upload;
    enum cursor_status status = CURSOR_CAUGHT_UP;
    if (inspection_unread(&upload->inspection))
        status = cursor_read(&state_of(exchange)->cursor, &upload->relay, exchange->request.head,
                             feed, exchange);
    if (status == CURSOR_AT_END)
        inspection_finish(&upload->inspection);
    exchange->request.question.actions.items = upload->inspection.actions.items;
    return upload->inspection.actions.failed ? stop_without_memory(exchange)
                                             : request_check_cursor(exchange, status);
}

/* The question has the actions that have been judged. `asks` is NULL if it is too late to ask. */
static enum step judge_new(struct exchange *exchange, bool *asks)
{
    const struct inspection *inspection = &exchange->upload.inspection;
    struct action_span *judged = &exchange->request.question.actions;
    const struct action_span fresh = actions_after(&inspection->actions, judged->count);
    enum step step = actions_judge(exchange, fresh, inspection->call.is_uncountable, asks);
    if (step == STEP_NEXT)
        judged->count += fresh.count;
    return step;
}

static enum step stop_as_pending(struct exchange *exchange)
{
    exchange->decision.refusal = *state_of(exchange)->pending;
    exchange->decision.is_about_action = true;
    return STEP_FAILED;
}

/* Git shows no answer before it has sent its whole pack, and MCP's needs an id that may be last. */
static enum step drain(struct exchange *exchange)
{
    struct relay *relay = &exchange->upload.relay;
    for (enum step source = STEP_NEXT;;) {
        enum step step = read_cleared(exchange);
        if (step != STEP_NEXT)
            return step;
        if (relay->ended)
            return stop_as_pending(exchange);
        relay_drop_cleared(relay);
        cursor_rewind(&state_of(exchange)->cursor);
        if (source == STEP_WAIT)
            return source;
        source = request_check_body(exchange, relay_hold(relay, 0));
        if (source == STEP_FAILED)
            return source;
    }
}

/* Reads and judges all that the guard has cleared. */
static enum step catch_up(struct exchange *exchange, bool *asks)
{
    struct inspecting *self = state_of(exchange);
    if (self->pending)
        return drain(exchange);
    enum step step = read_cleared(exchange);
    if (step != STEP_NEXT)
        return step;
    step = judge_new(exchange, asks);
    if (step == STEP_NEXT || exchange->response_at != STAGES_MIDDLE ||
        !inspection_may_answer(&exchange->upload.inspection))
        return step;
    self->pending = malloc(sizeof *self->pending);
    if (!self->pending)
        return step;
    *self->pending = exchange->decision.refusal;
    exchange->decision.refusal.reason = REASON_NONE;
    exchange->decision.is_about_action = false;
    access_log_end_try(exchange);
    channel_close(&exchange->origin_channel);
    return drain(exchange);
}

/* Nothing has been sent, so the request can still be decided anew, and wait for a person. */
static enum step judge_held(struct exchange *exchange)
{
    const struct inspection *inspection = &exchange->upload.inspection;
    if (!inspection->open_count && !inspection->actions.count && !inspection->actions.failed &&
        !inspection->call.is_uncountable)
        return STEP_NEXT;
    bool asks = false;
    /* A person who has said yes was not shown what is found only now. */
    enum step step = catch_up(exchange, exchange->upload.is_approved ? NULL : &asks);
    if (step != STEP_NEXT || !asks)
        return step;
    const struct policy_request *question = &exchange->request.question;
    return exchange_decide(exchange, question->body, question->message.body) == STEP_NEXT
               ? STEP_REWIND
               : STEP_FAILED;
}

/* Whether more of the body could show an action that a rule, or a person, is to judge. */
static bool may_show_more(const struct exchange *exchange)
{
    unsigned unread = inspection_unread(&exchange->upload.inspection);
    return exchange->decision.grant.ask.state == ASK_HOLDS
               ? unread
               : unread & (state_of(exchange)->bound | FAMILY_FETCHES);
}

static enum step hold_actions(struct exchange *exchange)
{
    struct inspecting *self = state_of(exchange);
    struct upload *upload = &exchange->upload;
    if (exchange->request.question.kind == REQUEST_TUNNEL ||
        exchange->decision.grant.token_reply_for)
        return STEP_NEXT;
    if (!self->has_started)
        start(exchange);
    self->is_awaited = false;
    for (enum step source = STEP_NEXT;;) {
        enum step step = judge_held(exchange);
        size_t held = buffer_length(&upload->relay.cleared);
        if (step != STEP_NEXT || upload->relay.ended || held > DECIDE_BODY_MAX ||
            !may_show_more(exchange))
            return step;
        if (source == STEP_WAIT)
            break;
        source = request_hold_body(exchange, held);
        if (source == STEP_FAILED)
            return source;
    }
    /* An approval would wait for this body in any case, and a pause must hide no action from it. */
    if (exchange->request.head->body == HTTP_BODY_SIZED ||
        (exchange->decision.grant.ask.state == ASK_HOLDS && !upload->relay.framer))
        return STEP_WAIT;
    self->is_awaited = clock_steady_ms() - exchange->log.started_ms < HOLD_TIMEOUT_MS;
    return self->is_awaited ? STEP_WAIT : STEP_NEXT;
}

/* Whether a change of policy has bound a family that nobody looks for in what is yet to be sent. */
static bool goes_unread(struct exchange *exchange)
{
    struct inspecting *self = state_of(exchange);
    uint64_t generation = snapshot_generation(exchange_policy(exchange));
    bool is_unsent =
        exchange->request_at != STAGES_MIDDLE && !exchange->upload.inspection.call.has_turns;
    if (!self->has_started || self->generation == generation || !is_unsent)
        return false;
    self->generation = generation;
    return actions_bound(exchange) & FAMILIES_ON_DEMAND & ~self->bound;
}

static enum step review(struct exchange *exchange)
{
    if (goes_unread(exchange))
        return stop_because(
            exchange, REASON_RULE_DENIED,
            "A rule on actions came while this request was under way; send it again");
    if (state_of(exchange)->is_awaited)
        task_wake(&exchange->task);
    return STEP_NEXT;
}

static void release(struct exchange *exchange)
{
    cursor_release(&state_of(exchange)->cursor);
    json_stream_free(&state_of(exchange)->as_sent);
    free(state_of(exchange)->pending);
    inspection_release(&exchange->upload.inspection);
}

const struct stage hold_actions_stage = {hold_actions, .rewinds_to = STAGE_HOLD_FORM,
                                         .state_size = sizeof(struct inspecting), .review = review,
                                         .release = release};

/* For what the stages in between have held, since a body that has ended is sent as it lies. */
const struct stage judge_actions_stage = {judge_held, .rewinds_to = STAGE_HOLD_FORM};

bool actions_are_unread(const struct exchange *exchange)
{
    return inspection_unread(&exchange->upload.inspection) || state_of(exchange)->pending;
}

enum step actions_read_on(struct exchange *exchange)
{
    return actions_are_unread(exchange) ? catch_up(exchange, NULL) : STEP_NEXT;
}

void actions_conclude(struct exchange *exchange)
{
    enum reason reason = exchange->decision.refusal.reason;
    if (state_of(exchange)->pending &&
        (reason == REASON_CLIENT_GONE || reason == REASON_CLIENT_TIMEOUT))
        stop_as_pending(exchange);
}

void actions_note_sent(struct exchange *exchange)
{
    cursor_rewind(&state_of(exchange)->cursor);
}

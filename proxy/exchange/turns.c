/*
 * A model's WebSocket, on which each message that asks for a response is a call of its own. It is
 * judged as it streams, and its last bytes wait until it has been counted and recorded.
 */
#include <stdlib.h>

#include "proxy/base/clock.h"
#include "proxy/exchange/internal.h"

enum {
    TURNS_OPEN_MAX = 32
};

struct turn {
    TAILQ_ENTRY(turn) link;
    struct turn_log log;
    struct actions actions;
    struct model_call call;
    struct call_outcome outcome;
    struct charge charge;
    bool has_started; /* the provider has taken it on */
};

struct turns {
    struct exchange *exchange;
    /* The client's message that is being read. */
    struct inspection inspection;
    bool in_message, has_called;
    size_t judged;
    uint64_t message_length;

    TAILQ_HEAD(, turn) open; /* the oldest first */
    size_t open_count;
    struct turn *waiting; /* the last of those, until it may be sent */
    bool has_had_turn;    /* the handshake has paid for the first one's rate and use */
    bool may_err_apart;   /* the client has sent a message that is no turn, and may get an error */
    uint64_t generation;  /* of the policy that last judged the open turns */

    struct model_reader *reader;
    uint64_t event_length;
};

/* NULL unless this is a model's WebSocket. */
static struct turns **state_of(const struct exchange *exchange)
{
    return stage_state(exchange, STAGE_SEND_TURNS);
}

/* It takes over the actions that the message has shown so far. NULL without memory. */
static struct turn *open_turn(struct turns *self)
{
    struct turn *turn = calloc(1, sizeof *turn);
    if (!turn)
        return NULL;
    struct inspection *inspection = &self->inspection;
    turn->actions = inspection->actions;
    inspection->actions = (struct actions){.budget = turn->actions.budget};
    self->judged = 0;
    turn->call = inspection->call;
    turn->log = (struct turn_log){.time_ms = clock_wall_ms(),
                                  .started_ms = clock_steady_ms(),
                                  .actions = &turn->actions,
                                  .bytes_up = self->message_length};
    audit_new_id(turn->log.id);
    TAILQ_INSERT_TAIL(&self->open, turn, link);
    self->open_count++;
    return turn;
}

static void close_turn(struct turns *self, struct turn *turn, const struct refusal *refusal)
{
    access_log_end_turn(self->exchange, &turn->log, refusal, &turn->call, &turn->outcome);
    charge_settle(self->exchange, &turn->charge, turn->log.begun,
                  call_cost(&turn->call, &turn->outcome));
    TAILQ_REMOVE(&self->open, turn, link);
    self->open_count--;
    model_answer_release(&turn->outcome.answer);
    actions_release(&turn->actions);
    free(turn);
}

static enum step judge_message(struct turns *self)
{
    struct exchange *exchange = self->exchange;
    const struct inspection *inspection = &self->inspection;
    const struct action_span fresh = actions_after(&inspection->actions, self->judged);
    self->judged += fresh.count;
    if (inspection->actions.failed)
        return stop_without_memory(exchange);
    bool is_uncountable =
        inspection->call.is_uncountable || exchange->upload.inspection.call.is_uncountable;
    return actions_judge(exchange, fresh, is_uncountable, NULL);
}

/* What a message does that is no turn goes into the record of the WebSocket. */
static enum step end_message(struct turns *self)
{
    const struct actions *found = &self->inspection.actions;
    struct actions *all = &self->exchange->upload.inspection.actions;
    for (size_t i = 0; i < found->count; i++)
        all->failed |= !actions_add_text(all, slice_of(found->items[i].text));
    self->exchange->request.question.actions.items = all->items;
    self->may_err_apart |= !self->has_called;
    self->in_message = false;
    inspection_release(&self->inspection);
    return all->failed ? stop_without_memory(self->exchange) : STEP_NEXT;
}

static void start_message(struct turns *self)
{
    struct inspected message = actions_describe(self->exchange);
    message.form = INSPECTED_MESSAGE;
    message.has_body = true;
    inspection_start(&self->inspection, &message);
    self->in_message = true;
    self->has_called = false;
    self->judged = 0;
    self->message_length = 0;
}

static enum message_verdict read_message(void *context, struct slice bytes, bool is_last)
{
    struct turns *self = context;
    struct exchange *exchange = self->exchange;
    if (!self->in_message)
        start_message(self);
    self->message_length += bytes.length;
    inspection_feed(&self->inspection, bytes);
    if (is_last)
        inspection_finish(&self->inspection);

    enum step step = judge_message(self);
    if (step == STEP_FAILED || (self->inspection.call.is_call && !self->has_called)) {
        self->has_called = true;
        self->waiting = open_turn(self);
        if (step == STEP_NEXT && !self->waiting)
            step = stop_without_memory(exchange);
        else if (step == STEP_NEXT && self->open_count > TURNS_OPEN_MAX)
            step = stop_because(exchange, REASON_OVERLOADED,
                                "More than %d turns are open on this WebSocket", TURNS_OPEN_MAX);
    }
    if (step == STEP_FAILED || (is_last && end_message(self) == STEP_FAILED))
        return MESSAGE_REFUSED;
    exchange->upload.relay.is_paused = self->waiting != NULL;
    return self->waiting ? MESSAGE_WAITS : MESSAGE_PASSES;
}

/* An event names no turn, but those of one stream are answered in order. */
static struct turn *find_turn(const struct turns *self, uint32_t stream_hash)
{
    struct turn *turn = TAILQ_FIRST(&self->open);
    while (turn && (!turn->log.begun || turn->call.stream_hash != stream_hash))
        turn = TAILQ_NEXT(turn, link);
    if (turn)
        return turn;
    turn = TAILQ_FIRST(&self->open);
    return turn && turn->log.begun ? turn : NULL;
}

static enum message_verdict read_event(void *context, struct slice bytes, bool is_last)
{
    struct turns *self = context;
    model_reader_feed(self->reader, bytes);
    self->event_length += bytes.length;
    if (!is_last)
        return MESSAGE_PASSES;
    struct model_event event = model_reader_end_message(self->reader);
    struct turn *turn = find_turn(self, event.stream_hash);
    uint64_t length = self->event_length;
    self->event_length = 0;
    if (!turn)
        return MESSAGE_PASSES;
    turn->log.bytes_down += length;
    self->exchange->log.turn_bytes_down += length;
    model_reader_apply(self->reader, &turn->outcome.answer);
    turn->has_started |= event.kind == MODEL_EVENT_STARTED;
    /* An agent can provoke an error at will, and must not end a costly turn with it for nothing. */
    bool is_rejected = event.kind == MODEL_EVENT_ERROR && !turn->has_started &&
                       self->open_count == 1 && !self->may_err_apart;
    if (is_rejected)
        turn->log.status = event.status;
    if (is_rejected || event.kind == MODEL_EVENT_ENDED) {
        turn->outcome.end = is_rejected ? CALL_REJECTED : CALL_ANSWERED;
        close_turn(self, turn, NULL);
    }
    return MESSAGE_PASSES;
}

bool turns_open(struct exchange *exchange, struct message_reader *up, struct message_reader *down)
{
    if (!exchange->upload.inspection.call.has_turns)
        return true;
    struct turns *self = *state_of(exchange) = calloc(1, sizeof *self);
    if (!self)
        return false;
    self->exchange = exchange;
    TAILQ_INIT(&self->open);
    self->reader = model_reader_new_for_messages(exchange_records_steps(exchange),
                                                 account_memory(exchange->client->account));
    *up = (struct message_reader){read_message, self};
    *down = (struct message_reader){read_event, self};
    return self->reader != NULL;
}

static enum step let_turn_go(struct turns *self)
{
    struct exchange *exchange = self->exchange;
    struct turn *turn = self->waiting;
    struct charge_order order = call_order(&turn->call);
    order.counts_request = self->has_had_turn;
    enum step step = charge_take(exchange, &turn->charge, &order);
    if (step == STEP_NEXT)
        step = access_log_begin_turn(exchange, &turn->log);
    if (step != STEP_NEXT)
        return step;
    turn->outcome.end = CALL_CUT;
    exchange->log.turn_bytes_up += turn->log.bytes_up;
    self->has_had_turn = true;
    self->waiting = NULL;
    exchange->upload.relay.is_paused = false;
    return STEP_NEXT;
}

/* It leaves to STAGE_SEND_BODY only the end. */
static enum step send_turns(struct exchange *exchange)
{
    struct turns *self = *state_of(exchange);
    struct relay *relay = &exchange->upload.relay;
    while (self && !channel_is_gone(exchange->origin_channel)) {
        enum step step = self->waiting ? let_turn_go(self) : STEP_NEXT;
        if (step != STEP_NEXT)
            return step;
        step = stop_if_relay_failed(exchange, relay, relay_pump(relay, exchange->origin_channel));
        if (step != STEP_WAIT || !self->waiting)
            return step;
    }
    return STEP_NEXT;
}

static enum step review(struct exchange *exchange)
{
    struct turns *self = *state_of(exchange);
    uint64_t generation = snapshot_generation(exchange_policy(exchange));
    if (!self || self->generation == generation)
        return STEP_NEXT;
    self->generation = generation;
    enum step step = actions_judge(exchange, actions_view(&self->inspection.actions), false, NULL);
    for (const struct turn *turn = TAILQ_FIRST(&self->open); turn && step == STEP_NEXT;
         turn = TAILQ_NEXT(turn, link))
        step = actions_judge(exchange, actions_view(&turn->actions), false, NULL);
    return step;
}

static void release(struct exchange *exchange)
{
    static const struct refusal unanswered = {REASON_CLIENT_GONE,
                                              .message = "The WebSocket ended before the answer"};
    struct turns *self = *state_of(exchange);
    if (!self)
        return;
    const struct refusal *refusal = &exchange->decision.refusal;
    for (struct turn *turn = TAILQ_FIRST(&self->open), *next; turn; turn = next) {
        next = TAILQ_NEXT(turn, link);
        /* Those that went before a refused turn are only cut short. */
        bool is_refused = refusal->reason && (!self->waiting || turn == self->waiting);
        close_turn(self, turn, is_refused ? refusal : &unanswered);
    }
    inspection_release(&self->inspection);
    model_reader_free(&self->reader);
    free(self);
}

const struct stage send_turns_stage = {send_turns, .state_size = sizeof(struct turns *),
                                       .review = review, .release = release};

/* The driver: it runs each exchange through the table in stages.h, reviews it, and ends it. */
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/base/clock.h"
#include "proxy/exchange/internal.h"

enum {
    /* A revocation or an expiry ends a stream within a second. */
    REVIEW_INTERVAL_MS = 400,
    /* An origin ends its stream right after the last event, but may do so in another packet. */
    END_TIMEOUT_MS = 2000,
};

#define STAGE_ROW(id, name) [id] = &(name),
const struct stage *const exchange_stages[STAGES_END] = {REQUEST_STAGES(STAGE_ROW)
                                                             RESPONSE_STAGES(STAGE_ROW)};

/* Runs stages from one of the two cursors. STEP_NEXT if it reaches `end`. */
static enum step advance(struct exchange *exchange, enum stage_id *cursor, enum stage_id end)
{
    while (*cursor < end) {
        const struct stage *stage = exchange_stages[*cursor];
        enum step step = stage->run(exchange);
        switch (step) {
        case STEP_NEXT:
            ++*cursor;
            break;
        case STEP_REWIND:
            exchange->request_at = stage->rewinds_to;
            exchange->response_at = STAGES_MIDDLE;
            if (cursor == &exchange->request_at)
                break;
            task_wake(&exchange->task);
            return STEP_WAIT;
        case STEP_UPGRADED:
            exchange->request_at = STAGE_SEND_TURNS;
            exchange->response_at = STAGE_MASK_BODY;
            task_wake(&exchange->task);
            break;
        case STEP_REPLIED:
            exchange->response_at = STAGES_END;
            *cursor = end;
            break;
        case STEP_WAIT:
        case STEP_FAILED:
            return step;
        }
    }
    return STEP_NEXT;
}

static bool request_is_over(const struct exchange *exchange)
{
    return exchange->request_at == STAGES_MIDDLE;
}

/*
 * A client that leaves has failed only if it leaves without all of its answer. What shows that an
 * answer is complete is the protocol's own framing, never a vendor's choice of a last event. This
 * decides the record alone: the origin is sent no end that the client did not make.
 */

static enum step stop_for_departure(struct exchange *exchange)
{
    return stop_because(exchange, REASON_CLIENT_GONE, "The client left before the end");
}

/* In these, a client knows by the content that it has its answer, and need not await the end. */
static bool may_end_unread(const struct exchange *exchange)
{
    enum request_kind kind = exchange->request.question.kind;
    if (kind != REQUEST_HTTP)
        return kind == REQUEST_TUNNEL;
    struct slice type = http_value(exchange->download.head, SLICE("Content-Type"));
    return slice_equal_nocase(slice_trim(slice_cut(&type, ';')), SLICE("text/event-stream"));
}

/* Whether the client has left, and only the origin's next move can tell if it had its answer. */
static bool departure_is_undecided(const struct exchange *exchange)
{
    return exchange->departure_deadline_ms ||
           (request_is_over(exchange) && exchange->response_at == STAGE_MASK_BODY &&
            channel_left_with_all(exchange->client_channel) && may_end_unread(exchange));
}

/* A WebSocket has no half-close, so a client that ends its side without a Close frame has left. */
static bool has_dropped_websocket(const struct exchange *exchange)
{
    return exchange->origin_channel && exchange->log.status == 101 && request_is_over(exchange) &&
           !exchange->upload.relay.framer->has_closed &&
           channel_is_flushed(exchange->origin_channel);
}

static enum step wait_while_client_stays(struct exchange *exchange)
{
    if (!channel_is_gone(exchange->client_channel) && !has_dropped_websocket(exchange))
        return STEP_WAIT;
    if (!departure_is_undecided(exchange))
        return stop_for_departure(exchange);
    exchange->departure_deadline_ms = clock_steady_ms() + END_TIMEOUT_MS;
    return STEP_WAIT;
}

/* The first byte of further data ends the wait, so a model that is still writing is cancelled. */
static enum step await_end_without_client(struct exchange *exchange)
{
    struct relay *relay = &exchange->download.relay;
    enum relay_status status = relay_hold(relay, 0);
    if (buffer_length(&relay->cleared))
        return stop_for_departure(exchange);
    if (status == RELAY_DONE)
        return advance(exchange, &exchange->response_at, STAGES_END);
    bool has_time = clock_steady_ms() < exchange->departure_deadline_ms;
    return status == RELAY_WAITING && has_time ? STEP_WAIT : stop_for_departure(exchange);
}

/* An origin does not end a WebSocket after an answer, so its last message stands for that end. */
static bool websocket_is_complete(const struct exchange *exchange)
{
    struct framer *up = exchange->upload.relay.framer;
    struct framer *down = exchange->download.relay.framer;
    if (up->has_closed)
        return true;
    return channel_left_with_all(exchange->client_channel) &&
           framer_websocket_is_between_messages(up) && framer_websocket_is_between_messages(down) &&
           (!exchange->is_unanswered || down->has_closed);
}

/* Of an exchange that has stopped: whether that was only its client leaving with its answer. */
static bool departure_is_complete(const struct exchange *exchange)
{
    enum reason reason = exchange->decision.refusal.reason;
    /* A client that has all of its answer owes us no more of its request. */
    if (exchange->response_at == STAGES_END)
        return reason == REASON_CLIENT_GONE;
    /* `run` stops the proxy as soon as its command ends, perhaps before the origin's Close. */
    return (reason == REASON_CLIENT_GONE || reason == REASON_SHUTDOWN) &&
           exchange->log.status == 101 && websocket_is_complete(exchange);
}

/* Anything but STEP_WAIT ends the exchange. */
static enum step advance_both(struct exchange *exchange)
{
    if (exchange->departure_deadline_ms)
        return await_end_without_client(exchange);
    write_back_save(exchange);
    if (advance(exchange, &exchange->request_at, STAGES_MIDDLE) == STEP_FAILED)
        return STEP_FAILED;
    if (!exchange->origin_channel)
        return exchange->response_at == STAGES_END ? STEP_NEXT : wait_while_client_stays(exchange);

    enum step step = advance(exchange, &exchange->response_at, STAGES_END);
    /* An origin that has accepted a request early may still be reading it. */
    if (step == STEP_NEXT && exchange->log.status < 300)
        return channel_is_flushed(exchange->origin_channel) && request_is_over(exchange)
                   ? STEP_NEXT
                   : STEP_WAIT;
    return step == STEP_WAIT ? wait_while_client_stays(exchange) : step;
}

static void finish(struct exchange *exchange)
{
    if (departure_is_complete(exchange))
        exchange->decision.refusal.reason = REASON_NONE;
    actions_conclude(exchange);
    refusal_deliver(exchange);
    answer_conclude(exchange);
    access_log_end(exchange);

    for (enum stage_id id = STAGES_END; id--;) {
        if (exchange_stages[id]->release)
            exchange_stages[id]->release(exchange);
    }
    relay_release(&exchange->upload.relay);
    relay_release(&exchange->download.relay);
    model_answer_release(&exchange->download.call.answer);
    matcher_free(&exchange->download.own_values);
    buffer_release(&exchange->download.whole);
    if (exchange->download.whole_charged)
        budget_return(account_memory(exchange->client->account), exchange->download.whole_charged);
    findings_release(&exchange->log.findings);
    watch_release(&exchange->watch);
    channel_close(&exchange->origin_channel);
    channel_close(&exchange->client_channel);
    exchange_release_grant(exchange);
    task_cancel(&exchange->task);
    LIST_REMOVE(exchange, link);
    free(exchange);
}

static void run(struct task *task)
{
    struct exchange *exchange = CONTAINER_OF(task, struct exchange, task);
    exchange->active_ms = clock_steady_ms();
    if (advance_both(exchange) != STEP_WAIT)
        finish(exchange);
}

static enum step stop_for_silence(struct exchange *exchange)
{
    bool is_sending = exchange->request_at > STAGE_SEND_HEAD && !request_is_over(exchange);
    bool owes_body =
        exchange->request_at < STAGE_APPROVE ||
        (is_sending && (!exchange->origin_channel || channel_has_credit(exchange->origin_channel)));
    if (owes_body || !channel_has_credit(exchange->client_channel))
        return stop_because(exchange, REASON_CLIENT_TIMEOUT, "The client was silent for too long");
    return stop_because(exchange, REASON_ORIGIN_TIMEOUT, "%s was silent for too long",
                        exchange->request.destination.host.name);
}

static enum step review(struct exchange *exchange, int64_t steady_ms)
{
    /* It has no decision to review, and needs only to look at its own deadline. */
    if (exchange->request_at == STAGE_ENROL) {
        task_wake(&exchange->task);
        return STEP_NEXT;
    }
    for (enum stage_id id = 0; id < STAGES_END; id++) {
        if (exchange_stages[id]->review && exchange_stages[id]->review(exchange) == STEP_FAILED)
            return STEP_FAILED;
    }
    if (steady_ms - exchange->active_ms >= exchange->services->silence_ms)
        return stop_for_silence(exchange);
    if (exchange->departure_deadline_ms)
        task_wake(&exchange->task);
    return STEP_NEXT;
}

void exchange_list_review(struct exchange_list *list)
{
    list->short_matcher = snapshot_short_matcher(list->policy->snapshot);
    pool_review(list->pool);
    int64_t steady_ms = clock_steady_ms();
    for (struct exchange *exchange = LIST_FIRST(&list->exchanges), *next; exchange;
         exchange = next) {
        next = LIST_NEXT(exchange, link);
        if (review(exchange, steady_ms) == STEP_FAILED)
            finish(exchange);
    }
    if (!LIST_EMPTY(&list->exchanges))
        task_wake_after(&list->review, REVIEW_INTERVAL_MS);
}

static void review_on_time(struct task *task)
{
    exchange_list_review(CONTAINER_OF(task, struct exchange_list, review));
}

bool exchange_list_is_renewing(const struct exchange_list *list)
{
    return renewals_are_busy(&list->renewals);
}

bool exchange_list_is_idle(const struct exchange_list *list)
{
    return LIST_EMPTY(&list->exchanges);
}

bool exchange_list_is_undecided(const struct exchange_list *list)
{
    const struct exchange *exchange = LIST_FIRST(&list->exchanges);
    while (exchange && !departure_is_undecided(exchange))
        exchange = LIST_NEXT(exchange, link);
    return exchange != NULL;
}

struct exchange_list *exchange_list_new(struct loop *loop, const struct services *services,
                                        const struct policy_view *policy)
{
    struct exchange_list *list = malloc(sizeof *list);
    if (!list)
        return NULL;
    *list = (struct exchange_list){
        .services = services,
        .policy = policy,
        .short_matcher = snapshot_short_matcher(policy->snapshot),
        .pool = pool_new(loop, &services->dialler, &policy->snapshot, services->idle_max),
        .exchange_size = sizeof(struct exchange)};
    list->renewals = (struct renewals){loop, list->pool, services->audit, .ipc = services->ipc};
    task_init(&list->review, loop, review_on_time);
    /* The stages' states follow the exchange, in its one allocation. */
    for (enum stage_id id = 0; id < STAGES_END; id++) {
        list->exchange_size += -list->exchange_size % alignof(max_align_t);
        list->state_offsets[id] = list->exchange_size;
        list->exchange_size += exchange_stages[id]->state_size;
    }
    if (!list->pool)
        exchange_list_free(&list);
    return list;
}

void exchange_list_free(struct exchange_list **list)
{
    struct exchange_list *self = *list;
    if (!self)
        return;
    for (struct exchange *exchange = LIST_FIRST(&self->exchanges), *next; exchange;
         exchange = next) {
        next = LIST_NEXT(exchange, link);
        stop_because(exchange, REASON_SHUTDOWN, "The proxy stopped");
        finish(exchange);
    }
    task_cancel(&self->review);
    renewals_release(&self->renewals);
    pool_free(&self->pool);
    free(self);
    *list = NULL;
}

static struct exchange *exchange_new(struct exchange_list *list, struct client *client)
{
    struct exchange *exchange = malloc(list->exchange_size);
    if (!exchange)
        return NULL;
    /* All starts as zeros, but for the room for a refusal's texts, which few requests need. */
    decision_clear(&exchange->decision);
    memset((char *)exchange + sizeof exchange->decision, 0,
           list->exchange_size - sizeof exchange->decision);
    exchange->list = list;
    exchange->services = list->services;
    exchange->client = client;
    exchange->response_at = STAGES_MIDDLE;
    exchange->watch.shared = &list->policy->matcher;
    task_init(&exchange->task, list->review.loop, run);
    audit_new_id(exchange->log.id);
    exchange->log.time_ms = clock_wall_ms();
    exchange->log.started_ms = exchange->active_ms = clock_steady_ms();
    LIST_INSERT_HEAD(&list->exchanges, exchange, link);
    return exchange;
}

bool exchange_list_serve(struct exchange_list *list, struct client *client, struct channel *channel)
{
    struct exchange *exchange = exchange_new(list, client);
    if (!exchange)
        return false;
    exchange->client_channel = channel;
    channel_set_owner(channel, &exchange->task);
    /* It runs at once, so an exchange that is ever reviewed has a decision: see stages.h. */
    if (advance_both(exchange) != STEP_WAIT)
        finish(exchange);
    else if (!task_is_delayed(&list->review))
        task_wake_after(&list->review, REVIEW_INTERVAL_MS);
    return true;
}

void exchange_list_recognise(struct exchange_list *list, struct client *client)
{
    const struct agent *agent =
        client_identify(client, list->policy->snapshot, SLICE(""), clock_wall_ms()).agent;
    if (agent)
        client->account =
            account_open(list->services->accounts, agent_record_of(agent)->record.uid);
}

void exchange_list_note_handshake(struct exchange_list *list, struct client *client,
                                  const char *problem)
{
    struct exchange *exchange = exchange_new(list, client);
    if (!exchange)
        return;
    const struct identity identity =
        client_identify(client, list->policy->snapshot, SLICE(""), exchange->log.time_ms);
    exchange->request.agent_name = identity.name;
    exchange->request.subject = identity.subject;
    stop_because(exchange, REASON_CLIENT_TLS,
                 "The client's TLS handshake failed (%s); most likely it does not trust the CA",
                 problem);
    finish(exchange);
}

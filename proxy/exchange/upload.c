/* The request's way to the origin: hold what must be judged whole, record, connect, swap, send. */
#include "proxy/base/clock.h"
#include "proxy/exchange/internal.h"
#include "proxy/policy/eval/override.h"
#include "proxy/policy/kind/signing.h"

enum {
    RETRIES_MAX = 3
};

/* Loki's clients send protocol buffers in Snappy, and need not say so. */
static enum guard_labels labels_of(const struct http_head *head)
{
    bool may_be_snappy = http_lists(head, SLICE("Content-Type"), SLICE("application/x-protobuf")) ||
                         http_lists(head, SLICE("Content-Type"), SLICE("application/x-snappy"));
    return may_be_snappy && head->body == HTTP_BODY_SIZED ? GUARD_LABELS_OR_SNAPPY
                                                          : GUARD_LABELS_OF_REQUEST;
}

struct guard_options upload_guard_options(struct exchange *exchange)
{
    exchange->upload.finder.place = PLACE_REQUEST_BODY;
    return (struct guard_options){
        .rules = screen_rules(exchange, &exchange->upload.finder),
        .mode = exchange->decision.mask_leaks ? GUARD_MASK_OUTBOUND : GUARD_REFUSE_OUTBOUND,
        .labels = labels_of(exchange->request.head),
        .budget = account_memory(exchange->client->account),
    };
}

static enum stage stop_for_unsignable_length(struct exchange *exchange)
{
    return stop_because(exchange, REASON_BODY_TOO_LARGE,
                        "The body is longer than %d MiB, the most that is held",
                        SIGNING_BODY_MAX / (1024 * 1024));
}

enum stage upload_decide(struct exchange *exchange)
{
    const struct http_head *head = exchange->request.head;
    bool oversize = head->body == HTTP_BODY_SIZED && head->length > DECIDE_BODY_MAX;
    enum body_state body = oversize                 ? BODY_OVERSIZE
                           : http_has_content(head) ? BODY_UNREAD
                                                    : BODY_ABSENT;
    if (admit_decide(exchange, body, SLICE("")) != STAGE_DONE)
        return STAGE_STOPPED;
    if (exchange->decision.signs_body && oversize && head->length > SIGNING_BODY_MAX)
        return stop_for_unsignable_length(exchange);
    return STAGE_DONE;
}

enum stage upload_start(struct exchange *exchange)
{
    struct upload *upload = &exchange->upload;
    const struct http_head *head = exchange->request.head;
    if (upload_decide(exchange) != STAGE_DONE)
        return STAGE_STOPPED;
    const struct guard_options options = upload_guard_options(exchange);
    if (!relay_start(&upload->relay, exchange->client_channel, head, options, &exchange->task))
        return stop_without_memory(exchange);
    return STAGE_DONE;
}

/* The origin cannot ask for a body that we want to see before we tell it anything. */
static void ask_for_body(struct exchange *exchange)
{
    if (exchange->upload.continued ||
        !http_lists(exchange->request.head, SLICE("Expect"), SLICE("100-continue")))
        return;
    exchange->upload.continued = true;
    channel_send_head(exchange->client_channel,
                      &(struct http_head){.status = 100, .phrase = SLICE("Continue")});
}

/* A server may merge trailers into the head, where these would undo what was decided. */
static enum stage admit_trailers(struct exchange *exchange, struct http_head *trailers)
{
    for (size_t i = 0; trailers && i < trailers->field_count;) {
        if (override_is_header(trailers->fields[i].name))
            http_remove(trailers, trailers->fields[i].name);
        else
            i++;
    }
    return screen_request_trailers(exchange, trailers);
}

static enum stage follow_holding(struct exchange *exchange, enum relay_status status)
{
    struct relay *relay = &exchange->upload.relay;
    enum stage stage = stop_if_relay_failed(exchange, relay, status);
    if (stage == STAGE_WAITING)
        ask_for_body(exchange);
    if (stage == STAGE_DONE && relay->ended)
        stage = admit_trailers(exchange, relay->trailers);
    return stage;
}

enum stage upload_hold_body(struct exchange *exchange, size_t limit)
{
    return follow_holding(exchange, relay_hold(&exchange->upload.relay, limit));
}

/* A pass must last until the request goes, however slowly its body came. */
static bool needs_person(const struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    return exchange->decision.ask.state != ASK_NONE && !exchange->upload.is_approved &&
           decide_asks(exchange->snapshot, request->agent, &request->question, clock_wall_ms());
}

/* A request that goes under a timed approval is recorded with the person who gave that. */
static void note_pass(struct exchange *exchange)
{
    const char *person = exchange->decision.ask.person;
    if (!exchange->trail.decided_by && person && person[0])
        exchange->trail.decided_by = person;
}

static enum stage hold_for_decision(struct exchange *exchange)
{
    struct relay *relay = &exchange->upload.relay;
    bool for_slot = exchange->decision.needs_body;
    bool whole = for_slot || exchange->decision.signs_body;
    size_t limit = for_slot ? DECIDE_BODY_MAX : SIGNING_BODY_MAX;
    enum stage stage =
        follow_holding(exchange, whole ? relay_hold(relay, limit) : relay_prepare(relay));
    if (stage != STAGE_DONE || !whole)
        return stage;

    struct slice body = buffer_view(&relay->cleared);
    bool fits = relay->ended && body.length <= limit;
    if (!fits && !for_slot)
        return stop_for_unsignable_length(exchange);
    stage = fits ? admit_decide(exchange, BODY_WHOLE, body)
                 : admit_decide(exchange, BODY_OVERSIZE, SLICE(""));
    if (stage == STAGE_DONE && !fits)
        stage = write_back_check_start(exchange, body);
    /* The client chose when to finish, and no review could know which secrets its body names. */
    return stage == STAGE_DONE ? admit_again(exchange, clock_wall_ms()) : stage;
}

/* The start of a long body is held, so that the origin mostly gets nothing of one that is refused.
 */
static enum stage watch_slots(struct exchange *exchange)
{
    struct relay *relay = &exchange->upload.relay;
    slot_watch_free(&relay->slots);
    if (!exchange->decision.watched_slots.count)
        return STAGE_DONE;
    enum stage stage = buffer_length(&relay->cleared) > GUARD_WHOLE_MAX || relay->ended
                           ? STAGE_DONE
                           : upload_hold_body(exchange, GUARD_WHOLE_MAX);
    if (stage != STAGE_DONE)
        return stage;
    relay->slots = slot_watch_new(&exchange->decision.watched_slots);
    if (!relay->slots)
        return stop_without_memory(exchange);
    return slot_watch_feed(relay->slots, buffer_view(&relay->cleared))
               ? STAGE_DONE
               : stop_if_relay_failed(exchange, relay, RELAY_USES_SLOT);
}

/* A method that the body names may bring in a rule that wants all of the body. */
static enum stage hold(struct exchange *exchange)
{
    enum stage stage = STAGE_DONE;
    for (bool is_due = true; stage == STAGE_DONE && is_due;) {
        stage = overrides_hold(exchange);
        if (stage == STAGE_DONE)
            stage = hold_for_decision(exchange);
        /* A body that proved too long for its slots may yet be wanted whole, for a signature. */
        if (stage == STAGE_DONE && exchange->request.question.body == BODY_OVERSIZE)
            stage = hold_for_decision(exchange);
        if (stage == STAGE_DONE)
            stage = overrides_judge(exchange, &is_due);
    }
    return stage == STAGE_DONE ? watch_slots(exchange) : stage;
}

static enum stage record(struct exchange *exchange)
{
    if (trail_begin(exchange))
        return STAGE_DONE;
    return stop_because(exchange, REASON_AUDIT_UNAVAILABLE,
                        "The audit log cannot be written, and nothing is sent without a record");
}

static enum dial_protocol choose_protocol(const struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    if (request->question.kind != REQUEST_HTTP)
        return request->question.kind == REQUEST_TUNNEL ? DIAL_RAW : DIAL_HTTP1;
    if (exchange->upload.needs_http1)
        return DIAL_HTTP1;
    if (request->destination.scheme == SCHEME_HTTP)
        return request->head->version == HTTP_2 ? DIAL_HTTP2 : DIAL_HTTP1;
    return DIAL_ANY_HTTP;
}

static void stake_claim(struct exchange *exchange, bool wants_new)
{
    const struct request *request = &exchange->request;
    exchange->upload.phase = UPLOAD_CONNECTING;
    exchange->upload.claim = (struct claim){
        .order =
            {
                .protocol = choose_protocol(exchange),
                .destination = request->destination,
                .permit = exchange->decision.permit,
                .asker = exchange->client->account,
                .sockets = account_sockets(exchange->client->account),
                .policy = exchange->snapshot,
            },
        .agent_uid = agent_record_of(request->agent)->record.uid,
        .budget = account_memory(exchange->client->account),
        .owner = &exchange->task,
        .wants_new = wants_new,
    };
    /* A parent would drop an upgrade, and may answer TRACE with our credentials. */
    struct dial_order *order = &exchange->upload.claim.order;
    order->forwarded = request->question.kind == REQUEST_HTTP && order->protocol == DIAL_HTTP1 &&
                       !methods_echo((struct request_methods){.own = request->head->method}) &&
                       dialler_can_forward(&exchange->services->dialler, order);
}

/* A pooled connection may be closing as we write, and we cannot know what was acted on. */
static bool may_repeat_unanswered(const struct exchange *exchange)
{
    return exchange->upload.may_be_stale && !metering_took_use(exchange) &&
           http_method_is_idempotent(exchange->request.head->method);
}

/* Settles, on the first try, how the body is sent and what is kept of it for another. */
static void plan_body(struct exchange *exchange, bool is_http2)
{
    struct upload *upload = &exchange->upload;
    struct relay *relay = &upload->relay;
    upload->goes_with_head = relay->ended && buffer_length(&relay->cleared) <= RELAY_PIECE_MAX;
    /* Only HTTP/2 has a way to say that a request was not processed. */
    if (upload->goes_with_head || (!is_http2 && !may_repeat_unanswered(exchange)))
        return;
    struct budget *budget = account_memory(exchange->client->account);
    /* A signature is made anew for each try, from the body where the decision saw it. */
    if (relay->ended)
        body_copy_start_whole(&upload->copy, &relay->cleared, &relay->charged, budget);
    else
        body_copy_start(&upload->copy, exchange->request.head, budget);
    relay->copy = &upload->copy;
}

static enum stage connect_origin(struct exchange *exchange)
{
    struct upload *upload = &exchange->upload;
    struct loan loan;
    enum io state = pool_claim(exchange->pool, &upload->claim, &loan);
    if (state == IO_WAIT)
        return STAGE_WAITING;
    if (state != IO_OK) {
        const struct destination *destination = &exchange->request.destination;
        char authority[AUTHORITY_TEXT_SIZE];
        authority_format(&destination->host, destination->port, authority);
        return stop_because(exchange, loan.reason, "No %sconnection to %s: %s",
                            loan.reason == REASON_ORIGIN_TLS ? "verified TLS " : "", authority,
                            loan.problem);
    }
    exchange->origin_channel = loan.channel;
    upload->may_be_stale = loan.reused;
    if (!upload->retries)
        plan_body(exchange, loan.is_http2);
    return STAGE_DONE;
}

static enum stage send_rest(struct exchange *exchange)
{
    struct relay *relay = &exchange->upload.relay;
    /* An origin that has stopped reading may have said why; the download will find out. */
    if (channel_is_gone(exchange->origin_channel))
        return STAGE_DONE;
    if (!body_copy_send(&exchange->upload.copy, exchange->origin_channel))
        return STAGE_WAITING;
    enum stage stage = overrides_pump(exchange);
    if (stage == STAGE_DONE)
        stage = stop_if_relay_failed(exchange, relay, relay_pump(relay, exchange->origin_channel));
    if (stage == STAGE_DONE)
        stage = admit_trailers(exchange, relay->trailers);
    range_prepare_trailers(exchange, relay->trailers);
    if (stage == STAGE_DONE)
        channel_send_end(exchange->origin_channel, relay->trailers);
    return stage;
}

static enum stage advance_phase(struct exchange *exchange)
{
    struct upload *upload = &exchange->upload;
    enum stage stage = STAGE_DONE;
    switch (upload->phase) {
    case UPLOAD_HOLDING:
        stage = hold(exchange);
        if (stage == STAGE_DONE)
            stage = capture_admit(exchange);
        if (stage != STAGE_DONE)
            return stage;
        if (exchange->decision.stands_in_for)
            return minting_stand_in(exchange);
        upload->phase = needs_person(exchange) ? UPLOAD_ASKING : UPLOAD_METERING;
        return STAGE_DONE;
    case UPLOAD_METERING:
        note_pass(exchange);
        stage = metering_charge(exchange);
        if (stage != STAGE_DONE)
            return stage;
        stake_claim(exchange, false);
        return record(exchange);
    case UPLOAD_ASKING:
        stage = asking_await(exchange);
        if (stage == STAGE_DONE)
            upload->phase = UPLOAD_HOLDING;
        return stage;
    case UPLOAD_CONNECTING:
        stage = minting_await(exchange);
        if (stage == STAGE_DONE)
            stage = connect_origin(exchange);
        if (stage != STAGE_DONE)
            return stage;
        if (exchange->request.question.kind == REQUEST_TUNNEL)
            return duplex_open_tunnel(exchange);
        upload->phase = upload->goes_with_head ? UPLOAD_OVER : UPLOAD_SENDING;
        return dispatch_request(exchange);
    case UPLOAD_SENDING:
        stage = send_rest(exchange);
        if (stage == STAGE_DONE)
            upload->phase = UPLOAD_OVER;
        return stage;
    case UPLOAD_OVER:
        break;
    }
    return stage;
}

enum stage upload_advance(struct exchange *exchange)
{
    enum stage stage = STAGE_DONE;
    while (stage == STAGE_DONE && exchange->upload.phase != UPLOAD_OVER)
        stage = advance_phase(exchange);
    return stage;
}

bool upload_retry(struct exchange *exchange, enum channel_fault fault)
{
    struct upload *upload = &exchange->upload;
    bool stale = fault == FAULT_UNANSWERED && may_repeat_unanswered(exchange);
    bool refused = fault == FAULT_REFUSED || fault == FAULT_WANTS_HTTP1;
    if ((!stale && !refused) || upload->retries == RETRIES_MAX ||
        (!upload->goes_with_head && !body_copy_rewind(&upload->copy)))
        return false;
    channel_close(&exchange->origin_channel);
    upload->retries++;
    upload->needs_http1 |= fault == FAULT_WANTS_HTTP1;
    /* As the first stream of a connection of its own, it cannot be one too many again. */
    stake_claim(exchange, stale || upload->retries > 1);
    task_wake(&exchange->task);
    return true;
}

void upload_settle(struct exchange *exchange, const struct http_head *head)
{
    struct upload *upload = &exchange->upload;
    upload->may_be_stale = false;
    /* An HTTP/2 origin may ask for the body, and still refuse the stream. */
    if (http_is_interim(head) && head->version == HTTP_2)
        return;
    if (upload->goes_with_head)
        relay_drop_cleared(&upload->relay);
    upload->goes_with_head = false;
    body_copy_give_up(&upload->copy);
}

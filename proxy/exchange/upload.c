/* The request's way to the origin: hold what must be judged whole, record, connect, swap, send. */
#include <string.h>

#include "proxy/base/clock.h"
#include "proxy/exchange/journey.h"

enum stage upload_start(struct exchange *exchange)
{
    struct upload *upload = &exchange->upload;
    const struct http_head *head = exchange->request.head;
    bool oversize = head->body == HTTP_BODY_SIZED && head->length > DECIDE_BODY_MAX;
    enum body_state body = oversize                 ? BODY_OVERSIZE
                           : http_has_content(head) ? BODY_UNREAD
                                                    : BODY_ABSENT;
    if (admit_decide(exchange, body, SLICE("")) != STAGE_DONE)
        return STAGE_STOPPED;

    upload->finder.place = PLACE_REQUEST_BODY;
    const struct guard_options options = {
        .rules = screen_rules(exchange, &upload->finder),
        .mode = exchange->decision.mask_leaks ? GUARD_MASK_OUTBOUND : GUARD_REFUSE_OUTBOUND,
        .budget = account_memory(exchange->client->account),
    };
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

static enum stage hold(struct exchange *exchange)
{
    struct relay *relay = &exchange->upload.relay;
    bool for_slot = exchange->decision.needs_body;
    enum stage stage =
        stop_if_relay_failed(exchange, relay, for_slot ? relay_hold(relay) : relay_prepare(relay));
    if (stage == STAGE_WAITING)
        ask_for_body(exchange);
    if (stage == STAGE_DONE && relay->ended)
        stage = screen_request_trailers(exchange, relay->trailers);
    if (stage != STAGE_DONE || !for_slot)
        return stage;

    struct slice body = buffer_view(&relay->cleared);
    stage = relay->ended && body.length <= DECIDE_BODY_MAX
                ? admit_decide(exchange, BODY_WHOLE, body)
                : admit_decide(exchange, BODY_OVERSIZE, SLICE(""));
    /* The client chose when to finish, and no review could know which secrets its body names. */
    return stage == STAGE_DONE ? admit_again(exchange, clock_wall_ms()) : stage;
}

static enum stage record(struct exchange *exchange)
{
    if (trail_begin(exchange))
        return STAGE_DONE;
    return stop_because(exchange, REASON_AUDIT_UNAVAILABLE,
                        "The audit log cannot be written, and nothing is sent without a record");
}

static enum stage await_dial(struct exchange *exchange)
{
    struct upload *upload = &exchange->upload;
    struct dial_result result;
    enum io state = dial_poll(upload->dial, &result);
    if (state == IO_WAIT)
        return STAGE_WAITING;
    dial_free(&upload->dial);
    if (state != IO_OK) {
        const struct destination *destination = &exchange->request.destination;
        char authority[AUTHORITY_TEXT_SIZE];
        authority_format(&destination->host, destination->port, authority);
        return stop_because(exchange, result.reason, "No %sconnection to %s: %s",
                            result.reason == REASON_ORIGIN_TLS ? "verified TLS " : "", authority,
                            result.problem);
    }
    exchange->origin_channel = pool_adopt(exchange->pool, &result, &exchange->task);
    return exchange->origin_channel ? STAGE_DONE : stop_without_memory(exchange);
}

static enum stage connect_origin(struct exchange *exchange)
{
    struct upload *upload = &exchange->upload;
    if (upload->dial)
        return await_dial(exchange);

    const struct dial_order order = {
        .destination = exchange->request.destination,
        .permit = exchange->decision.permit,
        .asker = exchange->client->account,
    };
    if (!upload->replaying)
        exchange->origin_channel = pool_take(exchange->pool, &order, &exchange->task);
    if (exchange->origin_channel) {
        /* A pooled connection may be closing as we write, and we cannot know what was acted on. */
        upload->replayable =
            upload->relay.ended && http_method_is_idempotent(exchange->request.head->method);
        return STAGE_DONE;
    }
    upload->dial = dial_start(&exchange->services->dialler, &order, &exchange->task);
    return upload->dial ? STAGE_WAITING : stop_without_memory(exchange);
}

/* Leaves only codings that the guard can read, and touches nothing if all are such. */
static bool narrow_codings(struct http_head *head, struct buffer *kept)
{
    SCOPED(buffer_release) struct buffer offered = BUFFER_UP_TO(HTTP_HEAD_MAX);
    http_join(head, SLICE("Accept-Encoding"), &offered);
    bool narrowed = false;
    for (struct slice list = buffer_view(&offered); list.length;) {
        struct slice item = slice_trim(slice_cut(&list, ','));
        if (!guard_reads_coding(http_list_next(&(struct slice){item.data, item.length}))) {
            narrowed = true;
            continue;
        }
        buffer_append_text(kept, buffer_length(kept) ? ", " : "");
        buffer_append(kept, item);
    }
    if (offered.failed || kept->failed || !narrowed)
        return !offered.failed && !kept->failed;
    return http_set(head, SLICE("Accept-Encoding"),
                    buffer_length(kept) ? buffer_view(kept) : SLICE("identity"));
}

/* `authority` is space for a Host field that an HTTP/1.0 client left out. */
static bool complete_fields(const struct request *request, struct http_head *head,
                            char authority[static AUTHORITY_TEXT_SIZE])
{
    const struct destination *destination = &request->destination;
    if (!http_find(head, SLICE("Host"))) {
        bool usual = destination->port == scheme_default_port(destination->scheme);
        authority_format(&destination->host, usual ? 0 : destination->port, authority);
        if (!http_add(head, SLICE("Host"), slice_of(authority)))
            return false;
    }
    return !request->accepts_trailers || http_add(head, SLICE("TE"), SLICE("trailers"));
}

/* The only place where a secret joins a request. The copy that holds it ends with this call. */
static bool send_swapped(struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    struct relay *relay = &exchange->upload.relay;
    SCOPED(swap_release) struct swapped swapped = {0};
    if (!swap_apply(&exchange->decision.plan, &request->question.message, &swapped))
        return false;
    const struct swap_message *message = &swapped.message;

    struct field fields[HTTP_FIELDS_MAX + HTTP_FIELDS_SPARE];
    struct http_head head = *request->head;
    head.target = message->target;
    head.fields = memcpy(fields, message->fields, message->field_count * sizeof *fields);
    head.field_capacity = COUNT_OF(fields);

    SCOPED(buffer_release) struct buffer codings = BUFFER_UP_TO(2 * (size_t)HTTP_HEAD_MAX);
    char authority[AUTHORITY_TEXT_SIZE];
    if (!narrow_codings(&head, &codings) || !complete_fields(request, &head, authority))
        return false;
    relay_describe(relay, &head);

    struct slice body =
        request->question.body == BODY_WHOLE ? message->body : buffer_view(&relay->cleared);
    if (relay->ended)
        head.length = body.length;
    channel_send_head(exchange->origin_channel, &head);
    channel_send_data(exchange->origin_channel, body);
    if (relay->ended)
        channel_send_end(exchange->origin_channel, relay->trailers);
    if (!exchange->upload.replayable)
        relay_drop_cleared(relay);
    return true;
}

static enum stage send_rest(struct exchange *exchange)
{
    struct relay *relay = &exchange->upload.relay;
    /* An origin that has stopped reading may have said why; the download will find out. */
    if (channel_is_gone(exchange->origin_channel))
        return STAGE_DONE;
    enum stage stage =
        stop_if_relay_failed(exchange, relay, relay_pump(relay, exchange->origin_channel));
    if (stage == STAGE_DONE)
        stage = screen_request_trailers(exchange, relay->trailers);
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
        if (stage != STAGE_DONE)
            return stage;
        upload->phase = UPLOAD_CONNECTING;
        return record(exchange);
    case UPLOAD_CONNECTING:
        stage = connect_origin(exchange);
        if (stage != STAGE_DONE)
            return stage;
        upload->phase = upload->relay.ended ? UPLOAD_OVER : UPLOAD_SENDING;
        return send_swapped(exchange) ? STAGE_DONE : stop_without_memory(exchange);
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

bool upload_retry(struct exchange *exchange)
{
    struct upload *upload = &exchange->upload;
    if (!upload->replayable)
        return false;
    channel_close(&exchange->origin_channel);
    upload->replayable = false;
    upload->replaying = true;
    upload->phase = UPLOAD_CONNECTING;
    task_wake(&exchange->task);
    return true;
}

void upload_settle(struct exchange *exchange)
{
    if (exchange->upload.replayable)
        relay_drop_cleared(&exchange->upload.relay);
    exchange->upload.replayable = false;
}

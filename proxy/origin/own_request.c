#include "proxy/origin/own_request.h"

#include "proxy/base/clock.h"

enum {
    ANSWER_MAX = 64 * 1024
};

bool own_request_start(struct own_request *request, struct slice url, struct error *error)
{
    struct dial_order *order = &request->connection.order;
    struct slice target;
    order->protocol = DIAL_HTTP1;
    /* A refresh token could not be sent again if an idle connection proved to be closing. */
    request->connection.wants_new = true;
    request->started_ms = clock_steady_ms();
    request->target = BUFFER_UP_TO(url.length);
    request->answer = BUFFER_UP_TO(ANSWER_MAX);
    if (!url_parse(url, &order->destination, &request->authority, &target))
        return error_set(error, "its URL cannot be read");
    order->permit.has_literal =
        request->may_be_link_local &&
        ip_parse(slice_of(order->destination.host.name), &order->permit.literal);
    buffer_append_text(&request->target, slice_starts_with(target, SLICE("/")) ? "" : "/");
    buffer_append(&request->target, target);
    if (request->target.failed)
        return error_no_memory(error);

    struct audit_request *record = &request->record;
    audit_new_id(request->id);
    record->id = request->id;
    record->time_ms = clock_wall_ms();
    record->method = SLICE("POST");
    record->destination = &order->destination;
    record->path = request->logs_path ? buffer_view(&request->target) : (struct slice){0};
    record->protocol = http_version_name(HTTP_1_1);
    request->is_recorded = audit_begin(request->audit, record);
    return request->is_recorded || error_set(error, "the audit log could not be written");
}

static enum io fail(struct own_request *request, enum reason reason, const char *problem)
{
    request->record.reason = reason;
    request->problem = problem;
    return IO_FAILED;
}

static void send_request(struct own_request *request)
{
    struct field fields[] = {
        {SLICE("Host"), request->authority},
        {SLICE("User-Agent"), SLICE("coatcheck")},
        {SLICE("Accept"), request->wants_answer ? SLICE("application/json") : SLICE("*/*")},
        {SLICE("Accept-Encoding"), SLICE("identity")},
        {SLICE("Content-Type"), request->type},
        {SLICE("Authorization"), request->authorization},
    };
    const struct http_head head = {
        .version = HTTP_1_1,
        .method = SLICE("POST"),
        .target = buffer_view(&request->target),
        .fields = fields,
        .field_count = COUNT_OF(fields) - !request->authorization.length,
        .body = HTTP_BODY_SIZED,
        .length = request->body.length,
        .secret_text = request->authorization,
    };
    channel_send_head(request->channel, &head);
    channel_send_data(request->channel, request->body);
    channel_send_end(request->channel, NULL);
    request->record.has_left = true;
    request->record.bytes_up = request->body.length;
}

static enum io read_answer(struct own_request *request)
{
    for (;;) {
        struct channel_event event = channel_peek(request->channel);
        uint64_t seconds = 0;
        switch (event.kind) {
        case CHANNEL_NOTHING:
            return IO_WAIT;
        case CHANNEL_HEAD:
            if (request->record.status && http_is_interim(event.head))
                return fail(request, REASON_ORIGIN_PROTOCOL, "it keeps sending interim responses");
            if (slice_to_number(http_value(event.head, SLICE("Retry-After")), UINT32_MAX, &seconds))
                request->retry_after_ms = (int64_t)seconds * 1000;
            request->record.status = event.head->status;
            if (!request->wants_answer && !http_is_interim(event.head))
                return IO_OK;
            channel_take_head(request->channel);
            break;
        case CHANNEL_DATA:
            buffer_append(&request->answer, event.data);
            if (request->answer.failed)
                return fail(request, REASON_ORIGIN_PROTOCOL, "what it sent is longer than 64 KiB");
            channel_take_data(request->channel, event.data.length);
            break;
        case CHANNEL_END:
            return IO_OK;
        case CHANNEL_FAILED:
            return fail(request, REASON_ORIGIN_PROTOCOL, event.problem);
        }
    }
}

enum io own_request_advance(struct own_request *request)
{
    struct pool_result result = {0};
    if (!request->channel &&
        pool_acquire(request->pool, &request->connection, &result) == IO_FAILED)
        return fail(request, result.reason, result.problem);
    if (result.channel) {
        request->channel = result.channel;
        send_request(request);
    }
    enum io state = request->channel ? read_answer(request) : IO_WAIT;
    if (state != IO_WAIT)
        return state;
    int64_t left_ms = request->started_ms + request->timeout_ms - clock_steady_ms();
    if (left_ms <= 0)
        return fail(request, REASON_ORIGIN_TIMEOUT, "it took too long");
    task_wake_after(request->connection.owner, left_ms);
    return IO_WAIT;
}

void own_request_end(struct own_request *request, enum reason reason, const char *detail)
{
    struct audit_request *record = &request->record;
    record->verdict = reason ? VERDICT_FAILED : VERDICT_ALLOWED;
    record->reason = reason;
    record->detail = detail;
    record->secret_count = record->has_left ? record->secret_count : 0;
    record->bytes_down = buffer_length(&request->answer);
    record->duration_ms = (uint64_t)(clock_steady_ms() - request->started_ms);
    if (request->is_recorded)
        audit_end(request->audit, record);
    request->is_recorded = false;
    pool_cancel(request->pool, &request->connection);
    channel_close(&request->channel);
    buffer_release(&request->target);
    buffer_release(&request->answer);
}

#include "proxy/http/h2_stream.h"

#include <stdlib.h>

enum {
    OUTPUT_CREDIT = 64 * 1024,
    OUTPUT_UNCHARGED = 16 * 1024,
    OUTPUT_MAX = 4 * 1024 * 1024,
    /* A client's stream counts for an exchange's own memory, which limits how many it can have. */
    H2_STREAM_CHARGE = 32 * 1024,
};

static struct h2_stream *stream_of(struct channel *channel)
{
    return CONTAINER_OF(channel, struct h2_stream, channel);
}

static void wake_owner(const struct h2_stream *stream)
{
    if (stream->ownership == H2_STREAM_LENT)
        task_wake(stream->owner);
}

static bool charge(struct h2_stream *stream, size_t size)
{
    bool granted = budget_take(stream->budget, size);
    stream->charged += granted ? size : 0;
    return granted;
}

static void refund(struct h2_stream *stream, size_t size)
{
    size = size < stream->charged ? size : stream->charged;
    if (size)
        budget_return(stream->budget, size);
    stream->charged -= size;
}

/* False if the budget cannot bear that much output. A refusal always fits. */
static bool charge_output(struct h2_stream *stream, size_t length)
{
    size_t due = length > OUTPUT_UNCHARGED ? length - OUTPUT_UNCHARGED : 0;
    if (due < stream->out.charged)
        refund(stream, stream->out.charged - due);
    else if (due > stream->out.charged && !charge(stream, due - stream->out.charged))
        return false;
    stream->out.charged = due;
    return true;
}

static void drain_output(struct h2_stream *stream, size_t size)
{
    buffer_drain(&stream->out.data, size);
    (void)charge_output(stream, buffer_length(&stream->out.data));
    if (!buffer_length(&stream->out.data))
        buffer_release(&stream->out.data);
}

static void reset(struct h2_stream *stream, uint32_t code)
{
    if (stream->id && !stream->closed)
        (void)nghttp2_submit_rst_stream(stream->conn->session, NGHTTP2_FLAG_NONE, stream->id, code);
    task_wake(stream->conn->conn_task);
}

/* Lets the peer send that much more. */
static void reopen_window(struct h2_stream *stream, size_t size)
{
    if (!size || stream->closed || stream->in.ended)
        return;
    (void)nghttp2_session_consume_stream(stream->conn->session, stream->id, size);
    task_wake(stream->conn->conn_task);
}

static void set_owner(struct channel *channel, struct task *owner)
{
    struct h2_stream *stream = stream_of(channel);
    stream->conn->lent_count += stream->ownership == H2_STREAM_WAITING;
    stream->ownership = H2_STREAM_LENT;
    stream->owner = owner;
}

static struct channel_event peek(struct channel *channel)
{
    const struct h2_stream *stream = stream_of(channel);
    bool waits =
        stream->in.head_waits && !stream->in.ended && stream->in.failure.kind != CHANNEL_FAILED;
    if (stream->in.heads_taken + waits < stream->in.head_count)
        return (struct channel_event){.kind = CHANNEL_HEAD,
                                      .head = stream->in.heads[stream->in.heads_taken]};
    if (buffer_length(&stream->in.data))
        return (struct channel_event){.kind = CHANNEL_DATA, .data = buffer_view(&stream->in.data)};
    if (stream->in.failure.kind == CHANNEL_FAILED || !stream->in.ended)
        return stream->in.failure;
    return (struct channel_event){.kind = CHANNEL_END, .head = stream->in.trailers};
}

static void take(struct channel *channel, size_t size)
{
    struct h2_stream *stream = stream_of(channel);
    struct http_head **heads = stream->in.heads;
    if (stream->in.heads_taken >= stream->in.head_count) {
        buffer_drain(&stream->in.data, size);
        if (!buffer_length(&stream->in.data))
            buffer_release(&stream->in.data);
        refund(stream, size);
        reopen_window(stream, size);
    } else if (http_is_interim(heads[0])) {
        http_head_free(&heads[0]);
        stream->in.head_count--;
        for (size_t i = 0; i < stream->in.head_count; i++)
            heads[i] = heads[i + 1];
    } else {
        stream->in.heads_taken = 1;
    }
}

static bool has_credit(struct channel *channel)
{
    return buffer_length(&stream_of(channel)->out.data) < OUTPUT_CREDIT;
}

static bool is_flushed(struct channel *channel)
{
    return !buffer_length(&stream_of(channel)->out.data);
}

static bool is_gone(struct channel *channel)
{
    return stream_of(channel)->closed;
}

static bool left_with_all(struct channel *channel)
{
    return stream_of(channel)->left_with_all;
}

static ssize_t provide_data(nghttp2_session *session, int32_t id, uint8_t *room, size_t size,
                            uint32_t *flags, nghttp2_data_source *source, void *context)
{
    (void)context;
    struct h2_stream *stream = source->ptr;
    struct slice data = slice_take(buffer_view(&stream->out.data), size);
    if (!data.length && !stream->out.ended)
        return stream->ownership == H2_STREAM_RETURNED ? NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE
                                                       : NGHTTP2_ERR_DEFERRED;
    slice_copy((char *)room, data);
    bool had_credit = has_credit(&stream->channel);
    drain_output(stream, data.length);
    stream->out.written += data.length;
    if (!had_credit && has_credit(&stream->channel))
        wake_owner(stream);
    if (buffer_length(&stream->out.data))
        return (ssize_t)data.length;

    if (stream->in.ended)
        wake_owner(stream); /* which may wait for nothing but this */
    if (stream->out.ended)
        *flags |=
            NGHTTP2_DATA_FLAG_EOF | (stream->out.trailers ? NGHTTP2_DATA_FLAG_NO_END_STREAM : 0);
    if (!stream->out.trailers)
        return (ssize_t)data.length;
    struct h2_list list;
    bool is_submitted = h2_list_make(&list, stream->out.trailers, stream->conn->scheme) &&
                        nghttp2_submit_trailer(session, id, list.items, list.count) == 0;
    h2_list_release(&list);
    return is_submitted ? (ssize_t)data.length : NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

static int submit_head(struct h2_stream *stream, const struct http_head *head,
                       const struct h2_list *list)
{
    nghttp2_session *session = stream->conn->session;
    if (http_is_interim(head))
        return nghttp2_submit_headers(session, NGHTTP2_FLAG_NONE, stream->id, NULL, list->items,
                                      list->count, NULL);

    stream->out.begun = true;
    const nghttp2_data_provider provider = {.source.ptr = stream, .read_callback = provide_data};
    const nghttp2_data_provider *body = http_has_content(head) ? &provider : NULL;
    if (head->status)
        return nghttp2_submit_response(session, stream->id, list->items, list->count, body);
    stream->in.answers_head = slice_equal(head->method, SLICE("HEAD"));
    int id = nghttp2_submit_request(session, NULL, list->items, list->count, body, stream);
    stream->id = id > 0 ? id : 0;
    return id;
}

static void abort_stream(struct h2_stream *stream, enum channel_fault fault, const char *problem)
{
    h2_stream_fail(stream, fault, problem);
    reset(stream, NGHTTP2_INTERNAL_ERROR);
}

static void send_head(struct channel *channel, const struct http_head *head)
{
    struct h2_stream *stream = stream_of(channel);
    struct h2_list list = {0};
    int result = 0;
    if (!stream->closed)
        result = h2_list_make(&list, head, stream->conn->scheme) ? submit_head(stream, head, &list)
                                                                 : NGHTTP2_ERR_NOMEM;
    h2_list_release(&list);
    if (result < 0)
        abort_stream(stream, FAULT_REFUSED, nghttp2_strerror(result));
    task_wake(stream->conn->conn_task);
}

static void resume(struct h2_stream *stream)
{
    if (!stream->closed)
        (void)nghttp2_session_resume_data(stream->conn->session, stream->id);
    task_wake(stream->conn->conn_task);
}

static void send_data(struct channel *channel, struct slice data)
{
    struct h2_stream *stream = stream_of(channel);
    stream->left_with_all = false;
    stream->out.given += data.length;
    if (stream->closed)
        return;
    bool affordable = charge_output(stream, buffer_length(&stream->out.data) + data.length);
    if (affordable)
        buffer_append(&stream->out.data, data);
    if (!affordable || stream->out.data.failed)
        abort_stream(stream, FAULT_OVERLOADED, "out of memory");
    resume(stream);
}

static void send_end(struct channel *channel, const struct http_head *trailers)
{
    struct h2_stream *stream = stream_of(channel);
    if (trailers && trailers->field_count) {
        stream->out.trailers = http_copy_fields(trailers);
        if (!stream->out.trailers) {
            abort_stream(stream, FAULT_OVERLOADED, "out of memory");
            return;
        }
    }
    stream->out.ended = true;
    resume(stream);
}

static void release_input(struct h2_stream *stream)
{
    for (; stream->in.head_count; stream->in.head_count--)
        http_head_free(&stream->in.heads[stream->in.head_count - 1]);
    http_head_free(&stream->in.trailers);
    refund(stream, buffer_length(&stream->in.data));
    buffer_release(&stream->in.data);
}

/* Once its channel is closed, a client is still sent the data that waits, and an origin is not. */
static uint64_t lost_length(struct channel *channel)
{
    const struct h2_stream *stream = stream_of(channel);
    size_t still_due = stream->conn->peer == HTTP_CLIENT ? buffer_length(&stream->out.data) : 0;
    return stream->out.given - stream->out.written - still_due;
}

static void close_channel(struct channel *channel)
{
    struct h2_stream *stream = stream_of(channel);
    stream->conn->lent_count--;
    stream->ownership = H2_STREAM_RETURNED;
    reopen_window(stream, buffer_length(&stream->in.data));
    release_input(stream);

    /* A client gets what was sent to it before the reset, which provide_data then causes. */
    if (stream->conn->peer == HTTP_CLIENT && stream->out.begun)
        resume(stream);
    else if (!stream->out.ended || !stream->in.ended || !is_flushed(channel))
        reset(stream, stream->conn->peer == HTTP_CLIENT ? NGHTTP2_INTERNAL_ERROR : NGHTTP2_CANCEL);
    task_wake(stream->conn->conn_task);

    /* The budget of an origin's stream is its exchange's, and need not outlive that. */
    if (stream->conn->peer == HTTP_ORIGIN)
        refund(stream, stream->charged);
    if (stream->closed || !stream->id)
        h2_stream_free(stream);
}

static const struct channel_methods methods = {
    .set_owner = set_owner,
    .peek = peek,
    .take = take,
    .has_credit = has_credit,
    .is_flushed = is_flushed,
    .is_gone = is_gone,
    .left_with_all = left_with_all,
    .send_head = send_head,
    .send_data = send_data,
    .send_end = send_end,
    .lost_length = lost_length,
    .close = close_channel,
};

struct h2_stream *h2_stream_new(struct h2_conn *conn, int32_t id, struct budget *budget)
{
    struct h2_stream *stream = malloc(sizeof *stream);
    if (!stream)
        return NULL;
    *stream = (struct h2_stream){
        .channel = {&methods},
        .conn = conn,
        .id = id,
        .budget = budget,
        .in.data = BUFFER_UP_TO(2 * (size_t)H2_STREAM_WINDOW),
        .out.data = BUFFER_UP_TO(OUTPUT_MAX),
    };
    TAILQ_INSERT_TAIL(&conn->streams, stream, link);
    conn->stream_count++;
    if (conn->peer == HTTP_CLIENT && !charge(stream, H2_STREAM_CHARGE))
        h2_stream_fail(stream, FAULT_OVERLOADED, "too many requests at once");
    return stream;
}

void h2_stream_free(struct h2_stream *stream)
{
    TAILQ_REMOVE(&stream->conn->streams, stream, link);
    stream->conn->stream_count--;
    release_input(stream);
    refund(stream, stream->charged);
    http_head_free(&stream->out.trailers);
    buffer_release(&stream->out.data);
    free(stream);
}

bool h2_stream_has_event(const struct h2_stream *stream)
{
    return stream->in.head_count || stream->in.failure.kind == CHANNEL_FAILED;
}

static bool is_listening(const struct h2_stream *stream)
{
    return stream->ownership != H2_STREAM_RETURNED && stream->in.failure.kind != CHANNEL_FAILED;
}

/* What nghttp2 checks in a request, and leaves to us in a response (RFC 9113 section 8.1). */
static void check_response_head(struct h2_stream *stream, struct http_head *head, bool last)
{
    const char *problem = NULL;
    if (stream->in.has_final_head) {
        http_repair_trailers(head);
        problem = last ? NULL : "its trailers do not end it";
    } else if (head->status < 100 || head->status == 101) {
        problem = "it has no valid status";
    } else if (http_repair_length(head) == HTTP_LENGTHS_DIFFER) {
        problem = "it has two different lengths";
    }
    if (problem)
        h2_stream_fail(stream, FAULT_MALFORMED, problem);
    /* A few bytes of HPACK can stand for a long head. */
    size_t size = head->text.length + head->field_count * sizeof *head->fields;
    if (size > HTTP_HEAD_MAX && !charge(stream, size))
        h2_stream_fail(stream, FAULT_OVERLOADED, "too much data is waiting");
}

/* Trailers or data follow a length of 0, and only a body that is streamed can carry them on. */
static void stream_empty_body(struct h2_stream *stream)
{
    if (!stream->in.head_waits)
        return;
    stream->in.head_waits = false;
    stream->in.body = stream->in.heads[stream->in.head_count - 1]->body = HTTP_BODY_STREAMED;
}

void h2_stream_receive_head(struct h2_stream *stream, struct http_head *head, bool last)
{
    if (!head)
        h2_stream_fail(stream, FAULT_HEAD_TOO_LARGE, http_limits_of(stream->conn->peer).problem);
    else if (stream->conn->peer == HTTP_ORIGIN && is_listening(stream))
        check_response_head(stream, head, last);

    /* Interim responses are hints, so those that find no room are left out. */
    if (!head || !is_listening(stream) ||
        (http_is_interim(head) && stream->in.head_count >= H2_STREAM_HEADS_MAX - 1)) {
        http_head_free(&head);
    } else if (stream->in.has_final_head) {
        stream_empty_body(stream);
        stream->in.trailers = head;
    } else {
        h2_describe_body(head, last, stream->in.answers_head);
        if (!http_is_interim(head)) {
            stream->in.has_final_head = true;
            stream->in.body = head->body;
            stream->in.remaining = head->body == HTTP_BODY_SIZED ? head->length : 0;
            stream->in.head_waits = stream->conn->peer == HTTP_ORIGIN && !last &&
                                    head->body == HTTP_BODY_SIZED && !head->length;
        }
        stream->in.heads[stream->in.head_count++] = head;
    }
    wake_owner(stream);
}

static void check_data(struct h2_stream *stream, size_t size)
{
    stream_empty_body(stream);
    if (!stream->in.has_final_head)
        h2_stream_fail(stream, FAULT_MALFORMED, "its data comes before its head");
    else if (stream->in.body == HTTP_BODY_SIZED && size > stream->in.remaining)
        h2_stream_fail(stream, FAULT_MALFORMED, "it is longer than its Content-Length");
    else if (stream->in.body == HTTP_BODY_SIZED)
        stream->in.remaining -= size;
}

void h2_stream_receive_data(struct h2_stream *stream, struct slice data)
{
    if (is_listening(stream))
        check_data(stream, data.length);
    if (is_listening(stream) && charge(stream, data.length)) {
        buffer_append(&stream->in.data, data);
        wake_owner(stream);
        if (!stream->in.data.failed)
            return;
    }
    h2_stream_fail(stream, FAULT_OVERLOADED, "too much data is waiting");
    reopen_window(stream, data.length);
}

void h2_stream_receive_end(struct h2_stream *stream)
{
    if (!stream->in.has_final_head || stream->in.remaining)
        h2_stream_fail(stream, FAULT_MALFORMED,
                       "it ends before its head or its Content-Length does");
    stream->in.ended = true;
    wake_owner(stream);
}

void h2_stream_receive_stop(struct h2_stream *stream)
{
    if (stream->conn->peer == HTTP_ORIGIN && stream->in.body == HTTP_BODY_SIZED &&
        !stream->in.remaining)
        h2_stream_receive_end(stream);
}

void h2_stream_fail(struct h2_stream *stream, enum channel_fault fault, const char *problem)
{
    if (!stream->in.ended && stream->in.failure.kind != CHANNEL_FAILED)
        stream->in.failure =
            (struct channel_event){.kind = CHANNEL_FAILED, .fault = fault, .problem = problem};
    wake_owner(stream);
}

void h2_stream_close(struct h2_stream *stream)
{
    stream->closed = true;
    stream->left_with_all = !buffer_length(&stream->out.data);
    drain_output(stream, buffer_length(&stream->out.data));
    wake_owner(stream);
    /* A malformed request still gets its record; one that was merely withdrawn needs none. */
    bool malformed =
        stream->in.failure.kind == CHANNEL_FAILED && stream->in.failure.fault == FAULT_MALFORMED;
    if (stream->ownership == H2_STREAM_RETURNED ||
        (stream->ownership == H2_STREAM_WAITING && !malformed))
        h2_stream_free(stream);
}

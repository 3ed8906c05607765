#include "proxy/http/h2_stream.h"

#include <stdlib.h>
#include <string.h>

#include "proxy/http/repair.h"

enum {
    OUTPUT_CREDIT = 64 * 1024,
    OUTPUT_UNCHARGED = 16 * 1024,
    OUTPUT_MAX = 4 * 1024 * 1024,
    /* A client's lane counts for an exchange's own memory, which limits how many it can have. */
    LANE_CHARGE = 32 * 1024,
};

static struct lane *lane_of(struct channel *channel)
{
    return CONTAINER_OF(channel, struct lane, channel);
}

static void wake_owner(const struct lane *lane)
{
    if (lane->custody == LANE_LENT)
        task_wake(lane->owner);
}

static bool charge(struct lane *lane, size_t size)
{
    bool granted = budget_take(lane->budget, size);
    lane->charged += granted ? size : 0;
    return granted;
}

static void refund(struct lane *lane, size_t size)
{
    size = size < lane->charged ? size : lane->charged;
    if (size)
        budget_return(lane->budget, size);
    lane->charged -= size;
}

/* False if the budget cannot bear that much output. A refusal always fits. */
static bool charge_output(struct lane *lane, size_t length)
{
    size_t due = length > OUTPUT_UNCHARGED ? length - OUTPUT_UNCHARGED : 0;
    if (due < lane->out.charged)
        refund(lane, lane->out.charged - due);
    else if (due > lane->out.charged && !charge(lane, due - lane->out.charged))
        return false;
    lane->out.charged = due;
    return true;
}

static void drain_output(struct lane *lane, size_t size)
{
    buffer_drain(&lane->out.data, size);
    (void)charge_output(lane, buffer_length(&lane->out.data));
    if (!buffer_length(&lane->out.data))
        buffer_release(&lane->out.data);
}

static void reset(struct lane *lane, uint32_t code)
{
    if (lane->id && !lane->closed)
        (void)nghttp2_submit_rst_stream(lane->way->session, NGHTTP2_FLAG_NONE, lane->id, code);
    task_wake(lane->way->keeper);
}

/* Lets the peer send that much more. */
static void reopen_window(struct lane *lane, size_t size)
{
    if (!size || lane->closed || lane->in.ended)
        return;
    (void)nghttp2_session_consume_stream(lane->way->session, lane->id, size);
    task_wake(lane->way->keeper);
}

static void set_owner(struct channel *channel, struct task *owner)
{
    struct lane *lane = lane_of(channel);
    lane->way->lent_count += lane->custody == LANE_UNCLAIMED;
    lane->custody = LANE_LENT;
    lane->owner = owner;
}

static struct channel_event peek(struct channel *channel)
{
    const struct lane *lane = lane_of(channel);
    bool waits = lane->in.head_waits && !lane->in.ended && lane->in.failure.kind != CHANNEL_FAILED;
    if (lane->in.heads_taken + waits < lane->in.head_count)
        return (struct channel_event){.kind = CHANNEL_HEAD,
                                      .head = lane->in.heads[lane->in.heads_taken]};
    if (buffer_length(&lane->in.data))
        return (struct channel_event){.kind = CHANNEL_DATA, .data = buffer_view(&lane->in.data)};
    if (lane->in.failure.kind == CHANNEL_FAILED || !lane->in.ended)
        return lane->in.failure;
    return (struct channel_event){.kind = CHANNEL_END, .head = lane->in.trailers};
}

static void take_head(struct lane *lane)
{
    struct http_head **heads = lane->in.heads;
    if (!http_is_interim(heads[0])) {
        lane->in.heads_taken = 1;
        return;
    }
    http_head_free(&heads[0]);
    lane->in.head_count--;
    for (size_t i = 0; i < lane->in.head_count; i++)
        heads[i] = heads[i + 1];
}

static void take(struct channel *channel, size_t size)
{
    struct lane *lane = lane_of(channel);
    if (lane->in.heads_taken < lane->in.head_count) {
        take_head(lane);
        return;
    }
    buffer_drain(&lane->in.data, size);
    if (!buffer_length(&lane->in.data))
        buffer_release(&lane->in.data);
    refund(lane, size);
    reopen_window(lane, size);
}

static bool has_credit(struct channel *channel)
{
    return buffer_length(&lane_of(channel)->out.data) < OUTPUT_CREDIT;
}

static bool is_flushed(struct channel *channel)
{
    return !buffer_length(&lane_of(channel)->out.data);
}

static bool is_gone(struct channel *channel)
{
    return lane_of(channel)->closed;
}

static bool left_with_all(struct channel *channel)
{
    return lane_of(channel)->left_with_all;
}

static bool submit_trailers(struct lane *lane)
{
    SCOPED(http2_list_release) struct http2_list list = {0};
    return http2_list_make(&list, lane->out.trailers, lane->way->scheme) &&
           nghttp2_submit_trailer(lane->way->session, lane->id, list.items, list.count) == 0;
}

static ssize_t provide_data(nghttp2_session *session, int32_t id, uint8_t *room, size_t size,
                            uint32_t *flags, nghttp2_data_source *source, void *context)
{
    (void)session, (void)id, (void)context;
    struct lane *lane = source->ptr;
    struct slice data = slice_take(buffer_view(&lane->out.data), size);
    if (!data.length && !lane->out.ended)
        return lane->custody == LANE_RETURNED ? NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE
                                              : NGHTTP2_ERR_DEFERRED;
    if (data.length)
        memcpy(room, data.data, data.length);
    bool had_credit = has_credit(&lane->channel);
    drain_output(lane, data.length);
    if (!had_credit && has_credit(&lane->channel))
        wake_owner(lane);
    if (buffer_length(&lane->out.data))
        return (ssize_t)data.length;

    if (lane->in.ended)
        wake_owner(lane); /* which may wait for nothing but this */
    if (lane->out.ended)
        *flags |=
            NGHTTP2_DATA_FLAG_EOF | (lane->out.trailers ? NGHTTP2_DATA_FLAG_NO_END_STREAM : 0);
    if (lane->out.trailers && !submit_trailers(lane))
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    return (ssize_t)data.length;
}

static int submit_head(struct lane *lane, const struct http_head *head)
{
    nghttp2_session *session = lane->way->session;
    SCOPED(http2_list_release) struct http2_list list = {0};
    if (!http2_list_make(&list, head, lane->way->scheme))
        return NGHTTP2_ERR_NOMEM;
    if (http_is_interim(head))
        return nghttp2_submit_headers(session, NGHTTP2_FLAG_NONE, lane->id, NULL, list.items,
                                      list.count, NULL);

    lane->out.begun = true;
    const nghttp2_data_provider provider = {.source.ptr = lane, .read_callback = provide_data};
    const nghttp2_data_provider *body = http_has_content(head) ? &provider : NULL;
    if (head->status)
        return nghttp2_submit_response(session, lane->id, list.items, list.count, body);
    lane->in.answers_head = slice_equal(head->method, SLICE("HEAD"));
    int id = nghttp2_submit_request(session, NULL, list.items, list.count, body, lane);
    lane->id = id > 0 ? id : 0;
    return id;
}

static void break_off(struct lane *lane, enum channel_fault fault, const char *problem)
{
    lane_fail(lane, fault, problem);
    reset(lane, NGHTTP2_INTERNAL_ERROR);
}

static void send_head(struct channel *channel, const struct http_head *head)
{
    struct lane *lane = lane_of(channel);
    int result = lane->closed ? 0 : submit_head(lane, head);
    if (result < 0)
        break_off(lane, FAULT_REFUSED, nghttp2_strerror(result));
    task_wake(lane->way->keeper);
}

static void resume(struct lane *lane)
{
    if (!lane->closed)
        (void)nghttp2_session_resume_data(lane->way->session, lane->id);
    task_wake(lane->way->keeper);
}

static void send_data(struct channel *channel, struct slice data)
{
    struct lane *lane = lane_of(channel);
    lane->left_with_all = false;
    if (lane->closed)
        return;
    bool affordable = charge_output(lane, buffer_length(&lane->out.data) + data.length);
    if (affordable)
        buffer_append(&lane->out.data, data);
    if (!affordable || lane->out.data.failed)
        break_off(lane, FAULT_OVERLOADED, "out of memory");
    resume(lane);
}

static void send_end(struct channel *channel, const struct http_head *trailers)
{
    struct lane *lane = lane_of(channel);
    if (trailers && trailers->field_count) {
        lane->out.trailers = http_copy_fields(trailers);
        if (!lane->out.trailers) {
            break_off(lane, FAULT_OVERLOADED, "out of memory");
            return;
        }
    }
    lane->out.ended = true;
    resume(lane);
}

static void release_input(struct lane *lane)
{
    for (; lane->in.head_count; lane->in.head_count--)
        http_head_free(&lane->in.heads[lane->in.head_count - 1]);
    http_head_free(&lane->in.trailers);
    refund(lane, buffer_length(&lane->in.data));
    buffer_release(&lane->in.data);
}

static void give_back(struct channel *channel)
{
    struct lane *lane = lane_of(channel);
    lane->way->lent_count--;
    lane->custody = LANE_RETURNED;
    reopen_window(lane, buffer_length(&lane->in.data));
    release_input(lane);

    /* A client gets what was sent to it before the reset, which provide_data then causes. */
    if (lane->way->peer == HTTP_CLIENT && lane->out.begun)
        resume(lane);
    else if (!lane->out.ended || !lane->in.ended)
        reset(lane, lane->way->peer == HTTP_CLIENT ? NGHTTP2_INTERNAL_ERROR : NGHTTP2_CANCEL);
    task_wake(lane->way->keeper);

    /* The budget of an origin's lane is its exchange's, and need not outlive that. */
    if (lane->way->peer == HTTP_ORIGIN)
        refund(lane, lane->charged);
    if (lane->closed || !lane->id)
        lane_free(lane);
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
    .close = give_back,
};

struct lane *lane_new(struct carriageway *way, int32_t id, struct budget *budget)
{
    struct lane *lane = malloc(sizeof *lane);
    if (!lane)
        return NULL;
    *lane = (struct lane){
        .channel = {&methods},
        .way = way,
        .id = id,
        .budget = budget,
        .in.data = BUFFER_UP_TO(2 * (size_t)LANE_WINDOW),
        .out.data = BUFFER_UP_TO(OUTPUT_MAX),
    };
    TAILQ_INSERT_TAIL(&way->lanes, lane, link);
    way->lane_count++;
    if (way->peer == HTTP_CLIENT && !charge(lane, LANE_CHARGE))
        lane_fail(lane, FAULT_OVERLOADED, "too many requests at once");
    return lane;
}

void lane_free(struct lane *lane)
{
    TAILQ_REMOVE(&lane->way->lanes, lane, link);
    lane->way->lane_count--;
    release_input(lane);
    refund(lane, lane->charged);
    http_head_free(&lane->out.trailers);
    buffer_release(&lane->out.data);
    free(lane);
}

bool lane_has_news(const struct lane *lane)
{
    return lane->in.head_count || lane->in.failure.kind == CHANNEL_FAILED;
}

static bool is_listening(const struct lane *lane)
{
    return lane->custody != LANE_RETURNED && lane->in.failure.kind != CHANNEL_FAILED;
}

/* What nghttp2 checks in a request, and leaves to us in a response (RFC 9113 section 8.1). */
static void check_response_head(struct lane *lane, struct http_head *head, bool last)
{
    const char *problem = NULL;
    if (lane->in.has_final_head) {
        repair_trailers(head);
        problem = last ? NULL : "its trailers do not end it";
    } else if (head->status < 100 || head->status == 101) {
        problem = "it has no valid status";
    } else if (repair_length(head) == LENGTHS_DIFFER) {
        problem = "it has two different lengths";
    }
    if (problem)
        lane_fail(lane, FAULT_MALFORMED, problem);
    /* A few bytes of HPACK can stand for a long head. */
    size_t size = head->text.length + head->field_count * sizeof *head->fields;
    if (size > HTTP_HEAD_MAX && !charge(lane, size))
        lane_fail(lane, FAULT_OVERLOADED, "too much data is waiting");
}

/* Trailers or data follow a length of 0, and only a body that is streamed can carry them on. */
static void stream_empty_body(struct lane *lane)
{
    if (!lane->in.head_waits)
        return;
    lane->in.head_waits = false;
    lane->in.body = lane->in.heads[lane->in.head_count - 1]->body = HTTP_BODY_STREAMED;
}

static void accept_final_head(struct lane *lane, struct http_head *head, bool last)
{
    lane->in.has_final_head = true;
    lane->in.body = head->body;
    lane->in.remaining = head->body == HTTP_BODY_SIZED ? head->length : 0;
    lane->in.head_waits =
        lane->way->peer == HTTP_ORIGIN && !last && head->body == HTTP_BODY_SIZED && !head->length;
}

void lane_receive_head(struct lane *lane, struct http_head *head, bool last)
{
    if (!head)
        lane_fail(lane, FAULT_HEAD_TOO_LARGE, http_limits_of(lane->way->peer).problem);
    else if (lane->way->peer == HTTP_ORIGIN && is_listening(lane))
        check_response_head(lane, head, last);

    /* Interim responses are hints, so those that find no room are left out. */
    if (!head || !is_listening(lane) ||
        (http_is_interim(head) && lane->in.head_count >= LANE_HEADS_MAX - 1)) {
        http_head_free(&head);
    } else if (lane->in.has_final_head) {
        stream_empty_body(lane);
        lane->in.trailers = head;
    } else {
        http2_describe_body(head, last, lane->in.answers_head);
        if (!http_is_interim(head))
            accept_final_head(lane, head, last);
        lane->in.heads[lane->in.head_count++] = head;
    }
    wake_owner(lane);
}

static void check_data(struct lane *lane, size_t size)
{
    stream_empty_body(lane);
    if (!lane->in.has_final_head)
        lane_fail(lane, FAULT_MALFORMED, "its data comes before its head");
    else if (lane->in.body == HTTP_BODY_SIZED && size > lane->in.remaining)
        lane_fail(lane, FAULT_MALFORMED, "it is longer than its Content-Length");
    else if (lane->in.body == HTTP_BODY_SIZED)
        lane->in.remaining -= size;
}

void lane_receive_data(struct lane *lane, struct slice data)
{
    if (is_listening(lane))
        check_data(lane, data.length);
    if (is_listening(lane) && charge(lane, data.length)) {
        buffer_append(&lane->in.data, data);
        wake_owner(lane);
        if (!lane->in.data.failed)
            return;
    }
    lane_fail(lane, FAULT_OVERLOADED, "too much data is waiting");
    reopen_window(lane, data.length);
}

void lane_receive_end(struct lane *lane)
{
    if (!lane->in.has_final_head || lane->in.remaining)
        lane_fail(lane, FAULT_MALFORMED, "it ends before its head or its Content-Length does");
    lane->in.ended = true;
    wake_owner(lane);
}

void lane_receive_stop(struct lane *lane)
{
    if (lane->way->peer == HTTP_ORIGIN && lane->in.body == HTTP_BODY_SIZED && !lane->in.remaining)
        lane_receive_end(lane);
}

void lane_fail(struct lane *lane, enum channel_fault fault, const char *problem)
{
    if (!lane->in.ended && lane->in.failure.kind != CHANNEL_FAILED)
        lane->in.failure =
            (struct channel_event){.kind = CHANNEL_FAILED, .fault = fault, .problem = problem};
    wake_owner(lane);
}

void lane_close(struct lane *lane)
{
    lane->closed = true;
    lane->left_with_all = !buffer_length(&lane->out.data);
    drain_output(lane, buffer_length(&lane->out.data));
    wake_owner(lane);
    /* A malformed request still gets its record; one that was merely withdrawn needs none. */
    bool malformed =
        lane->in.failure.kind == CHANNEL_FAILED && lane->in.failure.fault == FAULT_MALFORMED;
    if (lane->custody == LANE_RETURNED || (lane->custody == LANE_UNCLAIMED && !malformed))
        lane_free(lane);
}

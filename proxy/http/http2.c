#include "proxy/http/http2.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/http/h2_stream.h"

enum {
    CLIENT_LANES_MAX = 256,
    ORIGIN_LANES_MAX = 100,
    /* Never the limit: it reopens as bytes arrive, and the lanes' windows bound the memory. */
    CONNECTION_WINDOW = 64 * LANE_WINDOW,
    /* nghttp2 limits the resets that a peer sends, but not those that it provokes. */
    OFFENCES_MAX = 100,
    /* Nor the frames that wait for a peer which asks for them and does not read. */
    QUEUED_FRAMES_MAX = 4096,
    /* Our fields can take a little more as HPACK. */
    SEND_BLOCK_MAX = 4 * HTTP_RESPONSE_HEAD_MAX,
};

struct http2 {
    struct carriageway way;
    struct stream *stream;
    struct budget *budget;
    struct buffer input;
    struct http2_block block;
    bool amid_block;
    struct task block_deadline;
    unsigned offences;
    bool retired;
    bool broken;
};

static struct lane *find_lane(const struct http2 *self, int32_t id)
{
    return id ? nghttp2_session_get_stream_user_data(self->way.session, id) : NULL;
}

static int on_block_start(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct http2 *self = context;
    http2_block_release(&self->block);
    self->amid_block = true;
    if (frame->hd.type != NGHTTP2_HEADERS || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    struct lane *lane = lane_new(&self->way, frame->hd.stream_id, self->budget);
    if (!lane)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    return nghttp2_session_set_stream_user_data(session, frame->hd.stream_id, lane);
}

static int on_field(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                    size_t name_length, const uint8_t *value, size_t value_length, uint8_t flags,
                    void *context)
{
    (void)session, (void)frame, (void)flags;
    struct http2 *self = context;
    http2_block_add(&self->block, (struct slice){(const char *)name, name_length},
                    (struct slice){(const char *)value, value_length});
    return 0;
}

static void end_block(struct http2 *self)
{
    self->amid_block = false;
    task_cancel(&self->block_deadline);
}

static enum channel_fault refusal_for(uint32_t code)
{
    return code == NGHTTP2_HTTP_1_1_REQUIRED ? FAULT_WANTS_HTTP1 : FAULT_REFUSED;
}

/*
 * RFC 9113 section 6.8. nghttp2 would hide the code, and leave a request that it has not sent yet
 * in its queue for as long as earlier streams run.
 */
static void refuse_past_goaway(struct http2 *self, const nghttp2_goaway *goaway)
{
    struct lane *lane;
    TAILQ_FOREACH (lane, &self->way.lanes, link) {
        if (!lane->in.has_final_head &&
            (lane->id > goaway->last_stream_id || !lane->out.head_written))
            lane_fail(lane, refusal_for(goaway->error_code), "GOAWAY");
    }
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    (void)session;
    struct http2 *self = context;
    end_block(self);
    if (frame->hd.type == NGHTTP2_GOAWAY && self->way.peer == HTTP_ORIGIN)
        refuse_past_goaway(self, &frame->goaway);
    struct lane *lane = find_lane(self, frame->hd.stream_id);
    if (lane && frame->hd.type == NGHTTP2_RST_STREAM &&
        frame->rst_stream.error_code == NGHTTP2_NO_ERROR)
        lane_receive_stop(lane);
    if (!lane || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;
    bool last = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    if (frame->hd.type == NGHTTP2_HEADERS)
        lane_receive_head(lane, http2_block_finish(&self->block), last);
    if (last)
        lane_receive_end(lane);
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data,
                   size_t length, void *context)
{
    (void)flags;
    struct lane *lane = find_lane(context, id);
    if (lane)
        lane_receive_data(lane, (struct slice){(const char *)data, length});
    return nghttp2_session_consume_connection(session, length) ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

static int on_invalid_frame(nghttp2_session *session, const nghttp2_frame *frame, int code,
                            void *context)
{
    (void)session;
    struct http2 *self = context;
    end_block(self);
    struct lane *lane = find_lane(self, frame->hd.stream_id);
    if (lane)
        lane_fail(lane, FAULT_MALFORMED, nghttp2_strerror(code));
    return 0;
}

static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct http2 *self = context;
    struct lane *lane =
        frame->hd.type == NGHTTP2_HEADERS ? find_lane(self, frame->hd.stream_id) : NULL;
    if (lane)
        lane->out.head_written = true;
    uint32_t code =
        frame->hd.type == NGHTTP2_RST_STREAM ? frame->rst_stream.error_code : NGHTTP2_NO_ERROR;
    if (code == NGHTTP2_NO_ERROR || code == NGHTTP2_CANCEL || code == NGHTTP2_INTERNAL_ERROR)
        return 0;
    if (++self->offences == OFFENCES_MAX)
        (void)nghttp2_session_terminate_session(session, NGHTTP2_ENHANCE_YOUR_CALM);
    return 0;
}

static int on_lane_closed(nghttp2_session *session, int32_t id, uint32_t code, void *context)
{
    (void)session;
    struct http2 *self = context;
    struct lane *lane = find_lane(self, id);
    if (!lane)
        return 0;
    if (code == NGHTTP2_NO_ERROR && self->offences)
        self->offences--;
    bool refused = (code == NGHTTP2_REFUSED_STREAM || code == NGHTTP2_HTTP_1_1_REQUIRED) &&
                   !lane->in.has_final_head;
    lane_fail(lane, refused ? refusal_for(code) : FAULT_GONE, nghttp2_http2_strerror(code));
    lane_close(lane);
    return 0;
}

/* nghttp2 copies the fields that it sends, secrets among them. */
static void wipe_and_free(void *memory, void *context)
{
    (void)context;
    if (memory)
        explicit_bzero(memory, malloc_usable_size(memory));
    free(memory);
}

static void *allocate(size_t size, void *context)
{
    (void)context;
    return malloc(size);
}

static void *allocate_zeroes(size_t count, size_t size, void *context)
{
    (void)context;
    return calloc(count, size);
}

static void *reallocate(void *memory, size_t size, void *context)
{
    void *moved = malloc(size);
    if (!moved || !memory)
        return moved;
    size_t old_size = malloc_usable_size(memory);
    memcpy(moved, memory, old_size < size ? old_size : size);
    wipe_and_free(memory, context);
    return moved;
}

static bool start_session(struct http2 *self)
{
    nghttp2_mem memory = {NULL, allocate, wipe_and_free, allocate_zeroes, reallocate};
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *option = NULL;
    bool made = nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&option) == 0;
    if (made) {
        nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_block_start);
        nghttp2_session_callbacks_set_on_header_callback(callbacks, on_field);
        nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
        nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
        nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(callbacks, on_invalid_frame);
        nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
        nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_lane_closed);
        nghttp2_option_set_no_auto_window_update(option, 1);
        nghttp2_option_set_no_closed_streams(option, 1);
        /* Go sends a value's outer spaces, and answers a reset by trying again for ever. */
        nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(option, 1);
        /* nghttp2 resets a response that browsers take, as for `keep-alive`. Lanes check those. */
        nghttp2_option_set_no_http_messaging(option, self->way.peer == HTTP_ORIGIN);
        nghttp2_option_set_max_send_header_block_length(option, SEND_BLOCK_MAX);
        made = (self->way.peer == HTTP_CLIENT ? nghttp2_session_server_new3
                                              : nghttp2_session_client_new3)(
                   &self->way.session, callbacks, self, option, &memory) == 0;
    }
    nghttp2_option_del(option);
    nghttp2_session_callbacks_del(callbacks);
    return made;
}

static bool announce_settings(const struct http2 *self)
{
    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, LANE_WINDOW},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, (uint32_t)http_limits_of(self->way.peer).length},
        self->way.peer == HTTP_CLIENT
            ? (nghttp2_settings_entry){NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, CLIENT_LANES_MAX}
            : (nghttp2_settings_entry){NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
    };
    nghttp2_session *session = self->way.session;
    return nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, settings, COUNT_OF(settings)) == 0 &&
           nghttp2_session_set_local_window_size(session, NGHTTP2_FLAG_NONE, 0,
                                                 CONNECTION_WINDOW) == 0;
}

/* Nothing is received or sent after this. */
static void break_down(struct http2 *self, const char *problem)
{
    self->broken = true;
    for (struct lane *lane = TAILQ_FIRST(&self->way.lanes), *next; lane; lane = next) {
        next = TAILQ_NEXT(lane, link);
        bool answered = lane->in.has_final_head || lane->in.head_count;
        bool is_unsent = self->way.peer == HTTP_ORIGIN && !lane->out.head_written;
        enum channel_fault fault = answered ? FAULT_GONE : FAULT_UNANSWERED;
        lane_fail(lane, is_unsent ? FAULT_REFUSED : fault, problem);
        lane_close(lane);
    }
}

static void on_block_deadline(struct task *task)
{
    struct http2 *self = CONTAINER_OF(task, struct http2, block_deadline);
    break_down(self, "the fields were not finished within 10 seconds");
    task_wake(self->way.keeper);
}

struct http2 *http2_new(const struct http2_setup *setup)
{
    struct http2 *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (struct http2){
        .way = {.peer = setup->peer, .scheme = setup->scheme, .keeper = setup->keeper},
        .stream = setup->stream,
        .budget = setup->budget,
        .input = BUFFER_UP_TO(setup->early.length + STREAM_READ_MAX),
        .block = http2_block_make(setup->peer),
    };
    TAILQ_INIT(&self->way.lanes);
    task_init(&self->block_deadline, setup->keeper->loop, on_block_deadline);
    buffer_append(&self->input, setup->early);
    stream_set_owner(self->stream, setup->keeper);
    task_wake(setup->keeper);
    if (self->input.failed || !start_session(self) || !announce_settings(self))
        http2_free(&self);
    return self;
}

void http2_free(struct http2 **http2)
{
    struct http2 *self = *http2;
    if (!self)
        return;
    nghttp2_session_del(self->way.session);
    for (struct lane *lane = TAILQ_FIRST(&self->way.lanes), *next; lane; lane = next) {
        next = TAILQ_NEXT(lane, link);
        lane_free(lane);
    }
    task_cancel(&self->block_deadline);
    http2_block_release(&self->block);
    buffer_release(&self->input);
    free(self);
    *http2 = NULL;
}

bool http2_receive(struct http2 *http2)
{
    if (http2->broken)
        return false;
    int32_t latest = nghttp2_session_get_last_proc_stream_id(http2->way.session);
    enum io state = stream_read(http2->stream, &http2->input);
    struct slice input = buffer_view(&http2->input);
    ssize_t result = input.length
                         ? nghttp2_session_mem_recv(http2->way.session, (const uint8_t *)input.data,
                                                    input.length)
                         : 0;
    buffer_release(&http2->input);

    if (result < 0)
        break_down(http2, nghttp2_strerror((int)result));
    else if (state == IO_CLOSED || state == IO_FAILED)
        break_down(http2, stream_problem(http2->stream));
    else if (http2->amid_block && !task_is_delayed(&http2->block_deadline))
        task_wake_after(&http2->block_deadline, HTTP_HEAD_DEADLINE_MS);
    return nghttp2_session_get_last_proc_stream_id(http2->way.session) != latest;
}

static void send_frames(struct http2 *self)
{
    nghttp2_session *session = self->way.session;
    ssize_t size = 0;
    for (const uint8_t *bytes = NULL;
         stream_has_credit(self->stream) && (size = nghttp2_session_mem_send(session, &bytes)) > 0;)
        buffer_append(stream_output(self->stream),
                      (struct slice){(const char *)bytes, (size_t)size});

    /* An origin that has stopped reading is read to its end, for its answer or its GOAWAY. */
    if (size < 0)
        break_down(self, nghttp2_strerror((int)size));
    else if (stream_output_failed(self->stream) && self->way.peer == HTTP_CLIENT)
        break_down(self, stream_problem(self->stream));
    else if (nghttp2_session_get_outbound_queue_size(session) > QUEUED_FRAMES_MAX)
        break_down(self, "the peer sends frames and does not read the answers");
    else if (!nghttp2_session_want_read(session) && !nghttp2_session_want_write(session))
        break_down(self, "the HTTP/2 connection was ended");
}

enum http2_state http2_send(struct http2 *http2)
{
    if (!http2->broken)
        send_frames(http2);
    if (http2->way.lent_count)
        return HTTP2_LENT;
    return http2->broken ? HTTP2_SPENT : HTTP2_IDLE;
}

struct channel *http2_next_request(struct http2 *http2)
{
    /* Lanes are claimed in order, so those that wait are at the end. */
    struct lane *oldest = NULL;
    struct lane *lane;
    TAILQ_FOREACH_REVERSE(lane, &http2->way.lanes, lanes, link)
    {
        if (lane->custody != LANE_UNCLAIMED)
            break;
        oldest = lane;
    }
    return oldest && lane_has_news(oldest) ? &oldest->channel : NULL;
}

struct channel *http2_open(struct http2 *http2, struct task *owner, struct budget *budget)
{
    nghttp2_session *session = http2->way.session;
    size_t count = http2->way.lane_count;
    if (http2->broken || stream_output_failed(http2->stream) ||
        !nghttp2_session_check_request_allowed(session) || count >= ORIGIN_LANES_MAX ||
        count >=
            nghttp2_session_get_remote_settings(session, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS))
        return NULL;
    struct lane *lane = lane_new(&http2->way, 0, budget);
    if (!lane)
        return NULL;
    channel_set_owner(&lane->channel, owner);
    return &lane->channel;
}

void http2_retire(struct http2 *http2)
{
    nghttp2_session *session = http2->way.session;
    if (!http2->retired && !http2->broken)
        (void)nghttp2_submit_goaway(session, NGHTTP2_FLAG_NONE,
                                    nghttp2_session_get_last_proc_stream_id(session),
                                    NGHTTP2_NO_ERROR, NULL, 0);
    http2->retired = true;
}

#include "proxy/http/http2.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/http/h2_stream.h"

enum {
    CLIENT_STREAMS_MAX = 256,
    ORIGIN_STREAMS_MAX = 100,
    /* Never the limit: it reopens as bytes arrive, and the streams' windows bound the memory. */
    CONNECTION_WINDOW = 64 * H2_STREAM_WINDOW,
    /*
     * nghttp2 limits the resets that a peer sends, but not those that it provokes from us with bad
     * frames, which cost us as much.
     */
    PROVOKED_RESETS_MAX = 100,
    /* It also queues without limit the answers to a peer that sends frames and does not read. */
    QUEUED_FRAMES_MAX = 4096,
    /* Our fields can take a little more as HPACK. */
    SEND_BLOCK_MAX = 4 * HTTP_RESPONSE_HEAD_MAX,
};

struct http2 {
    struct h2_conn conn;
    struct stream *socket;
    struct budget *budget;
    struct buffer input;
    struct h2_block block;
    bool amid_block;
    struct task block_deadline;
    unsigned provoked_resets;
    bool retired;
    bool broken;
};

static struct h2_stream *find_stream(const struct http2 *self, int32_t id)
{
    return id ? nghttp2_session_get_stream_user_data(self->conn.session, id) : NULL;
}

static int on_block_start(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct http2 *self = context;
    h2_block_release(&self->block);
    self->amid_block = true;
    if (frame->hd.type != NGHTTP2_HEADERS || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    struct h2_stream *stream = h2_stream_new(&self->conn, frame->hd.stream_id, self->budget);
    if (!stream)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    return nghttp2_session_set_stream_user_data(session, frame->hd.stream_id, stream);
}

static int on_field(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                    size_t name_length, const uint8_t *value, size_t value_length, uint8_t flags,
                    void *context)
{
    (void)session, (void)frame, (void)flags;
    struct http2 *self = context;
    h2_block_add(&self->block, (struct slice){(const char *)name, name_length},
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
    struct h2_stream *stream;
    TAILQ_FOREACH (stream, &self->conn.streams, link) {
        if (!stream->in.has_final_head &&
            (stream->id > goaway->last_stream_id || !stream->out.head_written))
            h2_stream_fail(stream, refusal_for(goaway->error_code), "GOAWAY");
    }
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    (void)session;
    struct http2 *self = context;
    end_block(self);
    if (frame->hd.type == NGHTTP2_GOAWAY && self->conn.peer == HTTP_ORIGIN)
        refuse_past_goaway(self, &frame->goaway);
    struct h2_stream *stream = find_stream(self, frame->hd.stream_id);
    if (stream && frame->hd.type == NGHTTP2_RST_STREAM &&
        frame->rst_stream.error_code == NGHTTP2_NO_ERROR)
        h2_stream_receive_stop(stream);
    if (!stream || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;
    bool last = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    if (frame->hd.type == NGHTTP2_HEADERS)
        h2_stream_receive_head(stream, h2_block_finish(&self->block), last);
    if (last)
        h2_stream_receive_end(stream);
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data,
                   size_t length, void *context)
{
    (void)flags;
    struct h2_stream *stream = find_stream(context, id);
    if (stream)
        h2_stream_receive_data(stream, (struct slice){(const char *)data, length});
    return nghttp2_session_consume_connection(session, length) ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

static int on_invalid_frame(nghttp2_session *session, const nghttp2_frame *frame, int code,
                            void *context)
{
    (void)session;
    struct http2 *self = context;
    end_block(self);
    struct h2_stream *stream = find_stream(self, frame->hd.stream_id);
    if (stream)
        h2_stream_fail(stream, FAULT_MALFORMED, nghttp2_strerror(code));
    return 0;
}

static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct http2 *self = context;
    struct h2_stream *stream =
        frame->hd.type == NGHTTP2_HEADERS ? find_stream(self, frame->hd.stream_id) : NULL;
    if (stream)
        stream->out.head_written = true;
    uint32_t code =
        frame->hd.type == NGHTTP2_RST_STREAM ? frame->rst_stream.error_code : NGHTTP2_NO_ERROR;
    if (code == NGHTTP2_NO_ERROR || code == NGHTTP2_CANCEL || code == NGHTTP2_INTERNAL_ERROR)
        return 0;
    if (++self->provoked_resets == PROVOKED_RESETS_MAX)
        (void)nghttp2_session_terminate_session(session, NGHTTP2_ENHANCE_YOUR_CALM);
    return 0;
}

static int on_stream_closed(nghttp2_session *session, int32_t id, uint32_t code, void *context)
{
    (void)session;
    struct http2 *self = context;
    struct h2_stream *stream = find_stream(self, id);
    if (!stream)
        return 0;
    if (code == NGHTTP2_NO_ERROR && self->provoked_resets)
        self->provoked_resets--;
    bool refused = (code == NGHTTP2_REFUSED_STREAM || code == NGHTTP2_HTTP_1_1_REQUIRED) &&
                   !stream->in.has_final_head;
    h2_stream_fail(stream, refused ? refusal_for(code) : FAULT_GONE, nghttp2_http2_strerror(code));
    h2_stream_close(stream);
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
        nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);
        nghttp2_option_set_no_auto_window_update(option, 1);
        nghttp2_option_set_no_closed_streams(option, 1);
        /* Go sends a value's outer spaces, and answers a reset by trying again for ever. */
        nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(option, 1);
        /* nghttp2 resets a response that browsers take, as for `keep-alive`. Streams check those.
         */
        nghttp2_option_set_no_http_messaging(option, self->conn.peer == HTTP_ORIGIN);
        nghttp2_option_set_max_send_header_block_length(option, SEND_BLOCK_MAX);
        made = (self->conn.peer == HTTP_CLIENT ? nghttp2_session_server_new3
                                               : nghttp2_session_client_new3)(
                   &self->conn.session, callbacks, self, option, &memory) == 0;
    }
    nghttp2_option_del(option);
    nghttp2_session_callbacks_del(callbacks);
    return made;
}

static bool announce_settings(const struct http2 *self)
{
    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, H2_STREAM_WINDOW},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, (uint32_t)http_limits_of(self->conn.peer).length},
        self->conn.peer == HTTP_CLIENT
            ? (nghttp2_settings_entry){NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, CLIENT_STREAMS_MAX}
            : (nghttp2_settings_entry){NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
    };
    nghttp2_session *session = self->conn.session;
    return nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, settings, COUNT_OF(settings)) == 0 &&
           nghttp2_session_set_local_window_size(session, NGHTTP2_FLAG_NONE, 0,
                                                 CONNECTION_WINDOW) == 0;
}

/* Nothing is received or sent after this. */
static void fail_connection(struct http2 *self, const char *problem)
{
    self->broken = true;
    for (struct h2_stream *stream = TAILQ_FIRST(&self->conn.streams), *next; stream;
         stream = next) {
        next = TAILQ_NEXT(stream, link);
        bool answered = stream->in.has_final_head || stream->in.head_count;
        bool is_unsent = self->conn.peer == HTTP_ORIGIN && !stream->out.head_written;
        enum channel_fault fault = answered ? FAULT_GONE : FAULT_UNANSWERED;
        h2_stream_fail(stream, is_unsent ? FAULT_REFUSED : fault, problem);
        h2_stream_close(stream);
    }
}

static void on_block_deadline(struct task *task)
{
    struct http2 *self = CONTAINER_OF(task, struct http2, block_deadline);
    fail_connection(self, "the fields were not finished within 10 seconds");
    task_wake(self->conn.conn_task);
}

struct http2 *http2_new(const struct http2_setup *setup)
{
    struct http2 *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (struct http2){
        .conn = {.peer = setup->peer, .scheme = setup->scheme, .conn_task = setup->conn_task},
        .socket = setup->stream,
        .budget = setup->budget,
        .input = BUFFER_UP_TO(setup->early.length + STREAM_READ_MAX),
        .block = h2_block_make(setup->peer),
    };
    TAILQ_INIT(&self->conn.streams);
    task_init(&self->block_deadline, setup->conn_task->loop, on_block_deadline);
    buffer_append(&self->input, setup->early);
    stream_set_owner(self->socket, setup->conn_task);
    task_wake(setup->conn_task);
    if (self->input.failed || !start_session(self) || !announce_settings(self))
        http2_free(&self);
    return self;
}

void http2_free(struct http2 **http2)
{
    struct http2 *self = *http2;
    if (!self)
        return;
    nghttp2_session_del(self->conn.session);
    for (struct h2_stream *stream = TAILQ_FIRST(&self->conn.streams), *next; stream;
         stream = next) {
        next = TAILQ_NEXT(stream, link);
        h2_stream_free(stream);
    }
    task_cancel(&self->block_deadline);
    h2_block_release(&self->block);
    buffer_release(&self->input);
    free(self);
    *http2 = NULL;
}

bool http2_receive(struct http2 *http2)
{
    if (http2->broken)
        return false;
    int32_t latest = nghttp2_session_get_last_proc_stream_id(http2->conn.session);
    enum io state = stream_read(http2->socket, &http2->input);
    struct slice input = buffer_view(&http2->input);
    ssize_t result = input.length
                         ? nghttp2_session_mem_recv(http2->conn.session,
                                                    (const uint8_t *)input.data, input.length)
                         : 0;
    buffer_release(&http2->input);

    if (result < 0)
        fail_connection(http2, nghttp2_strerror((int)result));
    else if (state == IO_CLOSED || state == IO_FAILED)
        fail_connection(http2, stream_problem(http2->socket));
    else if (http2->amid_block && !task_is_delayed(&http2->block_deadline))
        task_wake_after(&http2->block_deadline, HTTP_HEAD_DEADLINE_MS);
    return nghttp2_session_get_last_proc_stream_id(http2->conn.session) != latest;
}

static void send_frames(struct http2 *self)
{
    nghttp2_session *session = self->conn.session;
    ssize_t size = 0;
    for (const uint8_t *bytes = NULL;
         stream_has_credit(self->socket) && (size = nghttp2_session_mem_send(session, &bytes)) > 0;)
        buffer_append(stream_output(self->socket),
                      (struct slice){(const char *)bytes, (size_t)size});

    /* An origin that has stopped reading is read to its end, for its answer or its GOAWAY. */
    if (size < 0)
        fail_connection(self, nghttp2_strerror((int)size));
    else if (stream_output_failed(self->socket) && self->conn.peer == HTTP_CLIENT)
        fail_connection(self, stream_problem(self->socket));
    else if (nghttp2_session_get_outbound_queue_size(session) > QUEUED_FRAMES_MAX)
        fail_connection(self, "the peer sends frames and does not read the answers");
    else if (!nghttp2_session_want_read(session) && !nghttp2_session_want_write(session))
        fail_connection(self, "the HTTP/2 connection was ended");
}

enum http2_state http2_send(struct http2 *http2)
{
    if (!http2->broken)
        send_frames(http2);
    if (http2->conn.lent_count)
        return HTTP2_LENT;
    return http2->broken ? HTTP2_FINISHED : HTTP2_IDLE;
}

struct channel *http2_next_request(struct http2 *http2)
{
    /* Streams are lent in order, so those that wait are at the end. */
    struct h2_stream *oldest = NULL;
    struct h2_stream *stream;
    TAILQ_FOREACH_REVERSE(stream, &http2->conn.streams, h2_streams, link)
    {
        if (stream->ownership != H2_STREAM_WAITING)
            break;
        oldest = stream;
    }
    return oldest && h2_stream_has_event(oldest) ? &oldest->channel : NULL;
}

struct channel *http2_open(struct http2 *http2, struct task *owner, struct budget *budget)
{
    nghttp2_session *session = http2->conn.session;
    size_t count = http2->conn.stream_count;
    if (http2->broken || stream_output_failed(http2->socket) ||
        !nghttp2_session_check_request_allowed(session) || count >= ORIGIN_STREAMS_MAX ||
        count >=
            nghttp2_session_get_remote_settings(session, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS))
        return NULL;
    struct h2_stream *stream = h2_stream_new(&http2->conn, 0, budget);
    if (!stream)
        return NULL;
    channel_set_owner(&stream->channel, owner);
    return &stream->channel;
}

void http2_retire(struct http2 *http2)
{
    nghttp2_session *session = http2->conn.session;
    if (!http2->retired && !http2->broken)
        (void)nghttp2_submit_goaway(session, NGHTTP2_FLAG_NONE,
                                    nghttp2_session_get_last_proc_stream_id(session),
                                    NGHTTP2_NO_ERROR, NULL, 0);
    http2->retired = true;
}

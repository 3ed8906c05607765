#include "proxy/http/http1.h"

#include <stdlib.h>

#include "proxy/http/http1_reader.h"

enum {
    /* A client that has closed its direction may have left, or may be waiting for its answer. */
    HALF_CLOSE_TIMEOUT_MS = 1000,
};

/* Writing a message. */

static void write_field(struct buffer *out, struct slice name, struct slice value)
{
    buffer_append(out, name);
    buffer_append(out, SLICE(": "));
    buffer_append(out, value);
    buffer_append(out, SLICE("\r\n"));
}

static void write_framing(const struct http_head *head, struct slice name, struct buffer *out)
{
    buffer_append(out, name);
    buffer_append(out, SLICE(": "));
    if (head->body == HTTP_BODY_SIZED)
        buffer_append_number(out, head->length);
    else
        buffer_append(out, SLICE("chunked"));
    buffer_append(out, SLICE("\r\n"));
}

/* `framing` names the field that frames the body, or is empty. It keeps its place and spelling. */
static void write_fields(const struct http_head *head, struct slice framing, struct buffer *out)
{
    bool length_is_data = http_length_is_descriptive(head);
    for (size_t i = 0; i < head->field_count; i++) {
        const struct field *field = &head->fields[i];
        if (framing.length && slice_equal_nocase(field->name, framing)) {
            write_framing(head, field->name, out);
            framing.length = 0;
        } else if (!slice_equal_nocase(field->name, SLICE("Transfer-Encoding")) &&
                   (length_is_data || !slice_equal_nocase(field->name, SLICE("Content-Length")))) {
            write_field(out, field->name, field->value);
        }
    }
    if (framing.length)
        write_framing(head, framing, out);
    if (http_find(head, SLICE("TE")))
        write_field(out, SLICE("Connection"), SLICE("TE")); /* RFC 9110 section 10.1.4 */
}

/* Returns the name of the field that announces the choice. */
static struct slice choose_framing(struct http1_writer *writer, const struct http_head *head)
{
    if (head->body != HTTP_BODY_STREAMED) {
        writer->framing = HTTP1_BY_LENGTH;
        writer->remaining = head->body == HTTP_BODY_SIZED ? head->length : 0;
        return head->body == HTTP_BODY_SIZED ? SLICE("Content-Length") : SLICE("");
    }
    writer->framing = writer->old_peer ? HTTP1_BY_CLOSE : HTTP1_BY_CHUNKS;
    writer->last |= writer->old_peer;
    return writer->old_peer ? SLICE("") : SLICE("Transfer-Encoding");
}

void http1_write_head(struct http1_writer *writer, const struct http_head *head, struct buffer *out)
{
    writer->begun = !http_is_interim(head);
    if (!writer->begun && writer->old_peer)
        return;
    if (head->status) {
        buffer_append(out, SLICE("HTTP/1.1 "));
        buffer_append_number(out, head->status);
        buffer_append_byte(out, ' ');
        /* HTTP/2 has no phrases, and some HTTP/1 clients show their users little else. */
        buffer_append(out, head->version == HTTP_2 ? slice_of(http_status_phrase(head->status))
                                                   : head->phrase);
        buffer_append(out, SLICE("\r\n"));
    } else {
        buffer_append(out, head->method);
        buffer_append_byte(out, ' ');
        buffer_append(out, head->target);
        buffer_append(out, SLICE(" HTTP/1.1\r\n"));
    }
    write_fields(head, choose_framing(writer, head), out);
    if (writer->begun && (writer->last || writer->old_peer))
        write_field(out, SLICE("Connection"), writer->last ? SLICE("close") : SLICE("keep-alive"));
    buffer_append(out, SLICE("\r\n"));
}

bool http1_open_data(struct http1_writer *writer, size_t length, struct buffer *out)
{
    if (writer->framing == HTTP1_BY_CHUNKS)
        buffer_printf(out, "%zx\r\n", length);
    if (writer->framing != HTTP1_BY_LENGTH)
        return true;
    writer->overrun |= length > writer->remaining;
    if (!writer->overrun)
        writer->remaining -= length;
    return !writer->overrun;
}

void http1_close_data(const struct http1_writer *writer, struct buffer *out)
{
    if (writer->framing == HTTP1_BY_CHUNKS)
        buffer_append(out, SLICE("\r\n"));
}

void http1_write_end(struct http1_writer *writer, const struct http_head *trailers,
                     struct buffer *out)
{
    writer->ended = !writer->remaining && !writer->overrun;
    if (writer->framing != HTTP1_BY_CHUNKS)
        return;
    buffer_append(out, SLICE("0\r\n"));
    for (size_t i = 0; trailers && i < trailers->field_count; i++)
        write_field(out, trailers->fields[i].name, trailers->fields[i].value);
    buffer_append(out, SLICE("\r\n"));
}

/* The connection and its channel. */

/* What starts afresh with each exchange. */
struct http1_cycle {
    struct budget *budget;
    struct http1_reader *reader;
    struct http1_writer writer;
    bool asked_for_head;
    bool tunnel_asked;
    bool body_withheld; /* the client waits for a 100 that it has not had */
    bool body_sent;
    bool body_uninvited; /* we have asked the origin for a 100, and not had it */
    bool fields_timed;
    bool upgraded;
    bool returned;
    bool timed_out;
    bool input_ended;
    bool left_with_all;
};

struct http1 {
    struct channel channel;
    enum http_peer peer;
    struct stream *stream;
    struct buffer input;
    struct task *conn_task;
    struct task *owner;
    struct task deadline; /* for fields that have begun, or a client that may have left */
    bool retired;
    struct http1_cycle cycle;
};

static struct http1 *http1_of(struct channel *channel)
{
    return CONTAINER_OF(channel, struct http1, channel);
}

static void set_owner(struct channel *channel, struct task *owner)
{
    struct http1 *self = http1_of(channel);
    self->owner = owner;
    stream_set_owner(self->stream, owner);
}

static void on_deadline(struct task *task)
{
    struct http1 *self = CONTAINER_OF(task, struct http1, deadline);
    if (self->cycle.reader && http1_reader_is_amid_fields(self->cycle.reader))
        http1_reader_fail(self->cycle.reader, FAULT_TOO_SLOW,
                          "the fields were not finished within 10 seconds");
    else
        self->cycle.timed_out = true;
    task_wake(self->owner);
}

static enum io fill_input(struct http1 *self)
{
    enum io result = stream_read(self->stream, &self->input);
    if (!buffer_length(&self->input))
        buffer_release(&self->input);
    if ((result == IO_CLOSED || result == IO_FAILED) && !self->cycle.input_ended) {
        self->cycle.input_ended = true;
        self->cycle.left_with_all =
            stream_is_flushed(self->stream) && !stream_output_failed(self->stream);
    }
    return result;
}

static bool start_reader(struct http1 *self)
{
    enum http1_expecting expecting = self->peer == HTTP_CLIENT    ? HTTP1_EXPECT_REQUEST
                                     : self->cycle.asked_for_head ? HTTP1_EXPECT_RESPONSE_TO_HEAD
                                                                  : HTTP1_EXPECT_RESPONSE;
    self->cycle.reader = http1_reader_new(expecting, &self->input);
    if (self->cycle.reader)
        http1_reader_set_budget(self->cycle.reader, self->cycle.budget);
    return self->cycle.reader != NULL;
}

/*
 * Some servers leave a body unread, and then take it for the start of the next request. An agent
 * could so make our next request, with its secret, the tail of one of its own. A connection is
 * therefore reused after a body only if the method usually has one, any Expect was answered with a
 * 100, and the status was a success.
 */
static void prepare_request(struct http1 *self, const struct http_head *request)
{
    struct http1_cycle *cycle = &self->cycle;
    cycle->asked_for_head = slice_equal(request->method, SLICE("HEAD"));
    cycle->body_sent = http_has_content(request);
    cycle->body_uninvited = cycle->body_sent && http_find(request, SLICE("Expect"));
    self->retired |= cycle->body_sent && !http_method_takes_content(request->method);
    /* To a server that folds case, `connect` opens a tunnel. */
    self->retired |= slice_equal_nocase(request->method, SLICE("CONNECT"));
}

static void note_response(struct http1 *self, const struct http_head *response)
{
    struct http1_cycle *cycle = &self->cycle;
    if (response->status == 100)
        cycle->body_uninvited = false;
    else if (!http_is_interim(response))
        self->retired |= cycle->body_uninvited || (cycle->body_sent && response->status >= 300);
}

static struct channel_event peek(struct channel *channel)
{
    struct http1 *self = http1_of(channel);
    struct http1_cycle *cycle = &self->cycle;
    if (!cycle->reader && !buffer_length(&self->input) && fill_input(self) == IO_WAIT)
        return (struct channel_event){.kind = CHANNEL_NOTHING};
    if (!cycle->reader && !start_reader(self))
        return (struct channel_event){.kind = CHANNEL_FAILED, .problem = "out of memory"};

    struct channel_event event = http1_reader_peek(cycle->reader);
    while (event.kind == CHANNEL_NOTHING) {
        enum io result = fill_input(self);
        if (result == IO_WAIT)
            break;
        if (result != IO_OK)
            http1_reader_input_ended(cycle->reader, result, stream_problem(self->stream));
        event = http1_reader_peek(cycle->reader);
    }
    bool amid_fields = http1_reader_is_amid_fields(cycle->reader);
    if (amid_fields && !cycle->fields_timed)
        task_wake_after(&self->deadline, HTTP_HEAD_DEADLINE_MS);
    else if (!amid_fields && cycle->fields_timed)
        task_cancel(&self->deadline);
    cycle->fields_timed = amid_fields;

    const struct http_head *head = event.kind == CHANNEL_HEAD ? event.head : NULL;
    if (head && self->peer == HTTP_CLIENT) {
        cycle->writer.old_peer = head->version == HTTP_1_0;
        cycle->tunnel_asked = slice_equal(head->method, SLICE("CONNECT"));
        cycle->body_withheld =
            http_has_content(head) && http_lists(head, SLICE("Expect"), SLICE("100-continue"));
    } else if (head) {
        note_response(self, head);
    } else if (event.kind != CHANNEL_NOTHING) {
        cycle->body_withheld = false;
    }
    return event;
}

static void take(struct channel *channel, size_t size)
{
    http1_reader_take(http1_of(channel)->cycle.reader, size);
}

static bool has_credit(struct channel *channel)
{
    return stream_has_credit(http1_of(channel)->stream);
}

static bool has_read_all(struct http1 *self)
{
    return self->cycle.reader && http1_reader_peek(self->cycle.reader).kind == CHANNEL_END;
}

static bool is_flushed(struct channel *channel)
{
    struct http1 *self = http1_of(channel);
    /* Once an early answer has ended, nobody else reads the handshake that our output waits for. */
    if (self->peer == HTTP_ORIGIN && stream_is_renegotiating(self->stream) && has_read_all(self))
        (void)fill_input(self);
    return stream_is_flushed(self->stream);
}

static bool is_gone(struct channel *channel)
{
    struct http1 *self = http1_of(channel);
    if (stream_output_failed(self->stream) || self->cycle.timed_out)
        return true;
    if (self->peer == HTTP_ORIGIN || self->cycle.upgraded || !has_read_all(self) ||
        buffer_length(&self->input) >= HTTP_HEAD_MAX)
        return false;

    /* Only reading on, into any pipelined request, shows that a client has hung up. */
    enum io result = fill_input(self);
    if (result == IO_CLOSED && stream_is_flushed(self->stream) && !task_is_delayed(&self->deadline))
        task_wake_after(&self->deadline, HALF_CLOSE_TIMEOUT_MS);
    return result == IO_FAILED;
}

static bool left_with_all(struct channel *channel)
{
    return http1_of(channel)->cycle.left_with_all;
}

static void prepare_response(struct http1 *self, const struct http_head *response)
{
    struct http1_cycle *cycle = &self->cycle;
    if (response->status == 100)
        cycle->body_withheld = false;
    if (cycle->tunnel_asked && response->status == 200)
        cycle->writer.old_peer = false; /* a tunnel stays open in any version, and unannounced */
    else if (!http_is_interim(response))
        cycle->writer.last = self->retired || response->ends_connection || cycle->body_withheld ||
                             !cycle->reader || !http1_reader_keeps_alive(cycle->reader);
}

static void send_head(struct channel *channel, const struct http_head *head)
{
    struct http1 *self = http1_of(channel);
    if (self->peer == HTTP_CLIENT)
        prepare_response(self, head);
    else
        prepare_request(self, head);
    http1_write_head(&self->cycle.writer, head, stream_output(self->stream));
}

static void send_data(struct channel *channel, struct slice data)
{
    struct http1 *self = http1_of(channel);
    self->cycle.left_with_all = false;
    if (self->peer == HTTP_CLIENT && has_read_all(self))
        task_cancel(&self->deadline);
    if (!http1_open_data(&self->cycle.writer, data.length, stream_output(self->stream)))
        return;
    stream_write(self->stream, data);
    http1_close_data(&self->cycle.writer, stream_output(self->stream));
}

static void send_end(struct channel *channel, const struct http_head *trailers)
{
    struct http1 *self = http1_of(channel);
    http1_write_end(&self->cycle.writer, trailers, stream_output(self->stream));
    if (self->cycle.upgraded)
        stream_finish(self->stream);
}

static bool upgrade(struct channel *channel)
{
    struct http1 *self = http1_of(channel);
    struct http1_cycle *cycle = &self->cycle;
    if (!cycle->reader && !start_reader(self))
        return false;
    http1_reader_upgrade(cycle->reader);
    cycle->writer = (struct http1_writer){.framing = HTTP1_BY_CLOSE, .begun = true, .last = true};
    cycle->upgraded = true;
    return true;
}

static void close_channel(struct channel *channel)
{
    struct http1 *self = http1_of(channel);
    self->cycle.returned = true;
    self->cycle.budget = NULL;
    if (self->cycle.reader)
        http1_reader_set_budget(self->cycle.reader, NULL);
    if (!self->cycle.writer.ended && self->cycle.writer.framing == HTTP1_BY_CLOSE)
        stream_reset_on_close(self->stream);
    set_owner(channel, self->conn_task);
    task_wake(self->conn_task);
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
    .upgrade = upgrade,
    .close = close_channel,
};

struct http1 *http1_new(enum http_peer peer, struct stream *stream, struct slice early,
                        struct task *conn_task)
{
    struct http1 *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (struct http1){
        .channel = {&methods},
        .peer = peer,
        .stream = stream,
        .input = BUFFER_UP_TO(http_limits_of(peer).length + STREAM_READ_MAX),
        .conn_task = conn_task,
    };
    task_init(&self->deadline, conn_task->loop, on_deadline);
    set_owner(&self->channel, conn_task);
    buffer_append(&self->input, early);
    if (self->input.failed)
        http1_free(&self);
    return self;
}

void http1_free(struct http1 **http1)
{
    struct http1 *self = *http1;
    if (!self)
        return;
    task_cancel(&self->deadline);
    http1_reader_free(&self->cycle.reader);
    buffer_release(&self->input);
    free(self);
    *http1 = NULL;
}

/* Most clients send all of a body before they read an answer, so it has to be taken from them. */
static enum channel_event_kind discard_request(struct http1 *self)
{
    struct channel_event event = peek(&self->channel);
    for (; event.kind == CHANNEL_HEAD || event.kind == CHANNEL_DATA; event = peek(&self->channel))
        take(&self->channel, event.data.length);
    return event.kind;
}

enum http1_state http1_poll(struct http1 *http1)
{
    struct http1_cycle *cycle = &http1->cycle;
    if (http1->owner != http1->conn_task)
        return HTTP1_LENT;
    if (!cycle->returned)
        return HTTP1_READY;
    if (!cycle->writer.ended || stream_output_failed(http1->stream))
        return HTTP1_BROKEN;
    if (cycle->writer.last)
        return HTTP1_FINISHED;

    if (http1->peer == HTTP_CLIENT && discard_request(http1) == CHANNEL_NOTHING)
        return HTTP1_DISCARDING;
    bool keeps_alive =
        has_read_all(http1) && (cycle->tunnel_asked || http1_reader_keeps_alive(cycle->reader));
    if (!keeps_alive || http1->retired)
        return HTTP1_FINISHED;

    task_cancel(&http1->deadline);
    http1_reader_free(&cycle->reader);
    *cycle = (struct http1_cycle){0};
    return HTTP1_READY;
}

struct channel *http1_channel(struct http1 *http1, struct budget *budget)
{
    http1->cycle.budget = budget;
    return &http1->channel;
}

bool http1_is_quiet(struct http1 *http1)
{
    return !buffer_length(&http1->input) && fill_input(http1) == IO_WAIT;
}

struct slice http1_unread(const struct http1 *http1)
{
    return buffer_view(&http1->input);
}

void http1_retire(struct http1 *http1)
{
    http1->retired = true;
}

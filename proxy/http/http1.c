#include "proxy/http/http1.h"

#include <stdlib.h>

#include "proxy/http/http1_reader.h"
#include "proxy/http/http1_writer.h"

enum {
    /* A client that has closed its direction may have left, or may be waiting for its answer. */
    HALF_CLOSE_PATIENCE_MS = 1000,
};

/* What starts afresh with each exchange. */
struct turn {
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
    struct task *keeper;
    struct task *owner;
    struct task deadline; /* for fields that have begun, or a client that may have left */
    bool retired;
    struct turn turn;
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
    if (self->turn.reader && http1_reader_is_amid_fields(self->turn.reader))
        http1_reader_fail(self->turn.reader, FAULT_TOO_SLOW,
                          "the fields were not finished within 10 seconds");
    else
        self->turn.timed_out = true;
    task_wake(self->owner);
}

static enum io fill_input(struct http1 *self)
{
    enum io result = stream_read(self->stream, &self->input);
    if (!buffer_length(&self->input))
        buffer_release(&self->input);
    if ((result == IO_CLOSED || result == IO_FAILED) && !self->turn.input_ended) {
        self->turn.input_ended = true;
        self->turn.left_with_all =
            stream_is_flushed(self->stream) && !stream_output_failed(self->stream);
    }
    return result;
}

static bool start_reader(struct http1 *self)
{
    enum http1_expecting expecting = self->peer == HTTP_CLIENT   ? HTTP1_EXPECT_REQUEST
                                     : self->turn.asked_for_head ? HTTP1_EXPECT_RESPONSE_TO_HEAD
                                                                 : HTTP1_EXPECT_RESPONSE;
    self->turn.reader = http1_reader_new(expecting, &self->input);
    if (self->turn.reader)
        http1_reader_set_budget(self->turn.reader, self->turn.budget);
    return self->turn.reader != NULL;
}

static struct channel_event read_event(struct http1 *self)
{
    struct http1_reader *reader = self->turn.reader;
    for (;;) {
        struct channel_event event = http1_reader_peek(reader);
        enum io result = event.kind == CHANNEL_NOTHING ? fill_input(self) : IO_WAIT;
        if (result == IO_WAIT)
            return event;
        if (result != IO_OK)
            http1_reader_input_ended(reader, result, stream_problem(self->stream));
    }
}

static void note_request(struct turn *turn, const struct http_head *head)
{
    turn->writer.old_peer = head->version == HTTP_1_0;
    turn->tunnel_asked = slice_equal(head->method, SLICE("CONNECT"));
    turn->body_withheld =
        http_has_content(head) && http_lists(head, SLICE("Expect"), SLICE("100-continue"));
}

/*
 * Some servers leave a body unread, and take it for the start of the next request: one that could
 * carry a secret. So a connection outlives a body only if that was usual, invited and accepted.
 */
static void prepare_request(struct http1 *self, const struct http_head *request)
{
    struct turn *turn = &self->turn;
    turn->asked_for_head = slice_equal(request->method, SLICE("HEAD"));
    turn->body_sent = http_has_content(request);
    turn->body_uninvited = turn->body_sent && http_find(request, SLICE("Expect"));
    self->retired |= turn->body_sent && !http_method_takes_content(request->method);
    /* To a server that folds case, `connect` opens a tunnel. */
    self->retired |= slice_equal_nocase(request->method, SLICE("CONNECT"));
}

static void note_response(struct http1 *self, const struct http_head *response)
{
    struct turn *turn = &self->turn;
    if (response->status == 100)
        turn->body_uninvited = false;
    else if (!http_is_interim(response))
        self->retired |= turn->body_uninvited || (turn->body_sent && response->status >= 300);
}

static struct channel_event peek(struct channel *channel)
{
    struct http1 *self = http1_of(channel);
    struct turn *turn = &self->turn;
    if (!turn->reader && !buffer_length(&self->input) && fill_input(self) == IO_WAIT)
        return (struct channel_event){.kind = CHANNEL_NOTHING};
    if (!turn->reader && !start_reader(self))
        return (struct channel_event){.kind = CHANNEL_FAILED, .problem = "out of memory"};

    struct channel_event event = read_event(self);
    bool amid_fields = http1_reader_is_amid_fields(turn->reader);
    if (amid_fields && !turn->fields_timed)
        task_wake_after(&self->deadline, HTTP_HEAD_DEADLINE_MS);
    else if (!amid_fields && turn->fields_timed)
        task_cancel(&self->deadline);
    turn->fields_timed = amid_fields;

    if (event.kind == CHANNEL_HEAD && self->peer == HTTP_CLIENT)
        note_request(turn, event.head);
    else if (event.kind == CHANNEL_HEAD)
        note_response(self, event.head);
    else if (event.kind != CHANNEL_NOTHING)
        turn->body_withheld = false;
    return event;
}

static void take(struct channel *channel, size_t size)
{
    http1_reader_take(http1_of(channel)->turn.reader, size);
}

static bool has_credit(struct channel *channel)
{
    return stream_has_credit(http1_of(channel)->stream);
}

static bool has_read_all(struct http1 *self)
{
    return self->turn.reader && http1_reader_peek(self->turn.reader).kind == CHANNEL_END;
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
    if (stream_output_failed(self->stream) || self->turn.timed_out)
        return true;
    if (self->peer == HTTP_ORIGIN || self->turn.upgraded || !has_read_all(self) ||
        buffer_length(&self->input) >= HTTP_HEAD_MAX)
        return false;

    /* Only reading on, into any pipelined request, shows that a client has hung up. */
    enum io result = fill_input(self);
    if (result == IO_CLOSED && stream_is_flushed(self->stream) && !task_is_delayed(&self->deadline))
        task_wake_after(&self->deadline, HALF_CLOSE_PATIENCE_MS);
    return result == IO_FAILED;
}

static bool left_with_all(struct channel *channel)
{
    return http1_of(channel)->turn.left_with_all;
}

static void prepare_response(struct http1 *self, const struct http_head *response)
{
    struct turn *turn = &self->turn;
    if (response->status == 100)
        turn->body_withheld = false;
    if (turn->tunnel_asked && response->status == 200)
        turn->writer.old_peer = false; /* a tunnel stays open in any version, and unannounced */
    else if (!http_is_interim(response))
        turn->writer.last = self->retired || response->ends_connection || turn->body_withheld ||
                            !turn->reader || !http1_reader_keeps_alive(turn->reader);
}

static void send_head(struct channel *channel, const struct http_head *head)
{
    struct http1 *self = http1_of(channel);
    if (self->peer == HTTP_CLIENT)
        prepare_response(self, head);
    else
        prepare_request(self, head);
    http1_write_head(&self->turn.writer, head, stream_output(self->stream));
}

static void send_data(struct channel *channel, struct slice data)
{
    struct http1 *self = http1_of(channel);
    self->turn.left_with_all = false;
    if (self->peer == HTTP_CLIENT && has_read_all(self))
        task_cancel(&self->deadline);
    if (!http1_open_data(&self->turn.writer, data.length, stream_output(self->stream)))
        return;
    stream_write(self->stream, data);
    http1_close_data(&self->turn.writer, stream_output(self->stream));
}

static void send_end(struct channel *channel, const struct http_head *trailers)
{
    struct http1 *self = http1_of(channel);
    http1_write_end(&self->turn.writer, trailers, stream_output(self->stream));
    if (self->turn.upgraded)
        stream_finish(self->stream);
}

static bool upgrade(struct channel *channel)
{
    struct http1 *self = http1_of(channel);
    struct turn *turn = &self->turn;
    if (!turn->reader && !start_reader(self))
        return false;
    http1_reader_upgrade(turn->reader);
    turn->writer = (struct http1_writer){.framing = HTTP1_BY_CLOSE, .begun = true, .last = true};
    turn->upgraded = true;
    return true;
}

static void give_back(struct channel *channel)
{
    struct http1 *self = http1_of(channel);
    self->turn.returned = true;
    self->turn.budget = NULL;
    if (self->turn.reader)
        http1_reader_set_budget(self->turn.reader, NULL);
    if (!self->turn.writer.ended && self->turn.writer.framing == HTTP1_BY_CLOSE)
        stream_spoil(self->stream);
    set_owner(channel, self->keeper);
    task_wake(self->keeper);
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
    .close = give_back,
};

struct http1 *http1_new(enum http_peer peer, struct stream *stream, struct slice early,
                        struct task *keeper)
{
    struct http1 *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (struct http1){
        .channel = {&methods},
        .peer = peer,
        .stream = stream,
        .input = BUFFER_UP_TO(http_limits_of(peer).length + STREAM_READ_MAX),
        .keeper = keeper,
    };
    task_init(&self->deadline, keeper->loop, on_deadline);
    set_owner(&self->channel, keeper);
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
    http1_reader_free(&self->turn.reader);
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

enum http1_state http1_settle(struct http1 *http1)
{
    struct turn *turn = &http1->turn;
    if (http1->owner != http1->keeper)
        return HTTP1_LENT;
    if (!turn->returned)
        return HTTP1_READY;
    if (!turn->writer.ended || stream_output_failed(http1->stream))
        return HTTP1_BROKEN;
    if (turn->writer.last)
        return HTTP1_SPENT;

    if (http1->peer == HTTP_CLIENT && discard_request(http1) == CHANNEL_NOTHING)
        return HTTP1_SETTLING;
    bool keeps_alive =
        has_read_all(http1) && (turn->tunnel_asked || http1_reader_keeps_alive(turn->reader));
    if (!keeps_alive || http1->retired)
        return HTTP1_SPENT;

    task_cancel(&http1->deadline);
    http1_reader_free(&turn->reader);
    *turn = (struct turn){0};
    return HTTP1_READY;
}

struct channel *http1_channel(struct http1 *http1)
{
    return &http1->channel;
}

struct channel *http1_open(struct http1 *http1, struct budget *budget)
{
    http1->turn.budget = budget;
    return &http1->channel;
}

bool http1_is_quiet(struct http1 *http1)
{
    return !buffer_length(&http1->input) && fill_input(http1) == IO_WAIT;
}

struct slice http1_surplus(const struct http1 *http1)
{
    return buffer_view(&http1->input);
}

void http1_retire(struct http1 *http1)
{
    http1->retired = true;
}

/* One connection to the console, around its requests. */
#include <stdlib.h>
#include <unistd.h>

#include "proxy/base/clock.h"
#include "proxy/console/internal.h"
#include "proxy/net/tls.h"

/* From the start of each phase. 0 where the wait is for keyd, or a request keeps its own time. */
static const int64_t timeout_ms[CONSOLE_CLOSED + 1] = {
    [CONSOLE_SNIFFING] = 10 * 1000L,  [CONSOLE_CERTIFYING] = 500,
    [CONSOLE_HANDSHAKE] = 10 * 1000L, [CONSOLE_IDLE] = 30 * 1000L,
    [CONSOLE_CLOSING] = 10 * 1000L,
};

void console_conn_free(struct console_conn *conn)
{
    console_call_release(conn);
    http1_free(&conn->http1);
    stream_free(&conn->stream);
    task_cancel(&conn->task);
    task_cancel(&conn->deadline);
    TAILQ_REMOVE(&conn->console->conns, conn, link);
    conn->console->conn_count--;
    free(conn);
}

static enum console_phase enter_http(struct console_conn *conn)
{
    conn->http1 = http1_new(HTTP_CLIENT, conn->stream, SLICE(""), &conn->task);
    return conn->http1 ? CONSOLE_IDLE : CONSOLE_CLOSED;
}

/* Plain HTTP is read only so that it can be told what is wrong. */
static enum console_phase sniff(struct console_conn *conn)
{
    SCOPED(buffer_release) struct buffer early = BUFFER_UP_TO(STREAM_READ_MAX);
    enum io state = stream_read(conn->stream, &early);
    if (state != IO_OK)
        return state == IO_WAIT ? CONSOLE_SNIFFING : CONSOLE_CLOSED;
    conn->has_tls = hello_starts(buffer_view(&early));
    if (!stream_unread(conn->stream, buffer_view(&early)))
        return CONSOLE_CLOSED;
    return conn->has_tls ? CONSOLE_CERTIFYING : enter_http(conn);
}

static enum console_phase start_tls(struct console_conn *conn)
{
    SCOPED(buffer_release) struct buffer early = BUFFER_UP_TO(STREAM_READ_MAX);
    return stream_read(conn->stream, &early) == IO_OK &&
                   stream_start_tls(conn->stream,
                                    console_certificate_accept(conn->console->certificate),
                                    buffer_view(&early))
               ? CONSOLE_HANDSHAKE
               : CONSOLE_CLOSED;
}

static enum console_phase certify(struct console_conn *conn)
{
    return console_certificate_is_current(conn->console->certificate, &conn->awaited_stamp)
               ? start_tls(conn)
               : CONSOLE_CERTIFYING;
}

static enum console_phase shake_hands(struct console_conn *conn)
{
    enum io state = stream_handshake(conn->stream);
    if (state == IO_OK)
        return enter_http(conn);
    return state == IO_WAIT ? CONSOLE_HANDSHAKE : CONSOLE_CLOSED;
}

static enum console_phase await_request(struct console_conn *conn)
{
    enum http1_state state = http1_poll(conn->http1);
    if (state == HTTP1_FINISHED || state == HTTP1_BROKEN)
        return state == HTTP1_FINISHED ? CONSOLE_CLOSING : CONSOLE_CLOSED;
    struct channel *channel = http1_channel(conn->http1, NULL);
    /* A client that pipelines requests and reads no answers gets no further. */
    if (state != HTTP1_READY || !channel_has_credit(channel))
        return CONSOLE_IDLE;
    struct channel_event event = channel_peek(channel);
    if (event.kind == CHANNEL_NOTHING)
        return CONSOLE_IDLE;
    if (event.kind == CHANNEL_FAILED && event.fault == FAULT_UNANSWERED)
        return CONSOLE_CLOSING;
    task_wake_after(&conn->deadline, timeout_ms[CONSOLE_IDLE]);
    return console_call_begin(conn, channel, event);
}

/* Closing on unread input sends a reset, which can overtake our last answer (RFC 9112 9.6). */
static enum console_phase linger(struct console_conn *conn)
{
    SCOPED(buffer_release) struct buffer unwanted = BUFFER_UP_TO(STREAM_READ_MAX);
    enum io state = stream_read(conn->stream, &unwanted);
    return stream_is_flushed(conn->stream) && (state == IO_CLOSED || state == IO_FAILED)
               ? CONSOLE_CLOSED
               : CONSOLE_CLOSING;
}

static enum console_phase next_phase(struct console_conn *conn)
{
    switch (conn->phase) {
    case CONSOLE_SNIFFING:
        return sniff(conn);
    case CONSOLE_CERTIFYING:
        return certify(conn);
    case CONSOLE_HANDSHAKE:
        return shake_hands(conn);
    case CONSOLE_IDLE:
        return await_request(conn);
    case CONSOLE_CLOSING:
        return linger(conn);
    default:
        return console_call_advance(conn);
    }
}

/* It may free the connection. */
static void enter(struct console_conn *conn, enum console_phase phase)
{
    conn->phase = phase;
    if (conn->is_known)
        conn->active_ms = clock_steady_ms();
    if (phase == CONSOLE_CLOSED) {
        console_conn_free(conn);
        return;
    }
    if (phase == CONSOLE_CLOSING) {
        http1_free(&conn->http1);
        stream_finish(conn->stream);
    }
    if (timeout_ms[phase])
        task_wake_after(&conn->deadline, timeout_ms[phase]);
    task_wake(&conn->task);
}

static void run(struct task *task)
{
    struct console_conn *conn = CONTAINER_OF(task, struct console_conn, task);
    enum console_phase next = next_phase(conn);
    if (next != conn->phase)
        enter(conn, next);
}

/* If keyd is slow to say whether the CA has changed, the certificate at hand will do. */
static void on_deadline(struct task *task)
{
    struct console_conn *conn = CONTAINER_OF(task, struct console_conn, deadline);
    if (conn->phase == CONSOLE_CERTIFYING)
        enter(conn, start_tls(conn));
    else
        enter(conn, console_call_time_out(conn));
}

void console_conn_start(struct console *console, int fd, const struct ip *peer)
{
    struct console_conn *conn = malloc(sizeof *conn);
    if (!conn) {
        close(fd);
        return;
    }
    const int64_t now_ms = clock_steady_ms();
    *conn = (struct console_conn){console, *peer, .opened_ms = now_ms, .active_ms = now_ms};
    task_init(&conn->task, console->loop, run);
    task_init(&conn->deadline, console->loop, on_deadline);
    conn->task.party = ip_source(peer);
    TAILQ_INSERT_TAIL(&console->conns, conn, link);
    console->conn_count++;
    conn->stream = stream_new(fd, &conn->task);
    if (!conn->stream)
        enter(conn, CONSOLE_CLOSED);
    else
        enter(conn, console->certificate ? CONSOLE_SNIFFING : enter_http(conn));
}

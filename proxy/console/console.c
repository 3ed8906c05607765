#include "proxy/console/console.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proxy/api/route.h"
#include "proxy/console/answer.h"
#include "proxy/console/outflow.h"
#include "proxy/http/http1.h"
#include "proxy/ipc/peer.h"

enum {
    CONNS_MAX = 64,
    STREAMS_MAX = CONNS_MAX / 2,
    ACCEPTS_PER_TURN = 64,
    IDLE_MS = 30 * 1000,
};

/* One connection. */
struct console_conn {
    struct console *console;
    struct endpoint peer;
    struct task task, deadline;
    struct stream *stream;
    struct http1 *http1;
    /* While a request is being answered. */
    struct channel *channel;
    const struct http_head *request;
    struct ipc_request *query; /* while its body is being read */
    struct job *job;
    struct outflow *outflow; /* of the job's answer */
    bool is_streaming;
    TAILQ_ENTRY(console_conn) link;
};

struct console {
    struct loop *loop;
    struct console_site site;
    struct listener *listener;
    struct task accept_task;
    const int *channels;
    struct job_runner *queues[QUEUE_COUNT];
    TAILQ_HEAD(, console_conn) conns; /* oldest first */
    size_t conn_count;
};

static void conn_free(struct console_conn *conn)
{
    outflow_free(&conn->outflow);
    job_free(&conn->job);
    ipc_request_free(&conn->query);
    channel_close(&conn->channel);
    http1_free(&conn->http1);
    stream_free(&conn->stream);
    task_cancel(&conn->task);
    task_cancel(&conn->deadline);
    TAILQ_REMOVE(&conn->console->conns, conn, link);
    conn->console->conn_count--;
    free(conn);
}

static void on_deadline(struct task *task)
{
    conn_free(CONTAINER_OF(task, struct console_conn, deadline));
}

/* The context of a job. */
struct console_query {
    int channel;
    struct ipc_request *request;
};

static void ask_keyd(void *context)
{
    const struct console_query *query = context;
    (void)!ipc_exchange(query->channel, query->request); /* The owner looks at the request. */
}

static void release_query(void *context)
{
    struct console_query *query = context;
    ipc_request_free(&query->request);
    free(query);
}

/* Closing the channel wakes the connection's task, which then looks for the next request. */
static void end_request(struct console_conn *conn)
{
    conn->is_streaming = false;
    outflow_free(&conn->outflow);
    job_free(&conn->job);
    ipc_request_free(&conn->query);
    channel_close(&conn->channel);
    task_wake_after(&conn->deadline, IDLE_MS);
}

static void refuse(struct console_conn *conn, enum problem problem, const char *detail)
{
    console_send_problem(conn->channel, conn->request, problem, detail);
    end_request(conn);
}

static void start_job(struct console_conn *conn)
{
    static const struct job_type type = {ask_keyd, release_query, .is_owed = false};
    const struct console *console = conn->console;
    const struct api_route *route =
        api_route_find(conn->request->method, slice_of(conn->query->console.path));
    enum api_queue queue = route ? route->queue : QUEUE_STORE;
    struct console_query *query = malloc(sizeof *query);
    if (query) {
        *query = (struct console_query){console->channels[queue], conn->query};
        conn->query = NULL;
        /* Routes take turns, so that a flood of /metrics cannot crowd out an approval. */
        conn->job = job_start(console->queues[queue], &type, query, route, &conn->task);
    }
    if (conn->job)
        task_cancel(&conn->deadline);
    else
        refuse(conn, PROBLEM_UNAVAILABLE, "the console is busy");
}

/* This and the next four return false if the connection is over. */
static bool await_body(struct console_conn *conn)
{
    struct buffer *body = &conn->query->console.body;
    struct channel_event event;
    while (!body->failed && (event = channel_peek(conn->channel)).kind == CHANNEL_DATA) {
        buffer_append(body, event.data);
        channel_take_data(conn->channel, event.data.length);
    }
    if (body->failed)
        refuse(conn, PROBLEM_TOO_LARGE, "the body is too long");
    else if (event.kind == CHANNEL_END)
        start_job(conn);
    else if (event.kind == CHANNEL_FAILED)
        return false;
    return true;
}

static bool await_request(struct console_conn *conn)
{
    struct channel *channel = http1_channel(conn->http1, NULL);
    if (!channel_has_credit(channel))
        return true;
    struct channel_event event = channel_peek(channel);
    if (event.kind == CHANNEL_NOTHING)
        return true;
    if (event.kind == CHANNEL_FAILED && event.fault == FAULT_UNANSWERED)
        return false;
    conn->channel = channel;
    conn->request = event.kind == CHANNEL_HEAD ? event.head : NULL;
    channel_set_owner(channel, &conn->task);
    if (!conn->request) {
        refuse(conn, PROBLEM_INVALID, "the request cannot be read");
        return true;
    }
    channel_take_head(channel);
    if (console_answer(&conn->console->site, channel, conn->request)) {
        end_request(conn);
        return true;
    }
    conn->query = console_query_new(conn->request, &conn->peer.ip);
    return conn->query && await_body(conn);
}

static bool await_outflow(struct console_conn *conn)
{
    enum io result = outflow_send(conn->outflow, conn->channel);
    if (result == IO_CLOSED)
        end_request(conn);
    return result != IO_FAILED;
}

static size_t count_streams(const struct console *console)
{
    size_t count = 0;
    const struct console_conn *conn;
    TAILQ_FOREACH (conn, &console->conns, link)
        count += conn->is_streaming;
    return count;
}

static bool await_job(struct console_conn *conn)
{
    const struct console_query *query = job_result(conn->job);
    if (!query)
        return !channel_is_gone(conn->channel);
    const struct ipc_request *result = query->request;
    if (!result->succeeded) {
        refuse(conn, PROBLEM_UNAVAILABLE, "the console cannot reach keyd");
    } else if (result->fds.count && count_streams(conn->console) >= STREAMS_MAX) {
        refuse(conn, PROBLEM_UNAVAILABLE, "too many answers are being streamed");
    } else if (!console_begin_result(conn->channel, conn->request, result)) {
        end_request(conn);
    } else {
        conn->is_streaming = result->fds.count > 0;
        conn->outflow = conn->is_streaming
                            ? outflow_of_pipe(result->fds.items[0], &conn->task)
                            : outflow_of_bytes(buffer_view(&result->console.answer), &conn->task);
        if (!conn->is_streaming)
            task_wake_after(&conn->deadline, IDLE_MS);
        return conn->outflow && await_outflow(conn);
    }
    return true;
}

static bool advance(struct console_conn *conn)
{
    if (conn->outflow)
        return await_outflow(conn);
    if (conn->job)
        return await_job(conn);
    if (conn->query)
        return await_body(conn);
    switch (http1_poll(conn->http1)) {
    case HTTP1_LENT:
    case HTTP1_DISCARDING:
        return true;
    case HTTP1_READY:
        return await_request(conn);
    case HTTP1_FINISHED:
        return !stream_is_flushed(conn->stream);
    case HTTP1_BROKEN:
        break;
    }
    return false;
}

static void run(struct task *task)
{
    struct console_conn *conn = CONTAINER_OF(task, struct console_conn, task);
    if (!advance(conn))
        conn_free(conn);
}

/* The oldest connection with no job is closed, so idle ones cannot keep the operator out. */
static bool make_room(struct console *console)
{
    if (console->conn_count < CONNS_MAX)
        return true;
    struct console_conn *conn;
    TAILQ_FOREACH (conn, &console->conns, link) {
        if (!conn->job) {
            conn_free(conn);
            return true;
        }
    }
    return false;
}

static void admit(struct console *console, int fd, const struct endpoint *peer)
{
    struct console_conn *conn = make_room(console) ? malloc(sizeof *conn) : NULL;
    if (!conn) {
        close(fd);
        return;
    }
    *conn = (struct console_conn){.console = console, .peer = *peer};
    task_init(&conn->task, console->loop, run);
    task_init(&conn->deadline, console->loop, on_deadline);
    TAILQ_INSERT_TAIL(&console->conns, conn, link);
    console->conn_count++;
    conn->stream = stream_new(fd, &conn->task);
    if (conn->stream)
        conn->http1 = http1_new(HTTP_CLIENT, conn->stream, SLICE(""), &conn->task);
    task_wake_after(&conn->deadline, IDLE_MS);
    if (conn->http1)
        task_wake(&conn->task);
    else
        conn_free(conn);
}

static void accept_clients(struct task *task)
{
    struct console *console = CONTAINER_OF(task, struct console, accept_task);
    struct accepted_socket accepted;
    for (int n = 0; n < ACCEPTS_PER_TURN && listener_accept(console->listener, &accepted); n++)
        admit(console, accepted.fd, &accepted.peer);
}

static bool greet_keyd(struct console *console, struct error *error)
{
    SCOPED(ipc_request_free) struct ipc_request *hello = ipc_request_new(IPC_CONSOLE_HELLO);
    if (!hello)
        return error_no_memory(error);
    if (!ipc_exchange(console->channels[0], hello))
        return error_set(error, "%s", hello->error.text);
    memcpy(console->site.token_digest, hello->console.token_digest, SECRET_DIGEST_SIZE);
    return true;
}

void console_drain(struct console *console)
{
    console->site.is_draining = true;
}

struct console *console_new(const struct console_setup *setup, struct error *error)
{
    struct console *console = allocate_zeroed(1, sizeof *console, error);
    if (!console)
        return NULL;
    *console = (struct console){
        .loop = setup->loop, .site.name = setup->name, .channels = setup->channels};
    task_init(&console->accept_task, setup->loop, accept_clients);
    TAILQ_INIT(&console->conns);
    bool is_started = greet_keyd(console, error);
    for (size_t i = 0; is_started && i < QUEUE_COUNT; i++) {
        console->queues[i] = job_runner_new();
        is_started = console->queues[i] || error_set(error, "cannot start a thread");
    }
    console->listener = is_started ? listener_open(setup->listener, &console->accept_task) : NULL;
    if (!is_started || !(console->listener || error_no_memory(error)))
        console_free(&console);
    return console;
}

void console_free(struct console **console)
{
    struct console *self = *console;
    if (!self)
        return;
    listener_close(&self->listener);
    task_cancel(&self->accept_task);
    for (struct console_conn *conn = TAILQ_FIRST(&self->conns), *next; conn; conn = next) {
        next = TAILQ_NEXT(conn, link);
        conn_free(conn);
    }
    for (size_t i = 0; i < QUEUE_COUNT; i++)
        job_runner_free(&self->queues[i]);
    free(self);
    *console = NULL;
}

/*
 * One request that is keyd's to answer. Anybody may send a small body. Any other is read only once
 * keyd has accepted the token, the role and the declared length.
 */
#include <stdlib.h>
#include <string.h>

#include "proxy/console/internal.h"
#include "proxy/ipc/peer.h"

enum {
    SMALL_BODY_MAX = 16 * 1024,
    HELD_PER_TOKEN_MAX = 2 * CONSOLE_BODY_MAX,
    /* A body, in either direction, must move so far in each such time. */
    STRIDE = 64 * 1024,
    STRIDE_MS = 30 * 1000,
};

void console_call_release(struct console_conn *conn)
{
    outflow_free(&conn->outflow);
    job_withdraw(&conn->job);
    ipc_request_free(&conn->query);
    /* This wakes the connection's task, which then looks for the next request. */
    channel_close(&conn->channel);
    conn->held = 0;
    conn->is_streaming = false;
}

static enum console_phase end_call(struct console_conn *conn)
{
    console_call_release(conn);
    return CONSOLE_IDLE;
}

static enum console_phase refuse(struct console_conn *conn, enum problem problem,
                                 const char *detail)
{
    console_send_problem(conn->channel, conn->request, problem, detail);
    return end_call(conn);
}

/* The rest of the body could be of any length, so the connection ends with the answer. */
static enum console_phase refuse_body(struct console_conn *conn, enum problem problem,
                                      const char *detail)
{
    http1_retire(conn->http1);
    return refuse(conn, problem, detail);
}

static void start_stride(struct console_conn *conn)
{
    conn->progress = 0;
    task_wake_after(&conn->deadline, STRIDE_MS);
}

static void note_progress(struct console_conn *conn, size_t size)
{
    conn->progress += size;
    if (conn->progress >= STRIDE)
        start_stride(conn);
}

/* What the requests that are under way with one token take up. */
struct token_load {
    size_t calls, streams, held;
};

static struct token_load load_of_token(const struct console_conn *conn)
{
    struct token_load load = {0};
    const struct console_conn *other;
    TAILQ_FOREACH (other, &conn->console->conns, link) {
        if (other->query && other->token_tag == conn->token_tag) {
            load.calls++;
            load.streams += other->route && other->route->is_streamed;
            load.held += other->held;
        }
    }
    return load;
}

/* Asking keyd. */

static uint64_t *find_known(struct console *console, uint64_t tag)
{
    for (size_t i = 0; tag && i < KNOWN_TOKENS_MAX; i++) {
        if (console->known_tags[i] == tag)
            return &console->known_tags[i];
    }
    return NULL;
}

static void note_verdict(struct console_conn *conn)
{
    struct console *console = conn->console;
    uint64_t *known = find_known(console, conn->token_tag);
    conn->is_known = conn->query->console.is_authenticated;
    if (known && !conn->is_known)
        *known = 0;
    if (!known && conn->is_known)
        console->known_tags[console->next_known++ % KNOWN_TOKENS_MAX] = conn->token_tag;
}

/* The context of a job. */
struct console_query {
    int channel;
    struct ipc_request *request;
};

static void run_query(void *context)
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

/*
 * Operators take turns. So do the addresses of all others, since a made-up token costs nothing. The
 * number of connections bounds the queue, which therefore refuses none.
 */
static enum console_phase ask_keyd(struct console_conn *conn, enum console_phase phase)
{
    static const struct job_type type = {run_query, release_query, .is_owed = true};
    struct console *console = conn->console;
    enum api_queue queue = conn->route ? conn->route->queue : QUEUE_STORE;
    const void *asker = find_known(console, conn->token_tag);
    conn->is_known = asker != NULL;
    if (!asker) /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is only compared */
        asker = (const void *)(uintptr_t)ip_source(&conn->peer);

    struct console_query *query = malloc(sizeof *query);
    if (query) {
        conn->query->console.is_head_only = phase == CONSOLE_ADMITTING;
        conn->query->references++;
        *query = (struct console_query){console->channels[queue], conn->query};
        conn->job = job_start(console->queues[queue], &type, query, asker, &conn->task);
    }
    task_cancel(&conn->deadline);
    return conn->job ? phase : refuse_body(conn, PROBLEM_UNAVAILABLE, "out of memory");
}

/* The body of the request. */

static enum console_phase read_body(struct console_conn *conn)
{
    struct buffer *body = &conn->query->console.body;
    struct channel_event event;
    while (!body->failed && (event = channel_peek(conn->channel)).kind == CHANNEL_DATA) {
        buffer_append(body, event.data);
        channel_take_data(conn->channel, event.data.length);
        note_progress(conn, event.data.length);
    }
    conn->held = buffer_length(body);
    if (body->failed && !body->limit)
        return refuse_body(conn, PROBLEM_INVALID, "this route takes no body");
    if (body->failed) {
        struct error detail;
        error_set(&detail, "the body is over %zu KiB", body->limit / 1024);
        return refuse_body(conn, PROBLEM_TOO_LARGE, detail.text);
    }
    if (conn->held > SMALL_BODY_MAX && load_of_token(conn).held > HELD_PER_TOKEN_MAX)
        return refuse_body(conn, PROBLEM_UNAVAILABLE,
                           "too many large bodies are on their way with this token");
    if (event.kind == CHANNEL_FAILED && event.fault != FAULT_GONE)
        return refuse_body(conn, PROBLEM_INVALID, event.problem);
    if (event.kind == CHANNEL_FAILED)
        return CONSOLE_CLOSED;
    return event.kind == CHANNEL_END ? ask_keyd(conn, CONSOLE_ASKING) : CONSOLE_READING;
}

static bool expects_continue(const struct http_head *request)
{
    return http_lists(request, SLICE("Expect"), SLICE("100-continue"));
}

static enum console_phase invite_body(struct console_conn *conn)
{
    static const struct http_head go_on = {.status = 100, .phrase = SLICE("Continue")};
    if (expects_continue(conn->request))
        channel_send_head(conn->channel, &go_on);
    conn->query->console.body.limit = conn->route ? api_route_body_max(conn->route) : 0;
    start_stride(conn);
    return CONSOLE_READING;
}

/* The answer. */

static enum console_phase send_answer(struct console_conn *conn)
{
    size_t sent = 0;
    enum io result = outflow_send(conn->outflow, conn->channel, &sent);
    if (!conn->is_streaming)
        note_progress(conn, sent);
    if (result == IO_CLOSED)
        return end_call(conn);
    return result == IO_WAIT ? CONSOLE_SENDING : CONSOLE_CLOSED;
}

static enum console_phase begin_answer(struct console_conn *conn)
{
    struct ipc_request *result = conn->query;
    buffer_release(&result->console.body);
    conn->held = 0;
    if (!console_begin_result(conn->channel, conn->request, result))
        return end_call(conn);
    conn->is_streaming = result->fds.count > 0;
    conn->outflow = conn->is_streaming
                        ? outflow_of_pipe(result->fds.items[0], &conn->task)
                        : outflow_of_bytes(buffer_view(&result->console.answer), &conn->task);
    if (!conn->is_streaming)
        start_stride(conn);
    return conn->outflow ? CONSOLE_SENDING : CONSOLE_CLOSED;
}

static enum console_phase await_keyd(struct console_conn *conn)
{
    if (!job_result(conn->job))
        return channel_is_gone(conn->channel) ? CONSOLE_CLOSED : conn->phase;
    job_free(&conn->job);
    if (!conn->query->succeeded)
        return refuse_body(conn, PROBLEM_UNAVAILABLE, "the console cannot reach keyd");
    note_verdict(conn);
    if (conn->phase == CONSOLE_ADMITTING && conn->query->console.status == 100)
        return invite_body(conn);
    if (conn->phase == CONSOLE_ADMITTING)
        http1_retire(conn->http1);
    return begin_answer(conn);
}

/* The whole. */

static bool has_small_body(const struct http_head *request)
{
    return !http_has_content(request) ||
           (request->body == HTTP_BODY_SIZED && request->length <= SMALL_BODY_MAX &&
            !expects_continue(request));
}

enum console_phase console_call_begin(struct console_conn *conn, struct channel *channel,
                                      struct channel_event event)
{
    const struct http_head *request = event.kind == CHANNEL_HEAD ? event.head : NULL;
    conn->channel = channel;
    conn->request = request;
    channel_set_owner(channel, &conn->task);
    if (conn->console->certificate && !conn->has_tls)
        return refuse_body(conn, PROBLEM_INVALID, "this port speaks only TLS; use https://");
    if (!request) {
        struct error detail;
        error_set(&detail, "the request cannot be read: %s", event.problem);
        bool is_long = event.fault == FAULT_HEAD_TOO_LARGE || event.fault == FAULT_TARGET_TOO_LARGE;
        return refuse_body(conn, is_long ? PROBLEM_TOO_LARGE : PROBLEM_INVALID, detail.text);
    }
    channel_take_head(channel);
    if (console_answer(&conn->console->site, channel, request))
        return end_call(conn);

    conn->query = console_query_new(request, &conn->peer);
    if (!conn->query)
        return CONSOLE_CLOSED;
    conn->route = api_route_find(request->method, slice_of(conn->query->console.path));
    conn->token_tag = console_token_tag(request);
    /* Such connections are never evicted, so one operator could otherwise take them all. */
    if (find_known(conn->console, conn->token_tag) &&
        load_of_token(conn).calls > conn->console->conns_max / 2)
        return refuse_body(conn, PROBLEM_RATE_LIMITED,
                           "too many requests are under way with this token");
    /* A stream has no deadline. It is counted now, since its command may change something. */
    if (conn->route && conn->route->is_streamed &&
        load_of_token(conn).streams > conn->console->conns_max / 16)
        return refuse_body(conn, PROBLEM_RATE_LIMITED,
                           "too many commands are under way with this token");
    if (!has_small_body(request))
        return ask_keyd(conn, CONSOLE_ADMITTING);
    start_stride(conn);
    return CONSOLE_READING;
}

enum console_phase console_call_advance(struct console_conn *conn)
{
    if (conn->phase == CONSOLE_READING)
        return read_body(conn);
    return conn->phase == CONSOLE_SENDING ? send_answer(conn) : await_keyd(conn);
}

enum console_phase console_call_time_out(struct console_conn *conn)
{
    if (conn->phase == CONSOLE_READING)
        return refuse_body(conn, PROBLEM_INVALID, "the body came too slowly");
    return conn->phase == CONSOLE_IDLE ? CONSOLE_CLOSING : CONSOLE_CLOSED;
}

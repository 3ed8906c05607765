#include "proxy/origin/pool.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/base/clock.h"
#include "proxy/http/http1.h"
#include "proxy/http/http2.h"
#include "proxy/policy/model/record.h"

enum {
    /* Below the minute after which many servers close, so that we seldom race with them. */
    IDLE_LIFETIME_MS = 50 * 1000,
    SWEEP_INTERVAL_MS = 5 * 1000,
};

/* SHARED is HTTP/2 that is in use, and may have room for more. */
enum pool_use {
    USE_SHARED,
    USE_IDLE,
    USE_TAKEN,
    USE_COUNT
};

struct pool_conn {
    struct pool *pool;
    char agent_uid[RECORD_UID_SIZE];
    struct far_end far_end;
    struct stream *stream;
    struct http1 *http1; /* one of these two */
    struct http2 *http2;
    struct task task;
    enum pool_use use;
    int64_t idle_since_ms;
    TAILQ_ENTRY(pool_conn) entry;
};

struct pool {
    const struct dialler *dialler;
    struct snapshot *const *policy;
    struct task sweep;
    TAILQ_HEAD(pool_conns, pool_conn) conns[USE_COUNT]; /* the latest first */
    size_t idle_count, idle_max;
    uint64_t consoles_edition;          /* at the last review */
    LIST_HEAD(, pool_request) requests; /* that dial, or wait for one that does */
};

static void list_remove(struct pool_conn *conn)
{
    TAILQ_REMOVE(&conn->pool->conns[conn->use], conn, entry);
    conn->pool->idle_count -= conn->use == USE_IDLE;
}

static void list_add(struct pool_conn *conn, enum pool_use use)
{
    conn->use = use;
    TAILQ_INSERT_HEAD(&conn->pool->conns[use], conn, entry);
    conn->pool->idle_count += use == USE_IDLE;
}

static void conn_free(struct pool_conn *conn)
{
    list_remove(conn);
    task_cancel(&conn->task);
    http1_free(&conn->http1);
    http2_free(&conn->http2);
    stream_free(&conn->stream);
    free(conn);
}

static void sweep(struct task *task)
{
    struct pool *pool = CONTAINER_OF(task, struct pool, sweep);
    int64_t oldest_kept = clock_steady_ms() - IDLE_LIFETIME_MS;
    for (struct pool_conn *conn = TAILQ_LAST(&pool->conns[USE_IDLE], pool_conns), *newer; conn;
         conn = newer) {
        if (pool->idle_count <= pool->idle_max && conn->idle_since_ms > oldest_kept)
            break;
        newer = TAILQ_PREV(conn, pool_conns, entry);
        conn_free(conn);
    }
    if (pool->idle_count)
        task_wake_after(task, SWEEP_INTERVAL_MS);
}

static void make_idle(struct pool_conn *conn)
{
    struct pool *pool = conn->pool;
    if (conn->use == USE_IDLE)
        return;
    list_remove(conn);
    list_add(conn, USE_IDLE);
    conn->idle_since_ms = clock_steady_ms();
    if (pool->idle_count > pool->idle_max)
        task_wake(&pool->sweep);
    else if (!task_is_delayed(&pool->sweep))
        task_wake_after(&pool->sweep, SWEEP_INTERVAL_MS);
}

static void run_http1(struct task *task)
{
    struct pool_conn *conn = CONTAINER_OF(task, struct pool_conn, task);
    enum http1_state state = http1_poll(conn->http1);
    if (state == HTTP1_READY && stream_is_flushed(conn->stream) && http1_is_quiet(conn->http1))
        make_idle(conn);
    else if (state != HTTP1_LENT)
        conn_free(conn);
}

static void run_http2(struct task *task)
{
    struct pool_conn *conn = CONTAINER_OF(task, struct pool_conn, task);
    http2_receive(conn->http2);
    enum http2_state state = http2_send(conn->http2);
    if (state == HTTP2_IDLE)
        make_idle(conn);
    else if (state == HTTP2_FINISHED)
        conn_free(conn);
}

struct pool *pool_new(struct loop *loop, const struct dialler *dialler,
                      struct snapshot *const *policy, size_t idle_max)
{
    struct pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return NULL;
    *pool = (struct pool){.dialler = dialler, .policy = policy, .idle_max = idle_max};
    task_init(&pool->sweep, loop, sweep);
    for (enum pool_use use = 0; use < USE_COUNT; use++)
        TAILQ_INIT(&pool->conns[use]);
    return pool;
}

void pool_free(struct pool **pool)
{
    if (!*pool)
        return;
    for (enum pool_use use = 0; use < USE_COUNT; use++) {
        for (struct pool_conn *conn = TAILQ_FIRST(&(*pool)->conns[use]), *next; conn; conn = next) {
            next = TAILQ_NEXT(conn, entry);
            conn_free(conn);
        }
    }
    task_cancel(&(*pool)->sweep);
    free(*pool);
    *pool = NULL;
}

void pool_review(struct pool *pool)
{
    const struct closed_places *consoles = pool->dialler->routes.consoles;
    if (!consoles || consoles->edition == pool->consoles_edition)
        return;
    pool->consoles_edition = consoles->edition;
    for (enum pool_use use = 0; use < USE_COUNT; use++) {
        for (struct pool_conn *conn = TAILQ_FIRST(&pool->conns[use]), *next; conn; conn = next) {
            next = TAILQ_NEXT(conn, entry);
            if (!dialler_finds_console(pool->dialler, &conn->far_end))
                continue;
            if (use == USE_IDLE)
                conn_free(conn);
            else
                stream_cut(conn->stream, "it leads to coatcheck's console");
        }
    }
}

/* It has no channel if the connection cannot take another request. */
static struct pool_result lend(struct pool_conn *conn, const struct pool_request *request)
{
    struct channel *channel = conn->http2 ? http2_open(conn->http2, request->owner, request->budget)
                                          : http1_channel(conn->http1, request->budget);
    if (!channel)
        return (struct pool_result){0};
    channel_set_owner(channel, request->owner);
    list_remove(conn);
    list_add(conn, conn->http2 ? USE_SHARED : USE_TAKEN);
    return (struct pool_result){.channel = channel, .is_http2 = conn->http2 != NULL};
}

static bool suits(const struct pool_conn *conn, const struct pool_request *request)
{
    enum dial_protocol protocol = request->order.protocol;
    return strcmp(conn->agent_uid, request->agent_uid) == 0 &&
           (protocol == DIAL_ANY_HTTP || protocol == (conn->http2 ? DIAL_HTTP2 : DIAL_HTTP1)) &&
           dial_order_accepts(&request->order, &conn->far_end);
}

static struct pool_result reuse(struct pool *pool, const struct pool_request *request)
{
    for (enum pool_use use = USE_SHARED; use <= USE_IDLE; use++) {
        struct pool_conn *conn;
        TAILQ_FOREACH (conn, &pool->conns[use], entry) {
            bool usable = suits(conn, request) && (conn->http2 || http1_is_quiet(conn->http1));
            struct pool_result result = usable ? lend(conn, request) : (struct pool_result){0};
            result.reused = true;
            if (result.channel)
                return result;
        }
    }
    return (struct pool_result){0};
}

static struct pool_result adopt(struct pool *pool, const struct pool_request *request,
                                struct dial_result *dialled)
{
    struct pool_conn *conn = malloc(sizeof *conn);
    if (!conn) {
        stream_free(&dialled->stream);
        return (struct pool_result){0};
    }
    *conn =
        (struct pool_conn){.pool = pool, .far_end = dialled->far_end, .stream = dialled->stream};
    (void)snprintf(conn->agent_uid, sizeof conn->agent_uid, "%s", request->agent_uid);
    list_add(conn, USE_TAKEN);

    bool is_http2 = request->order.protocol == DIAL_HTTP2 ||
                    (request->order.protocol == DIAL_ANY_HTTP && stream_chose_http2(conn->stream));
    task_init(&conn->task, request->owner->loop, is_http2 ? run_http2 : run_http1);
    conn->task.party = request->owner->party;
    if (is_http2)
        conn->http2 = http2_new(&(struct http2_setup){.peer = HTTP_ORIGIN,
                                                      .scheme = conn->far_end.destination.scheme,
                                                      .stream = conn->stream,
                                                      .conn_task = &conn->task});
    else
        conn->http1 = http1_new(HTTP_ORIGIN, conn->stream, SLICE(""), &conn->task);
    struct pool_result result =
        conn->http1 || conn->http2 ? lend(conn, request) : (struct pool_result){0};
    if (!result.channel)
        conn_free(conn);
    return result;
}

/* Whether one connection might serve both, should it turn out to speak HTTP/2. */
static bool could_share(const struct pool_request *a, const struct pool_request *b)
{
    return a->order.protocol == b->order.protocol && a->order.protocol >= DIAL_ANY_HTTP &&
           strcmp(a->agent_uid, b->agent_uid) == 0 &&
           destination_equal(&a->order.destination, &b->order.destination);
}

static bool should_wait(const struct pool *pool, const struct pool_request *request)
{
    const struct pool_request *other;
    LIST_FOREACH (other, &pool->requests, entry) {
        if (other->dial && !other->has_waited && could_share(other, request))
            return true;
    }
    return false;
}

void pool_cancel(struct pool *pool, struct pool_request *request)
{
    if (!request->listed)
        return;
    LIST_REMOVE(request, entry);
    request->listed = false;
    if (!request->dial)
        return;
    dial_free(&request->dial);

    struct pool_request *other;
    LIST_FOREACH (other, &pool->requests, entry) {
        if (!other->dial && !other->has_waited && could_share(other, request)) {
            other->has_waited = true;
            task_wake(other->owner);
        }
    }
}

static enum io finish(struct pool *pool, struct pool_request *request, struct pool_result *result,
                      struct pool_result outcome)
{
    pool_cancel(pool, request);
    *result = outcome;
    if (!result->channel && !result->reason)
        *result = (struct pool_result){.reason = REASON_OVERLOADED, .problem = "out of memory"};
    return result->channel ? IO_OK : IO_FAILED;
}

enum io pool_acquire(struct pool *pool, struct pool_request *request, struct pool_result *result)
{
    if (request->dial) {
        struct dial_result dialled;
        enum io state = dial_poll(request->dial, &dialled);
        if (state == IO_WAIT)
            return IO_WAIT;
        const struct pool_result failure = {.reason = dialled.reason, .problem = dialled.problem};
        return finish(pool, request, result,
                      state == IO_OK ? adopt(pool, request, &dialled) : failure);
    }
    if (request->listed && !request->has_waited)
        return IO_WAIT;
    struct pool_result open = request->wants_new ? (struct pool_result){0} : reuse(pool, request);
    if (open.channel)
        return finish(pool, request, result, open);

    bool waits = !request->has_waited && !request->wants_new && should_wait(pool, request);
    if (!request->listed)
        LIST_INSERT_HEAD(&pool->requests, request, entry);
    request->listed = true;
    if (waits)
        return IO_WAIT;
    request->order.policy = pool->policy;
    request->dial = dial_start(pool->dialler, &request->order, request->owner);
    return request->dial ? IO_WAIT : finish(pool, request, result, (struct pool_result){0});
}

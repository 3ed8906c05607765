#include "proxy/origin/pool.h"

#include <stdlib.h>

#include "proxy/base/clock.h"
#include "proxy/http/http1.h"

enum {
    IDLE_MAX = 512,
    /* Below the minute after which many servers close, so that we seldom race with them. */
    IDLE_LIFETIME_MS = 50 * 1000,
    SWEEP_INTERVAL_MS = 5 * 1000,
};

struct link {
    struct pool *pool;
    struct far_end far_end;
    struct stream *stream;
    struct http1 *http1;
    struct task keeper;
    bool idle;
    int64_t idle_since_ms;
    TAILQ_ENTRY(link) entry;
};

TAILQ_HEAD(links, link);

struct pool {
    struct task sweep;
    struct links busy;
    struct links idle; /* the latest first */
    size_t idle_count;
};

static void unlist(struct link *link)
{
    struct pool *pool = link->pool;
    TAILQ_REMOVE(link->idle ? &pool->idle : &pool->busy, link, entry);
    pool->idle_count -= link->idle;
}

static void enlist(struct link *link, bool idle)
{
    struct pool *pool = link->pool;
    link->idle = idle;
    TAILQ_INSERT_HEAD(idle ? &pool->idle : &pool->busy, link, entry);
    pool->idle_count += idle;
}

static void link_free(struct link *link)
{
    unlist(link);
    task_cancel(&link->keeper);
    http1_free(&link->http1);
    stream_free(&link->stream);
    free(link);
}

static void sweep(struct task *task)
{
    struct pool *pool = CONTAINER_OF(task, struct pool, sweep);
    int64_t oldest_kept = clock_steady_ms() - IDLE_LIFETIME_MS;
    for (struct link *link = TAILQ_LAST(&pool->idle, links), *newer; link; link = newer) {
        if (pool->idle_count <= IDLE_MAX && link->idle_since_ms > oldest_kept)
            break;
        newer = TAILQ_PREV(link, links, entry);
        link_free(link);
    }
    if (pool->idle_count)
        task_wake_after(task, SWEEP_INTERVAL_MS);
}

static void rest(struct link *link)
{
    struct pool *pool = link->pool;
    unlist(link);
    enlist(link, true);
    link->idle_since_ms = clock_steady_ms();
    if (pool->idle_count > IDLE_MAX)
        task_wake(&pool->sweep);
    else if (!task_is_delayed(&pool->sweep))
        task_wake_after(&pool->sweep, SWEEP_INTERVAL_MS);
}

static void keep(struct task *task)
{
    struct link *link = CONTAINER_OF(task, struct link, keeper);
    enum http1_state state = http1_settle(link->http1);
    if (state == HTTP1_LENT)
        return;
    if (state == HTTP1_READY && stream_is_flushed(link->stream) && http1_is_quiet(link->http1)) {
        if (!link->idle)
            rest(link);
        return;
    }
    link_free(link);
}

struct pool *pool_new(struct loop *loop)
{
    struct pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return NULL;
    task_init(&pool->sweep, loop, sweep);
    TAILQ_INIT(&pool->busy);
    TAILQ_INIT(&pool->idle);
    return pool;
}

static void free_all(const struct links *links)
{
    for (struct link *link = TAILQ_FIRST(links), *next; link; link = next) {
        next = TAILQ_NEXT(link, entry);
        link_free(link);
    }
}

void pool_free(struct pool **pool)
{
    if (!*pool)
        return;
    free_all(&(*pool)->busy);
    free_all(&(*pool)->idle);
    task_cancel(&(*pool)->sweep);
    free(*pool);
    *pool = NULL;
}

static struct channel *lend(struct link *link, struct task *owner)
{
    struct channel *channel = http1_channel(link->http1);
    channel_set_owner(channel, owner);
    return channel;
}

struct channel *pool_take(struct pool *pool, const struct dial_order *order, struct task *owner)
{
    struct link *link;
    TAILQ_FOREACH (link, &pool->idle, entry) {
        if (dial_order_accepts(order, &link->far_end) && http1_is_quiet(link->http1)) {
            unlist(link);
            enlist(link, false);
            return lend(link, owner);
        }
    }
    return NULL;
}

struct channel *pool_adopt(struct pool *pool, const struct dial_result *dialled, struct task *owner)
{
    struct stream *stream = dialled->stream;
    struct link *link = malloc(sizeof *link);
    if (!link) {
        stream_free(&stream);
        return NULL;
    }
    *link = (struct link){.pool = pool, .far_end = dialled->far_end, .stream = stream};
    task_init(&link->keeper, owner->loop, keep);
    enlist(link, false);
    link->http1 = http1_new(HTTP1_ORIGIN, stream, SLICE(""), &link->keeper);
    if (link->http1)
        return lend(link, owner);
    link_free(link);
    return NULL;
}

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
enum use {
    USE_SHARED,
    USE_IDLE,
    USE_TAKEN,
    USE_COUNT
};

struct link {
    struct pool *pool;
    char agent_uid[RECORD_UID_SIZE];
    struct far_end far_end;
    struct stream *stream;
    struct http1 *http1; /* one of these two */
    struct http2 *http2;
    struct task keeper;
    enum use use;
    int64_t idle_since_ms;
    TAILQ_ENTRY(link) entry;
};

struct pool {
    const struct dialler *dialler;
    struct task sweep;
    TAILQ_HEAD(links, link) links[USE_COUNT]; /* the latest first */
    size_t idle_count, idle_max;
    LIST_HEAD(, claim) claims; /* that dial, or wait for one that does */
};

static void unlist(struct link *link)
{
    TAILQ_REMOVE(&link->pool->links[link->use], link, entry);
    link->pool->idle_count -= link->use == USE_IDLE;
}

static void enlist(struct link *link, enum use use)
{
    link->use = use;
    TAILQ_INSERT_HEAD(&link->pool->links[use], link, entry);
    link->pool->idle_count += use == USE_IDLE;
}

static void link_free(struct link *link)
{
    unlist(link);
    task_cancel(&link->keeper);
    http1_free(&link->http1);
    http2_free(&link->http2);
    stream_free(&link->stream);
    free(link);
}

static void sweep(struct task *task)
{
    struct pool *pool = CONTAINER_OF(task, struct pool, sweep);
    int64_t oldest_kept = clock_steady_ms() - IDLE_LIFETIME_MS;
    for (struct link *link = TAILQ_LAST(&pool->links[USE_IDLE], links), *newer; link;
         link = newer) {
        if (pool->idle_count <= pool->idle_max && link->idle_since_ms > oldest_kept)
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
    if (link->use == USE_IDLE)
        return;
    unlist(link);
    enlist(link, USE_IDLE);
    link->idle_since_ms = clock_steady_ms();
    if (pool->idle_count > pool->idle_max)
        task_wake(&pool->sweep);
    else if (!task_is_delayed(&pool->sweep))
        task_wake_after(&pool->sweep, SWEEP_INTERVAL_MS);
}

static void keep_http1(struct task *task)
{
    struct link *link = CONTAINER_OF(task, struct link, keeper);
    enum http1_state state = http1_settle(link->http1);
    if (state == HTTP1_READY && stream_is_flushed(link->stream) && http1_is_quiet(link->http1))
        rest(link);
    else if (state != HTTP1_LENT)
        link_free(link);
}

static void keep_http2(struct task *task)
{
    struct link *link = CONTAINER_OF(task, struct link, keeper);
    http2_receive(link->http2);
    enum http2_state state = http2_send(link->http2);
    if (state == HTTP2_IDLE)
        rest(link);
    else if (state == HTTP2_SPENT)
        link_free(link);
}

struct pool *pool_new(struct loop *loop, const struct dialler *dialler, size_t idle_max)
{
    struct pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return NULL;
    pool->dialler = dialler;
    pool->idle_max = idle_max;
    task_init(&pool->sweep, loop, sweep);
    for (enum use use = 0; use < USE_COUNT; use++)
        TAILQ_INIT(&pool->links[use]);
    return pool;
}

void pool_free(struct pool **pool)
{
    if (!*pool)
        return;
    for (enum use use = 0; use < USE_COUNT; use++) {
        for (struct link *link = TAILQ_FIRST(&(*pool)->links[use]), *next; link; link = next) {
            next = TAILQ_NEXT(link, entry);
            link_free(link);
        }
    }
    task_cancel(&(*pool)->sweep);
    free(*pool);
    *pool = NULL;
}

/* It has no channel if the connection cannot take another request. */
static struct loan lend(struct link *link, const struct claim *claim)
{
    struct channel *channel = link->http2 ? http2_open(link->http2, claim->owner, claim->budget)
                                          : http1_open(link->http1, claim->budget);
    if (!channel)
        return (struct loan){0};
    channel_set_owner(channel, claim->owner);
    unlist(link);
    enlist(link, link->http2 ? USE_SHARED : USE_TAKEN);
    return (struct loan){.channel = channel, .is_http2 = link->http2 != NULL};
}

static bool suits(const struct link *link, const struct claim *claim)
{
    enum dial_protocol protocol = claim->order.protocol;
    return strcmp(link->agent_uid, claim->agent_uid) == 0 &&
           (protocol == DIAL_ANY_HTTP || protocol == (link->http2 ? DIAL_HTTP2 : DIAL_HTTP1)) &&
           dial_order_accepts(&claim->order, &link->far_end);
}

static struct loan reuse(struct pool *pool, const struct claim *claim)
{
    for (enum use use = USE_SHARED; use <= USE_IDLE; use++) {
        struct link *link;
        TAILQ_FOREACH (link, &pool->links[use], entry) {
            bool usable = suits(link, claim) && (link->http2 || http1_is_quiet(link->http1));
            struct loan loan = usable ? lend(link, claim) : (struct loan){0};
            loan.reused = true;
            if (loan.channel)
                return loan;
        }
    }
    return (struct loan){0};
}

static struct loan adopt(struct pool *pool, const struct claim *claim, struct dial_result *dialled)
{
    struct link *link = malloc(sizeof *link);
    if (!link) {
        stream_free(&dialled->stream);
        return (struct loan){0};
    }
    *link = (struct link){.pool = pool, .far_end = dialled->far_end, .stream = dialled->stream};
    (void)snprintf(link->agent_uid, sizeof link->agent_uid, "%s", claim->agent_uid);
    enlist(link, USE_TAKEN);

    bool second = claim->order.protocol == DIAL_HTTP2 ||
                  (claim->order.protocol == DIAL_ANY_HTTP && stream_chose_http2(link->stream));
    task_init(&link->keeper, claim->owner->loop, second ? keep_http2 : keep_http1);
    link->keeper.party = claim->owner->party;
    if (second)
        link->http2 = http2_new(&(struct http2_setup){.peer = HTTP_ORIGIN,
                                                      .scheme = link->far_end.destination.scheme,
                                                      .stream = link->stream,
                                                      .keeper = &link->keeper});
    else
        link->http1 = http1_new(HTTP_ORIGIN, link->stream, SLICE(""), &link->keeper);
    struct loan loan = link->http1 || link->http2 ? lend(link, claim) : (struct loan){0};
    if (!loan.channel)
        link_free(link);
    return loan;
}

/* Whether one connection might serve both, should it turn out to speak HTTP/2. */
static bool could_share(const struct claim *a, const struct claim *b)
{
    return a->order.protocol == b->order.protocol && a->order.protocol >= DIAL_ANY_HTTP &&
           strcmp(a->agent_uid, b->agent_uid) == 0 &&
           destination_equal(&a->order.destination, &b->order.destination);
}

static bool should_wait(const struct pool *pool, const struct claim *claim)
{
    const struct claim *other;
    LIST_FOREACH (other, &pool->claims, link) {
        if (other->dial && !other->has_waited && could_share(other, claim))
            return true;
    }
    return false;
}

void pool_withdraw(struct pool *pool, struct claim *claim)
{
    if (!claim->listed)
        return;
    LIST_REMOVE(claim, link);
    claim->listed = false;
    if (!claim->dial)
        return;
    dial_free(&claim->dial);

    struct claim *other;
    LIST_FOREACH (other, &pool->claims, link) {
        if (!other->dial && !other->has_waited && could_share(other, claim)) {
            other->has_waited = true;
            task_wake(other->owner);
        }
    }
}

static enum io conclude(struct pool *pool, struct claim *claim, struct loan *loan,
                        struct loan outcome)
{
    pool_withdraw(pool, claim);
    *loan = outcome;
    if (!loan->channel && !loan->reason)
        *loan = (struct loan){.reason = REASON_OVERLOADED, .problem = "out of memory"};
    return loan->channel ? IO_OK : IO_FAILED;
}

static enum io await_dial(struct pool *pool, struct claim *claim, struct loan *loan)
{
    struct dial_result result;
    enum io state = dial_poll(claim->dial, &result);
    if (state == IO_WAIT)
        return IO_WAIT;
    return conclude(pool, claim, loan,
                    state == IO_OK
                        ? adopt(pool, claim, &result)
                        : (struct loan){.reason = result.reason, .problem = result.problem});
}

enum io pool_claim(struct pool *pool, struct claim *claim, struct loan *loan)
{
    if (claim->dial)
        return await_dial(pool, claim, loan);
    if (claim->listed && !claim->has_waited)
        return IO_WAIT;
    struct loan open = claim->wants_new ? (struct loan){0} : reuse(pool, claim);
    if (open.channel)
        return conclude(pool, claim, loan, open);

    bool waits = !claim->has_waited && !claim->wants_new && should_wait(pool, claim);
    if (!claim->listed)
        LIST_INSERT_HEAD(&pool->claims, claim, link);
    claim->listed = true;
    if (waits)
        return IO_WAIT;
    claim->dial = dial_start(pool->dialler, &claim->order, claim->owner);
    return claim->dial ? IO_WAIT : conclude(pool, claim, loan, (struct loan){0});
}

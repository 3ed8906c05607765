#include "proxy/net/loop.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <unistd.h>

#include "proxy/base/clock.h"

enum {
    SHARE_MS = 5,
    /* The debt is capped so that a pause of the whole process is not charged to one party. */
    DEBT_MAX_MS = 250,
    SHARE_BUCKETS = 256,
};

/* A party has one only while it owes time or has tasks queued. */
struct loop_share {
    uint64_t party;
    int64_t owed_ms;
    TAILQ_HEAD(, task) queue;
    LIST_ENTRY(loop_share) link;
};

struct loop {
    struct event_base *base;
    LIST_HEAD(, loop_share) shares[SHARE_BUCKETS];
    struct task scheduler; /* runs once in each turn, while there are shares */
    /* Other threads reach the loop through this list alone, so libevent needs no locks. */
    int wakeup_fd;
    struct event *wakeup_event;
    pthread_mutex_t lock;
    TAILQ_HEAD(, task) posted;
};

static void unpost(struct task *task)
{
    TAILQ_REMOVE(&task->loop->posted, task, post_link);
    task->posted = false;
}

static void on_wakeup(evutil_socket_t fd, short events, void *context)
{
    (void)events;
    struct loop *loop = context;
    eventfd_t count = 0;
    (void)eventfd_read(fd, &count);

    pthread_mutex_lock(&loop->lock);
    for (struct task *task; (task = TAILQ_FIRST(&loop->posted));) {
        unpost(task);
        task_wake(task);
    }
    pthread_mutex_unlock(&loop->lock);
}

/* NULL without memory, and then the party goes uncharged. */
static struct loop_share *add_share(struct loop *loop, uint64_t party)
{
    struct loop_share *share = malloc(sizeof *share);
    if (!share)
        return NULL;
    *share = (struct loop_share){.party = party};
    TAILQ_INIT(&share->queue);
    LIST_INSERT_HEAD(&loop->shares[party % SHARE_BUCKETS], share, link);
    if (!task_is_delayed(&loop->scheduler))
        task_wake_after(&loop->scheduler, 0);
    return share;
}

/*
 * Most tasks take far less than the clock's millisecond. A task is charged when the clock ticks
 * while it runs, which is right on average.
 */
static void run_and_charge(struct task *task, struct loop_share *share)
{
    struct loop *loop = task->loop;
    uint64_t party = task->party;
    int64_t start_ms = clock_steady_ms();
    task->run(task);
    int64_t spent_ms = clock_steady_ms() - start_ms;
    if (spent_ms && !share)
        share = add_share(loop, party);
    if (share)
        share->owed_ms = MIN(share->owed_ms + spent_ms, DEBT_MAX_MS);
}

static void dequeue(struct task *task)
{
    if (task->waits_for)
        TAILQ_REMOVE(&task->waits_for->queue, task, queue_link);
    task->waits_for = NULL;
}

/* False once the share has nothing left to remember. */
static bool grant_turn(struct loop_share *share)
{
    share->owed_ms = MAX(share->owed_ms - SHARE_MS, 0);
    for (struct task *task; (task = TAILQ_FIRST(&share->queue)) && share->owed_ms < SHARE_MS;) {
        dequeue(task);
        run_and_charge(task, share);
    }
    return share->owed_ms > 0;
}

/*
 * Turns are short when no other party has work, so a debt delays a party only while another gains
 * by that.
 */
static void schedule(struct task *self)
{
    struct loop *loop = self->loop;
    bool any_left = false;
    for (size_t i = 0; i < SHARE_BUCKETS; i++) {
        for (struct loop_share *share = LIST_FIRST(&loop->shares[i]), *next; share; share = next) {
            next = LIST_NEXT(share, link);
            if (grant_turn(share)) {
                any_left = true;
            } else {
                LIST_REMOVE(share, link);
                free(share);
            }
        }
    }
    if (any_left)
        task_wake_after(self, 0);
}

struct loop *loop_new(void)
{
    struct loop *loop = calloc(1, sizeof *loop);
    if (!loop)
        return NULL;
    pthread_mutex_init(&loop->lock, NULL);
    TAILQ_INIT(&loop->posted);
    struct event_config *config = event_config_new();
    if (config) {
        event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV);
        loop->base = event_base_new_with_config(config);
        event_config_free(config);
    }
    loop->wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (loop->base && loop->wakeup_fd >= 0)
        loop->wakeup_event =
            event_new(loop->base, loop->wakeup_fd, EV_READ | EV_PERSIST, on_wakeup, loop);
    if (!loop->wakeup_event || event_add(loop->wakeup_event, NULL) != 0) {
        loop_free(&loop);
        return NULL;
    }
    task_init(&loop->scheduler, loop, schedule);
    return loop;
}

void loop_free(struct loop **loop)
{
    struct loop *self = *loop;
    if (!self)
        return;
    if (self->wakeup_event)
        event_free(self->wakeup_event);
    if (self->wakeup_fd >= 0)
        close(self->wakeup_fd);
    if (self->base)
        event_base_free(self->base);
    for (size_t i = 0; i < SHARE_BUCKETS; i++) {
        for (struct loop_share *share = LIST_FIRST(&self->shares[i]), *next; share; share = next) {
            next = LIST_NEXT(share, link);
            free(share);
        }
    }
    pthread_mutex_destroy(&self->lock);
    free(self);
    *loop = NULL;
}

void loop_run(struct loop *loop)
{
    event_base_loop(loop->base, 0);
}

void loop_stop(struct loop *loop)
{
    event_base_loopbreak(loop->base);
}

struct event_base *loop_base(const struct loop *loop)
{
    return loop->base;
}

static void on_task(evutil_socket_t fd, short events, void *context)
{
    (void)fd;
    (void)events;
    struct task *task = context;
    if (!task->party) {
        task->run(task);
        return;
    }
    struct loop_share *share = LIST_FIRST(&task->loop->shares[task->party % SHARE_BUCKETS]);
    while (share && share->party != task->party)
        share = LIST_NEXT(share, link);
    if (!share || (TAILQ_EMPTY(&share->queue) && share->owed_ms < SHARE_MS)) {
        run_and_charge(task, share);
    } else if (!task->waits_for) {
        TAILQ_INSERT_TAIL(&share->queue, task, queue_link);
        task->waits_for = share;
    }
}

void task_init(struct task *task, struct loop *loop, task_function *run)
{
    *task = (struct task){.loop = loop, .run = run};
    event_assign(&task->event, loop->base, -1, 0, on_task, task);
}

void task_wake(struct task *task)
{
    /* Not EV_TIMEOUT: libevent takes back a wake of that kind when a delay is set. */
    event_active(&task->event, EV_READ, 0);
}

void task_wake_after(struct task *task, int64_t delay_ms)
{
    const struct timeval delay = {.tv_sec = delay_ms / 1000, .tv_usec = delay_ms % 1000 * 1000};
    event_add(&task->event, &delay);
}

bool task_is_delayed(const struct task *task)
{
    return event_pending(&task->event, EV_TIMEOUT, NULL) != 0;
}

void task_post(struct task *task)
{
    struct loop *loop = task->loop;
    pthread_mutex_lock(&loop->lock);
    bool is_first = TAILQ_EMPTY(&loop->posted);
    if (!atomic_exchange(&task->posted, true))
        TAILQ_INSERT_TAIL(&loop->posted, task, post_link);
    pthread_mutex_unlock(&loop->lock);
    if (is_first)
        (void)eventfd_write(loop->wakeup_fd, 1);
}

void task_cancel(struct task *task)
{
    event_del(&task->event);
    dequeue(task);
    if (!task->posted)
        return;
    pthread_mutex_lock(&task->loop->lock);
    unpost(task);
    pthread_mutex_unlock(&task->loop->lock);
}

#include "proxy/net/loop.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "proxy/base/clock.h"

enum {
    /* Parties whose numbers differ by a multiple of this have one share between them. */
    SHARE_COUNT = 256,
    SHARE_MS = 5,
};

struct share {
    unsigned turn, spent_ms; /* in that turn */
    TAILQ_HEAD(, task) line;
};

struct loop {
    struct event_base *base;
    unsigned turn;
    struct share shares[SHARE_COUNT];
    struct task usher; /* runs the tasks that are in line */
    /* Other threads reach the loop through this mailbox alone, so libevent needs no locks. */
    int doorbell;
    struct event *doorbell_event;
    pthread_mutex_t lock;
    TAILQ_HEAD(, task) posted;
};

static void unpost(struct task *task)
{
    TAILQ_REMOVE(&task->loop->posted, task, post_link);
    task->posted = false;
}

static void on_doorbell(evutil_socket_t fd, short events, void *context)
{
    (void)events;
    struct loop *loop = context;
    eventfd_t rings = 0;
    (void)eventfd_read(fd, &rings);

    pthread_mutex_lock(&loop->lock);
    for (struct task *task; (task = TAILQ_FIRST(&loop->posted));) {
        unpost(task);
        task_wake(task);
    }
    pthread_mutex_unlock(&loop->lock);
}

static struct event_base *make_base(void)
{
    struct event_config *config = event_config_new();
    if (!config)
        return NULL;
    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    return base;
}

static struct share *share_of(const struct task *task)
{
    return &task->loop->shares[task->party % SHARE_COUNT];
}

static bool has_time(const struct loop *loop, const struct share *share)
{
    return share->turn != loop->turn || share->spent_ms < SHARE_MS;
}

/* Most tasks take far less than the clock's step. They are charged rightly on average. */
static void run_and_charge(struct task *task, struct share *share)
{
    if (share->turn != task->loop->turn)
        share->spent_ms = 0;
    share->turn = task->loop->turn;
    int64_t start_ms = clock_steady_ms();
    task->run(task);
    share->spent_ms += (unsigned)(clock_steady_ms() - start_ms);
}

static void join_line(struct task *task)
{
    if (!task->in_line)
        TAILQ_INSERT_TAIL(&share_of(task)->line, task, line_link);
    task->in_line = true;
    if (!task_is_delayed(&task->loop->usher))
        task_wake_after(&task->loop->usher, 0);
}

static void leave_line(struct task *task)
{
    if (task->in_line)
        TAILQ_REMOVE(&share_of(task)->line, task, line_link);
    task->in_line = false;
}

static void usher(struct task *self)
{
    struct loop *loop = self->loop;
    loop->turn++; /* so that each line moves, however the loop is driven */
    for (struct share *share = loop->shares; share < loop->shares + SHARE_COUNT; share++) {
        for (struct task *task; (task = TAILQ_FIRST(&share->line)) && has_time(loop, share);) {
            leave_line(task);
            run_and_charge(task, share);
        }
        if (!TAILQ_EMPTY(&share->line))
            task_wake_after(self, 0);
    }
}

struct loop *loop_new(void)
{
    struct loop *loop = calloc(1, sizeof *loop);
    if (!loop)
        return NULL;
    pthread_mutex_init(&loop->lock, NULL);
    TAILQ_INIT(&loop->posted);
    loop->base = make_base();
    loop->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (loop->base && loop->doorbell >= 0)
        loop->doorbell_event =
            event_new(loop->base, loop->doorbell, EV_READ | EV_PERSIST, on_doorbell, loop);
    if (!loop->doorbell_event || event_add(loop->doorbell_event, NULL) != 0) {
        loop_free(&loop);
        return NULL;
    }
    for (size_t i = 0; i < SHARE_COUNT; i++)
        TAILQ_INIT(&loop->shares[i].line);
    task_init(&loop->usher, loop, usher);
    return loop;
}

void loop_free(struct loop **loop)
{
    struct loop *self = *loop;
    if (!self)
        return;
    if (self->doorbell_event)
        event_free(self->doorbell_event);
    if (self->doorbell >= 0)
        close(self->doorbell);
    if (self->base)
        event_base_free(self->base);
    pthread_mutex_destroy(&self->lock);
    free(self);
    *loop = NULL;
}

void loop_run(struct loop *loop)
{
    while (event_base_loop(loop->base, EVLOOP_ONCE) == 0 && !event_base_got_break(loop->base))
        loop->turn++;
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
    struct share *share = share_of(task);
    if (!task->party)
        task->run(task);
    else if (TAILQ_EMPTY(&share->line) && has_time(task->loop, share))
        run_and_charge(task, share);
    else
        join_line(task);
}

void task_init(struct task *task, struct loop *loop, task_function *run)
{
    task->loop = loop;
    task->run = run;
    task->party = 0;
    task->in_line = false;
    atomic_init(&task->posted, false);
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
    bool ring = TAILQ_EMPTY(&loop->posted);
    if (!atomic_exchange(&task->posted, true))
        TAILQ_INSERT_TAIL(&loop->posted, task, post_link);
    pthread_mutex_unlock(&loop->lock);
    if (ring)
        (void)eventfd_write(loop->doorbell, 1);
}

void task_cancel(struct task *task)
{
    event_del(&task->event);
    leave_line(task);
    if (!task->posted)
        return;
    pthread_mutex_lock(&task->loop->lock);
    unpost(task);
    pthread_mutex_unlock(&task->loop->lock);
}

#include "proxy/exchange/waiting_line.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proxy/base/clock.h"
#include "proxy/policy/model/record.h"

enum {
    /* Nothing else tells of another process's settlements. It is well within LEDGER_PLACE_KEPT_MS.
     */
    ASK_INTERVAL_MS = 50,
    STANDSTILL_MAX_MS = 5 * 1000,
    WAIT_MAX_MS = 2 * 60 * 1000,
};

struct waiter {
    struct waiting_lines *lines;
    struct task task; /* of its own, since the owner's timer may have other uses */
    struct task *owner;
    int64_t arrived_ms;                      /* by the wall clock, as the ledger has it */
    int64_t started_ms, joined_ms, asked_ms; /* by the steady one */

    /* Under the lock. */
    struct line *line;
    TAILQ_ENTRY(waiter) link;
    bool is_called;
};

struct line {
    char uid[RECORD_UID_SIZE];
    uint64_t settlements;
    int64_t moved_ms;
    TAILQ_HEAD(waiters, waiter) waiters; /* by arrival; never empty */
    LIST_ENTRY(line) link;
};

struct waiting_lines {
    pthread_mutex_t lock;
    LIST_HEAD(, line) all;
};

struct waiting_lines *waiting_lines_new(void)
{
    struct waiting_lines *lines = calloc(1, sizeof *lines);
    if (lines)
        pthread_mutex_init(&lines->lock, NULL);
    return lines;
}

void waiting_lines_free(struct waiting_lines **lines)
{
    if (*lines)
        pthread_mutex_destroy(&(*lines)->lock);
    free(*lines);
    *lines = NULL;
}

/* These need the lock. */

static struct line *find_line(const struct waiting_lines *lines, const char *uid)
{
    struct line *line = LIST_FIRST(&lines->all);
    while (line && strcmp(line->uid, uid) != 0)
        line = LIST_NEXT(line, link);
    return line;
}

static struct line *find_or_add_line(struct waiting_lines *lines, const char *uid)
{
    struct line *line = find_line(lines, uid);
    if (line || !(line = calloc(1, sizeof *line)))
        return line;
    (void)snprintf(line->uid, sizeof line->uid, "%s", uid);
    TAILQ_INIT(&line->waiters);
    LIST_INSERT_HEAD(&lines->all, line, link);
    return line;
}

static void call_first(struct line *line)
{
    struct waiter *first = TAILQ_FIRST(&line->waiters);
    first->is_called = true;
    task_post(&first->task);
}

static void leave_line(struct waiter *waiter)
{
    struct line *line = waiter->line;
    if (!line)
        return;
    bool was_first = waiter == TAILQ_FIRST(&line->waiters);
    TAILQ_REMOVE(&line->waiters, waiter, link);
    waiter->line = NULL;
    if (TAILQ_EMPTY(&line->waiters)) {
        LIST_REMOVE(line, link);
        free(line);
    } else if (was_first) {
        call_first(line);
    }
}

static void enter_line(struct waiter *waiter, struct line *line)
{
    struct waiter *ahead = TAILQ_LAST(&line->waiters, waiters);
    while (ahead && ahead->arrived_ms > waiter->arrived_ms)
        ahead = TAILQ_PREV(ahead, waiters, link);
    if (ahead)
        TAILQ_INSERT_AFTER(&line->waiters, ahead, waiter, link);
    else
        TAILQ_INSERT_HEAD(&line->waiters, waiter, link);
    waiter->line = line;
    waiter->joined_ms = clock_steady_ms();
}

/* These take it. */

void waiting_lines_call(struct waiting_lines *lines, const char *uid)
{
    pthread_mutex_lock(&lines->lock);
    struct line *line = find_line(lines, uid);
    if (line)
        call_first(line);
    pthread_mutex_unlock(&lines->lock);
}

static void wake_owner(struct task *task)
{
    task_wake(CONTAINER_OF(task, struct waiter, task)->owner);
}

struct waiter *waiter_new(struct waiting_lines *lines, struct task *owner, int64_t arrived_ms)
{
    struct waiter *waiter = malloc(sizeof *waiter);
    if (!waiter)
        return NULL;
    *waiter = (struct waiter){.lines = lines, .owner = owner, .arrived_ms = arrived_ms};
    waiter->started_ms = waiter->asked_ms = clock_steady_ms();
    task_init(&waiter->task, owner->loop, wake_owner);
    return waiter;
}

void waiter_free(struct waiter **waiter)
{
    struct waiter *self = *waiter;
    if (!self)
        return;
    pthread_mutex_lock(&self->lines->lock);
    leave_line(self);
    pthread_mutex_unlock(&self->lines->lock);
    task_cancel(&self->task);
    free(self);
    *waiter = NULL;
}

bool waiter_join(struct waiter *waiter, const char *uid, uint64_t settlements)
{
    pthread_mutex_lock(&waiter->lines->lock);
    struct line *line = find_or_add_line(waiter->lines, uid);
    if (line && line != waiter->line) {
        leave_line(waiter);
        enter_line(waiter, line);
    }
    if (line && settlements > line->settlements) {
        line->settlements = settlements;
        line->moved_ms = clock_steady_ms();
    }
    pthread_mutex_unlock(&waiter->lines->lock);
    return line != NULL;
}

enum waiter_turn waiter_turn(struct waiter *waiter)
{
    pthread_mutex_lock(&waiter->lines->lock);
    bool is_first = waiter == TAILQ_FIRST(&waiter->line->waiters);
    bool is_called = waiter->is_called;
    int64_t moved_ms = MAX(waiter->line->moved_ms, waiter->joined_ms);
    waiter->is_called = false;
    pthread_mutex_unlock(&waiter->lines->lock);

    int64_t now_ms = clock_steady_ms();
    int64_t ask_ms = is_first ? waiter->asked_ms + ASK_INTERVAL_MS : INT64_MAX;
    int64_t stalled_ms = is_called ? INT64_MAX : moved_ms + STANDSTILL_MAX_MS;
    int64_t end_ms = MIN(stalled_ms, waiter->started_ms + WAIT_MAX_MS);
    if (now_ms >= end_ms)
        return WAITER_GIVES_UP;
    if (is_called || now_ms >= ask_ms) {
        waiter->asked_ms = now_ms;
        return WAITER_ASKS;
    }
    task_wake_after(&waiter->task, MIN(ask_ms, end_ms) - now_ms);
    return WAITER_WAITS;
}

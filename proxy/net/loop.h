/*
 * One thread's event loop, and the tasks that run on it.
 *
 * No module calls back into its user. It wakes the user's task, which then asks what has changed.
 * So nothing is re-entered, nothing is freed under its caller, and a needless wake is harmless.
 *
 * Tasks may work for a party: an agent, or an address that has not authenticated yet. Once a
 * party's tasks have had a few milliseconds of a turn, the rest of them wait in a queue for the
 * next, so that a party with thousands holds up no other. What a long task takes beyond that is
 * paid off in later turns.
 */
#pragma once

#include <event2/event.h>
#include <event2/event_struct.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

#include "tokenizer/base/compiler.h"

/* How a step of I/O went. */
enum io {
    IO_OK,
    IO_WAIT,   /* the owner will be woken */
    IO_CLOSED, /* the peer ended its data in good order */
    IO_FAILED, /* this includes a reset, and a client's TLS that ends with no close_notify */
};

struct loop;
struct loop_share;
struct task;

/* It may free the task, after task_cancel. */
typedef void task_function(struct task *task);

/* Lives inside its owner, which finds itself again with CONTAINER_OF. */
struct task {
    struct event event;
    struct loop *loop;
    task_function *run;
    uint64_t party; /* 0 for none. Its owner may set it before it is woken, or while it runs. */
    struct loop_share *waits_for; /* in whose queue it stands, or NULL */
    atomic_bool posted;
    TAILQ_ENTRY(task) post_link, queue_link;
};

/* NULL without memory or descriptors. */
MUST_CHECK struct loop *loop_new(void);
void loop_free(struct loop **loop);
/* Returns after loop_stop, which a task of this loop calls. */
void loop_run(struct loop *loop);
void loop_stop(struct loop *loop);
struct event_base *loop_base(const struct loop *loop);

void task_init(struct task *task, struct loop *loop, task_function *run);
/* Runs the task once, as soon as its party may, however often it is woken before that. */
void task_wake(struct task *task);
/* Runs it after a delay, unless it runs earlier. Even 0 lets all ready sockets have their turn. */
void task_wake_after(struct task *task, int64_t delay_ms);
bool task_is_delayed(const struct task *task);
/* task_wake from any thread. The caller sees to it that this does not race with task_cancel. */
void task_post(struct task *task);
void task_cancel(struct task *task);

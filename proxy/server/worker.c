#include "proxy/server/worker.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proxy/base/clock.h"

enum {
    INBOX_MAX = 1024 * 1024,
    STOP_POLL_MS = 50,
    STOP_GRACE_MS = 5 * 1000,
};

enum worker_command {
    WORKER_SERVE,
    WORKER_DRAIN,
    WORKER_STOP
};

struct worker {
    struct loop *loop;
    struct task task;
    struct task policy_task;
    struct subscription policy;
    struct conn_list conn_list;
    int64_t stop_by_ms;

    /* Shared with the server's thread. */
    pthread_t thread;
    struct task *owner;
    _Atomic enum worker_command command;
    atomic_bool stopped;
    pthread_mutex_t lock;
    struct buffer inbox; /* of struct accepted_socket */
};

static bool next_accepted(struct worker *worker, struct accepted_socket *accepted)
{
    pthread_mutex_lock(&worker->lock);
    bool any = buffer_length(&worker->inbox) > 0;
    if (any)
        memcpy(accepted, buffer_bytes(&worker->inbox), sizeof *accepted);
    buffer_drain(&worker->inbox, sizeof *accepted);
    pthread_mutex_unlock(&worker->lock);
    return any;
}

/*
 * Two things delay a stop. A token endpoint that was sent a refresh token may have retired it, so
 * its answer must be stored. And the record of a client that has left may still depend on its
 * origin's answer; all clients have left when `run` stops its proxy. Exchanges get one interval in
 * which to notice that their client is gone.
 */
static void stop_when_settled(struct worker *worker, enum worker_command command)
{
    const struct exchange_list *exchange_list = worker->conn_list.exchange_list;
    bool has_just_stopped = command == WORKER_STOP && !worker->stop_by_ms;
    if (has_just_stopped)
        worker->stop_by_ms = clock_steady_ms() + STOP_GRACE_MS;
    bool has_time = command != WORKER_STOP || clock_steady_ms() < worker->stop_by_ms;
    bool is_unsettled = exchange_list_is_renewing(exchange_list) ||
                        exchange_list_is_undecided(exchange_list) ||
                        (has_just_stopped && !exchange_list_is_idle(exchange_list));
    if (has_time && is_unsettled)
        task_wake_after(&worker->task, STOP_POLL_MS);
    else
        loop_stop(worker->loop);
}

static void run_command(struct task *task)
{
    struct worker *worker = CONTAINER_OF(task, struct worker, task);
    enum worker_command command = worker->command;
    for (struct accepted_socket accepted; next_accepted(worker, &accepted);)
        conn_list_add(&worker->conn_list, &accepted);
    if (command == WORKER_DRAIN && !worker->conn_list.draining)
        conn_list_drain(&worker->conn_list);
    if (command == WORKER_STOP ||
        (command == WORKER_DRAIN && conn_list_is_empty(&worker->conn_list)))
        stop_when_settled(worker, command);
}

static void adopt_policy(struct task *task)
{
    struct worker *worker = CONTAINER_OF(task, struct worker, policy_task);
    subscription_refresh(&worker->policy);
    exchange_list_review(worker->conn_list.exchange_list);
    conn_list_policy_changed(&worker->conn_list);
}

static void *work(void *context)
{
    struct worker *worker = context;
    loop_run(worker->loop);
    worker->stopped = true;
    task_post(worker->owner);
    return NULL;
}

static void destroy(struct worker *worker)
{
    exchange_list_free(&worker->conn_list.exchange_list);
    conn_list_clear(&worker->conn_list);
    subscription_end(&worker->policy);
    task_cancel(&worker->policy_task);
    task_cancel(&worker->task);
    loop_free(&worker->loop);
    buffer_release(&worker->inbox);
    pthread_mutex_destroy(&worker->lock);
    free(worker);
}

struct worker *worker_start(const struct worker_setup *setup, struct error *error)
{
    struct loop *loop = loop_new();
    struct worker *worker = loop ? malloc(sizeof *worker) : NULL;
    if (!worker) {
        error_set_errno(error, "cannot make a worker");
        loop_free(&loop);
        return NULL;
    }
    *worker =
        (struct worker){.loop = loop, .owner = setup->owner, .inbox = BUFFER_UP_TO(INBOX_MAX)};
    pthread_mutex_init(&worker->lock, NULL);
    task_init(&worker->task, loop, run_command);
    task_init(&worker->policy_task, loop, adopt_policy);
    subscription_start(&worker->policy, setup->feed, &worker->policy_task);
    worker->conn_list = (struct conn_list){
        .owner = &worker->task,
        .exchange_list = exchange_list_new(loop, setup->services, &worker->policy.view),
        .interceptor = setup->interceptor,
        .policy = &worker->policy,
        .preauth_max = setup->preauth_max,
    };
    conn_list_init(&worker->conn_list);
    if (worker->conn_list.exchange_list && pthread_create(&worker->thread, NULL, work, worker) == 0)
        return worker;
    error_set(error, "cannot start a worker's thread");
    destroy(worker);
    return NULL;
}

void worker_free(struct worker **worker)
{
    if (!*worker)
        return;
    (*worker)->command = WORKER_STOP;
    task_post(&(*worker)->task);
    pthread_join((*worker)->thread, NULL);
    destroy(*worker);
    *worker = NULL;
}

size_t worker_connection_count(struct worker *worker)
{
    pthread_mutex_lock(&worker->lock);
    size_t waiting = buffer_length(&worker->inbox) / sizeof(struct accepted_socket);
    pthread_mutex_unlock(&worker->lock);
    return waiting + worker->conn_list.count;
}

void worker_hand_over(struct worker *worker, const struct accepted_socket *accepted)
{
    pthread_mutex_lock(&worker->lock);
    buffer_append(&worker->inbox, (struct slice){(const char *)accepted, sizeof *accepted});
    if (worker->inbox.failed)
        close(accepted->fd);
    worker->inbox.failed = false;
    pthread_mutex_unlock(&worker->lock);
    task_post(&worker->task);
}

void worker_drain(struct worker *worker)
{
    worker->command = WORKER_DRAIN;
    task_post(&worker->task);
}

bool worker_has_stopped(const struct worker *worker)
{
    return worker->stopped;
}

#include "proxy/console/console.h"

#include <stdlib.h>
#include <unistd.h>

#include "proxy/console/answer.h"
#include "proxy/http/http1.h"

enum {
    VISITS_MAX = 64,
    IDLE_MS = 30 * 1000,
};

/* One connection. */
struct visit {
    struct console *console;
    struct endpoint peer;
    struct task task, deadline;
    struct stream *stream;
    struct http1 *http1;
    /* While a request is being answered. */
    struct channel *channel;
    const struct http_head *request;
    struct job *job;
    TAILQ_ENTRY(visit) link;
};

struct console {
    struct loop *loop;
    struct reception reception;
    struct metrics metrics;
    struct errand_sources sources;
    struct job_runner *lanes[LANE_COUNT];
    TAILQ_HEAD(, visit) visits; /* oldest first */
    size_t visit_count;
};

static void end_visit(struct visit *visit)
{
    job_free(&visit->job);
    channel_close(&visit->channel);
    http1_free(&visit->http1);
    stream_free(&visit->stream);
    task_cancel(&visit->task);
    task_cancel(&visit->deadline);
    TAILQ_REMOVE(&visit->console->visits, visit, link);
    visit->console->visit_count--;
    free(visit);
}

static void on_deadline(struct task *task)
{
    end_visit(CONTAINER_OF(task, struct visit, deadline));
}

static void start_errand(struct visit *visit, const struct errand_route *route)
{
    struct console *console = visit->console;
    struct slice query = visit->request->target;
    slice_cut(&query, '?');
    struct errand *errand = errand_new(route, console->sources, &visit->peer, query);
    /* Routes take turns, so that a flood of /metrics cannot crowd out an approval. */
    if (errand)
        visit->job =
            job_start(console->lanes[route->lane], &errand_job, errand, route, &visit->task);
    if (visit->job)
        task_cancel(&visit->deadline);
    else
        answer_with_text(visit->channel, visit->request, 503, "The console is busy.\n");
}

/* The visit's task is the channel's keeper, so this wakes it. */
static void end_request(struct visit *visit)
{
    job_free(&visit->job);
    channel_close(&visit->channel);
    task_wake_after(&visit->deadline, IDLE_MS);
}

/* This and the next two return false if the visit is over. */
static bool await_request(struct visit *visit)
{
    struct channel *channel = http1_channel(visit->http1);
    if (!channel_has_credit(channel))
        return true;
    struct channel_event event = channel_peek(channel);
    if (event.kind == CHANNEL_NOTHING)
        return true;
    if (event.kind == CHANNEL_FAILED && event.fault == FAULT_UNANSWERED)
        return false;
    visit->channel = channel;
    channel_set_owner(channel, &visit->task);
    if (event.kind == CHANNEL_HEAD) {
        visit->request = event.head;
        channel_take_head(channel);
        const struct errand_route *route =
            answer_request(&visit->console->reception, channel, visit->request);
        if (route)
            start_errand(visit, route);
    } else {
        answer_with_text(channel, NULL, 400, "The request cannot be read.\n");
    }
    if (!visit->job)
        end_request(visit);
    return true;
}

static bool await_errand(struct visit *visit)
{
    const struct errand *errand = job_result(visit->job);
    if (!errand)
        return !channel_is_gone(visit->channel);
    answer_with_errand(visit->channel, visit->request, errand);
    end_request(visit);
    return true;
}

static bool advance(struct visit *visit)
{
    if (visit->job)
        return await_errand(visit);
    switch (http1_settle(visit->http1)) {
    case HTTP1_LENT:
    case HTTP1_SETTLING:
        return true;
    case HTTP1_READY:
        return await_request(visit);
    case HTTP1_SPENT:
        return !stream_is_flushed(visit->stream);
    case HTTP1_BROKEN:
        break;
    }
    return false;
}

static void run(struct task *task)
{
    struct visit *visit = CONTAINER_OF(task, struct visit, task);
    if (!advance(visit))
        end_visit(visit);
}

/* Connections that only sit there cannot keep the operator out. */
static bool make_room(struct console *console)
{
    if (console->visit_count < VISITS_MAX)
        return true;
    struct visit *visit;
    TAILQ_FOREACH (visit, &console->visits, link) {
        if (!visit->job) {
            end_visit(visit);
            return true;
        }
    }
    return false;
}

void console_admit(struct console *console, int fd, const struct endpoint *peer)
{
    struct visit *visit = make_room(console) ? malloc(sizeof *visit) : NULL;
    if (!visit) {
        close(fd);
        return;
    }
    *visit = (struct visit){.console = console, .peer = *peer};
    task_init(&visit->task, console->loop, run);
    task_init(&visit->deadline, console->loop, on_deadline);
    TAILQ_INSERT_TAIL(&console->visits, visit, link);
    console->visit_count++;
    visit->stream = stream_new(fd, &visit->task);
    if (visit->stream)
        visit->http1 = http1_new(HTTP_CLIENT, visit->stream, SLICE(""), &visit->task);
    task_wake_after(&visit->deadline, IDLE_MS);
    if (visit->http1)
        task_wake(&visit->task);
    else
        end_visit(visit);
}

void console_drain(struct console *console)
{
    console->reception.is_draining = true;
}

static bool start_lanes(struct console *console, struct error *error)
{
    for (size_t i = 0; i < LANE_COUNT; i++) {
        console->lanes[i] = job_runner_new();
        if (!console->lanes[i])
            return error_set(error, "cannot start a thread");
    }
    return true;
}

struct console *console_new(const struct console_setup *setup, struct error *error)
{
    struct console *console = malloc(sizeof *console);
    if (!console) {
        error_set(error, "out of memory");
        return NULL;
    }
    *console = (struct console){
        .loop = setup->loop,
        .reception = {.link.pin = -1, .name = setup->name},
        .sources = {setup->home, setup->audit, &console->metrics},
    };
    TAILQ_INIT(&console->visits);
    if (start_lanes(console, error) &&
        link_publish(&console->reception.link, setup->home, setup->address, error))
        audit_observe(setup->audit, metrics_observer(&console->metrics));
    else
        console_free(&console);
    return console;
}

void console_free(struct console **console)
{
    struct console *self = *console;
    if (!self)
        return;
    for (struct visit *visit = TAILQ_FIRST(&self->visits), *next; visit; visit = next) {
        next = TAILQ_NEXT(visit, link);
        end_visit(visit);
    }
    for (size_t i = 0; i < LANE_COUNT; i++)
        job_runner_free(&self->lanes[i]);
    link_withdraw(&self->reception.link);
    free(self);
    *console = NULL;
}

#include "proxy/server/server.h"

#include <openssl/ssl.h>
#include <stdlib.h>
#include <sys/param.h>

#include "proxy/base/clock.h"
#include "proxy/base/processors.h"
#include "proxy/server/dns.h"
#include "proxy/server/worker.h"

enum {
    PREAUTH_MAX = 2048,
    IDLE_PER_WORKER_MAX = 512,
    ACCEPTS_PER_TURN = 64,
    DEFAULT_WORKERS_MAX = 16,
};

struct server {
    struct server_options *options;
    struct services services;
    SSL_CTX *interceptor;
    struct policy_feed feed;

    struct loop *loop;
    struct task task;
    struct task drain_deadline;
    int64_t drain_until_ms; /* 0 unless it drains */
    struct task health_task;
    struct health_signs *health;

    /* For each plan, one of the two. */
    struct listener *listeners[SERVER_PLANS_MAX];
    struct dns *dns_servers[SERVER_PLANS_MAX];
    struct endpoint own_addresses[SERVER_PLANS_MAX];
    struct closed_places consoles;

    struct worker *workers[SERVER_WORKERS_MAX];
    size_t workers_wanted, worker_count;
    size_t next_worker;

    /*
     * Unidentified clients, one agent's connections and its exchanges may each take a quarter of
     * these, and idle connections to origins and enrolments a sixteenth each, so that some are
     * always left for another agent.
     */
    size_t descriptors;
};

/*
 * The one with the fewest connections, and of equals the next in turn. A new connection's
 * handshakes hold its thread for a millisecond or two, which then delays the fewest others.
 */
static struct worker *choose_worker(struct server *server)
{
    size_t chosen = 0;
    size_t fewest = SIZE_MAX;
    for (size_t i = 0; i < server->worker_count; i++) {
        size_t index = (server->next_worker + i) % server->worker_count;
        size_t count = worker_connection_count(server->workers[index]);
        if (count < fewest) {
            chosen = index;
            fewest = count;
        }
    }
    server->next_worker = chosen + 1;
    return server->workers[chosen];
}

static void accept_and_watch(struct task *task)
{
    struct server *server = CONTAINER_OF(task, struct server, task);
    struct accepted_socket accepted;
    for (size_t i = 0; i < server->options->listener_count; i++) {
        struct listener *listener = server->listeners[i];
        for (int n = 0; listener && n < ACCEPTS_PER_TURN && listener_accept(listener, &accepted);
             n++)
            worker_hand_over(choose_worker(server), &accepted);
    }
    for (size_t i = 0; i < server->worker_count; i++) {
        if (!worker_has_stopped(server->workers[i]))
            return;
    }
    loop_stop(server->loop);
}

static void stop_now(struct task *task)
{
    loop_stop(task->loop);
}

static const char *find_parent_problem(struct server *server)
{
    const struct secret *login = NULL;
    pthread_mutex_lock(&server->feed.lock);
    const char *problem =
        parent_find_login(&server->options->parent, server->feed.view.snapshot, &login);
    pthread_mutex_unlock(&server->feed.lock);
    return problem;
}

static enum health find_fault(struct server *server)
{
    pthread_mutex_lock(&server->feed.lock);
    bool is_outdated = server->feed.view.outdated;
    pthread_mutex_unlock(&server->feed.lock);
    if (is_outdated)
        return HEALTH_NO_POLICY;
    if (audit_is_failing(server->services.audit))
        return HEALTH_NO_LOG;
    return find_parent_problem(server) ? HEALTH_NO_PARENT_LOGIN : HEALTH_OK;
}

/* It takes the locks that every request takes, so the reports cease if one of those is stuck. */
static void report_health(struct task *task)
{
    struct server *server = CONTAINER_OF(task, struct server, health_task);
    server->health->of_worker = find_fault(server);
    server->health->worker_reported_ms = clock_steady_ms();
    task_wake_after(task, HEALTH_REPORT_INTERVAL_MS);
}

static void close_listeners(struct server *server)
{
    for (size_t i = 0; i < server->options->listener_count; i++) {
        listener_close(&server->listeners[i]);
        dns_close(&server->dns_servers[i]);
    }
}

void server_drain(struct server *server, int64_t limit_ms)
{
    int64_t until_ms = clock_steady_ms() + limit_ms;
    if (server->drain_until_ms && server->drain_until_ms < until_ms)
        return;
    server->drain_until_ms = until_ms;
    close_listeners(server);
    for (size_t i = 0; i < server->worker_count; i++)
        worker_drain(server->workers[i]);
    task_wake_after(&server->drain_deadline, limit_ms);
}

static bool open_listeners(struct server *server, struct error *error)
{
    struct routes *routes = &server->services.dialler.routes;
    routes->listeners = server->own_addresses;
    for (size_t i = 0; i < server->options->listener_count; i++) {
        struct listener_plan *plan = &server->options->listeners[i];
        if (plan->kind == LISTENER_DNS)
            server->dns_servers[i] =
                dns_open(plan, server->loop, server->services.audit, &server->feed, error);
        else
            server->listeners[i] = listener_open(plan, &server->task);
        if (!server->dns_servers[i] && !server->listeners[i])
            return error_no_memory(error);
        /* The address of a socket from another namespace means something else in ours. */
        if (!plan->is_sandboxed)
            server->own_addresses[routes->listener_count++] = plan->address;
    }
    return true;
}

static size_t for_each_worker(const struct server *server, size_t total)
{
    return total / server->workers_wanted + 1;
}

static bool set_up_services(struct server *server, const struct server_backend *backend,
                            struct error *error)
{
    struct services *services = &server->services;
    struct server_options *options = server->options;
    *services = (struct services){
        .dialler = {.routes = {options->redirects, .redirect_count = options->redirect_count,
                               .consoles = &server->consoles},
                    .parent = options->parent,
                    .trust = backend->trust,
                    .resolver = backend->resolver},
        .idle_max = MIN(for_each_worker(server, server->descriptors / 16), IDLE_PER_WORKER_MAX),
        .silence_ms = options->silence_ms,
        .approval_ms = options->approval_ms,
        .approval_webhook = options->approval_webhook,
        .accounts = accounts_new(server->descriptors / 4),
        .cut_files = cut_files_new(),
        .waiting_lines = waiting_lines_new(),
        .enrol_limits = enrol_limits_new(server->descriptors / 16),
        .ipc = backend->peer,
        .audit = backend->audit,
        .open_key = options->open_key,
    };
    if (!services->accounts || !services->cut_files || !services->waiting_lines ||
        !services->enrol_limits)
        return error_no_memory(error);
    server->interceptor = interceptor_new(backend->peer, error);
    /* A parent's login is checked now, and so needs the policy now. */
    const struct reloader_setup policy = {backend->peer, options->overlay, &server->consoles,
                                          .is_lazy = options->loads_lazily &&
                                                     !options->parent.secret_name};
    if (!server->interceptor || !policy_feed_start(&server->feed, policy, error))
        return false;
    const char *problem = find_parent_problem(server);
    return !problem || error_set(error, "%s; see 'coatcheck serve --help'", problem);
}

static bool start_workers(struct server *server, struct error *error)
{
    const struct worker_setup setup = {
        .services = &server->services,
        .interceptor = server->interceptor,
        .feed = &server->feed,
        .preauth_max = for_each_worker(server, MIN(server->descriptors / 4, PREAUTH_MAX)),
        .owner = &server->task,
    };
    for (; server->worker_count < server->workers_wanted; server->worker_count++) {
        server->workers[server->worker_count] = worker_start(&setup, error);
        if (!server->workers[server->worker_count])
            return false;
    }
    return true;
}

struct server *server_start(const struct server_backend *backend, struct server_options *options,
                            struct error *error)
{
    struct loop *loop = loop_new();
    struct server *server = loop ? malloc(sizeof *server) : NULL;
    if (!server) {
        error_set_errno(error, "cannot make an event loop");
        loop_free(&loop);
        return NULL;
    }
    *server = (struct server){
        .options = options,
        .loop = loop,
        .health = backend->health,
        .consoles = CLOSED_PLACES_NONE,
        .workers_wanted =
            options->workers ? options->workers : processors_count(DEFAULT_WORKERS_MAX),
        .descriptors = backend->descriptors,
    };
    task_init(&server->task, loop, accept_and_watch);
    task_init(&server->drain_deadline, loop, stop_now);
    task_init(&server->health_task, loop, report_health);
    if (!set_up_services(server, backend, error) || !open_listeners(server, error) ||
        !start_workers(server, error))
        server_free(&server);
    else if (server->health)
        report_health(&server->health_task);
    return server;
}

struct loop *server_loop(const struct server *server)
{
    return server->loop;
}

void server_free(struct server **server)
{
    struct server *self = *server;
    if (!self)
        return;
    close_listeners(self);
    for (size_t i = 0; i < self->worker_count; i++)
        worker_free(&self->workers[i]);
    policy_feed_release(&self->feed);
    text_list_clear(&self->consoles.list);
    SSL_CTX_free(self->interceptor);
    accounts_free(&self->services.accounts);
    cut_files_free(&self->services.cut_files);
    waiting_lines_free(&self->services.waiting_lines);
    enrol_limits_free(&self->services.enrol_limits);
    task_cancel(&self->task);
    task_cancel(&self->drain_deadline);
    task_cancel(&self->health_task);
    loop_free(&self->loop);
    free(self);
    *server = NULL;
}

#include "proxy/server/server.h"

#include <malloc.h>
#include <openssl/ssl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "proxy/base/processors.h"
#include "proxy/server/dns.h"
#include "proxy/server/worker.h"

enum {
    PREAUTH_MAX = 2048,
    IDLE_PER_WORKER_MAX = 512,
    ACCEPTS_PER_TURN = 64,
    DEFAULT_WORKERS_MAX = 16,
    HEAP_SLACK = 4 * 1024 * 1024,
};

struct server {
    struct server_options *options;
    struct services services;
    SSL_CTX *interceptor;
    struct policy_feed feed;

    struct loop *loop;
    struct task task;
    struct task drain_deadline;
    int signals;
    struct event signal_event;
    bool draining;

    /* For each plan, one of the two. */
    struct listener *listeners[SERVER_PLANS_MAX];
    struct dns *dns_servers[SERVER_PLANS_MAX];
    struct endpoint own_addresses[SERVER_PLANS_MAX + 1];

    struct listener *console_listener;
    struct server_console console;

    struct worker *workers[SERVER_WORKERS_MAX];
    size_t workers_wanted, worker_count;
    size_t next_worker;

    /*
     * Unidentified clients, one agent's connections and its exchanges may each take a quarter of
     * these, and idle connections to origins a sixteenth, so that some are always left for another
     * agent.
     */
    size_t descriptors;
};

static void supervise(struct task *task)
{
    struct server *server = CONTAINER_OF(task, struct server, task);
    struct accepted_socket accepted;
    /* Also while draining, since a request may be waiting for approval. */
    for (int n = 0; server->console.context && n < ACCEPTS_PER_TURN &&
                    listener_accept(server->console_listener, &accepted);
         n++)
        server->console.admit(server->console.context, accepted.fd, &accepted.peer);
    for (size_t i = 0; !server->draining && i < server->options->listener_count; i++) {
        struct listener *listener = server->listeners[i];
        for (int n = 0; listener && n < ACCEPTS_PER_TURN && listener_accept(listener, &accepted);
             n++)
            worker_hand_over(server->workers[server->next_worker++ % server->worker_count],
                             &accepted);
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

static void close_listeners(struct server *server)
{
    for (size_t i = 0; i < server->options->listener_count; i++) {
        listener_close(&server->listeners[i]);
        dns_close(&server->dns_servers[i]);
    }
}

static void on_signal(evutil_socket_t fd, short events, void *context)
{
    (void)events;
    struct server *server = context;
    struct signalfd_siginfo signal;
    if (read(fd, &signal, sizeof signal) != sizeof signal)
        return;
    if (server->draining) {
        loop_stop(server->loop);
        return;
    }
    server->draining = true;
    if (server->console.context)
        server->console.drain(server->console.context);
    close_listeners(server);
    for (size_t i = 0; i < server->worker_count; i++)
        worker_drain(server->workers[i]);
    task_wake_after(&server->drain_deadline, server->options->drain_ms);
}

static sigset_t stop_signals(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGTERM);
    sigaddset(&set, SIGINT);
    return set;
}

bool server_block_signals(struct error *error)
{
    const sigset_t set = stop_signals();
    return (signal(SIGPIPE, SIG_IGN) != SIG_ERR && pthread_sigmask(SIG_BLOCK, &set, NULL) == 0) ||
           error_set_errno(error, "cannot catch signals");
}

static bool catch_signals(struct server *server, struct error *error)
{
    if (server->options->leaves_signals)
        return true;
    const sigset_t set = stop_signals();
    server->signals = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
    if (server->signals < 0)
        return error_set_errno(error, "cannot catch signals");
    event_assign(&server->signal_event, loop_base(server->loop), server->signals,
                 EV_READ | EV_PERSIST, on_signal, server);
    return event_add(&server->signal_event, NULL) == 0 || error_set(error, "cannot catch signals");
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
            server->listeners[i] = listener_open(plan, &server->task, error);
        if (!server->dns_servers[i] && !server->listeners[i])
            return false;
        /* The address of a socket from another namespace means something else in ours. */
        if (!plan->is_bound || plan->is_inherited)
            server->own_addresses[routes->listener_count++] = plan->address;
    }
    if (!server->options->has_console)
        return true;
    server->console_listener = listener_open(&server->options->console, &server->task, error);
    server->own_addresses[routes->listener_count++] = server->options->console.address;
    return server->console_listener || error_prefix(error, "--console");
}

static bool set_up_dialler(struct dialler *dialler, const struct server_options *options,
                           struct error *error)
{
    dialler->routes.redirects = options->redirects;
    dialler->routes.redirect_count = options->redirect_count;
    dialler->parent = options->parent;
    dialler->trust = trust_new(error);
    if (!dialler->trust)
        return false;
    for (size_t i = 0; i < options->upstream_ca_count; i++) {
        if (!trust_add_file(dialler->trust, options->upstream_cas[i], error))
            return false;
    }
    dialler->resolver = resolver_new();
    return dialler->resolver || error_no_memory(error);
}

/* Returns how many descriptors the process may have. */
static size_t claim_resources(void)
{
    /* Buffers come and go with each message. By default, each time would be a system call. */
    mallopt(M_TRIM_THRESHOLD, HEAP_SLACK);
    mallopt(M_MMAP_THRESHOLD, HEAP_SLACK / 4);

    struct rlimit limit = {0};
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) == 0)
        return limit.rlim_max;
    return limit.rlim_cur;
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
        .idle_max = MIN(for_each_worker(server, server->descriptors / 16), IDLE_PER_WORKER_MAX),
        .silence_ms = options->silence_ms,
        .approval_ms = options->approval_ms,
        .approval_webhook = options->approval_webhook,
        .approval_observer = options->approval_observer,
        .accounts = accounts_new(server->descriptors / 4),
        .cut_files = cut_files_new(),
        .signer = backend->signer,
        .ipc = backend->peer,
        .audit = backend->audit,
        .open_key = options->open_key,
    };
    if (!services->accounts || !services->cut_files)
        return error_no_memory(error);
    server->interceptor = interceptor_new(services->signer, error);
    policy_feed_start(&server->feed, backend->peer);
    if (!server->interceptor || !set_up_dialler(&services->dialler, options, error))
        return false;
    const struct secret *login = NULL;
    pthread_mutex_lock(&server->feed.lock);
    const char *problem = parent_find_login(&options->parent, server->feed.view.snapshot, &login);
    pthread_mutex_unlock(&server->feed.lock);
    return !problem || error_set(error, "%s; see 'coatcheck serve --help'", problem);
}

static bool start_workers(struct server *server, struct error *error)
{
    const struct worker_setup setup = {
        .services = &server->services,
        .interceptor = server->interceptor,
        .feed = &server->feed,
        .preauth_max = for_each_worker(server, MIN(server->descriptors / 4, PREAUTH_MAX)),
        .supervisor = &server->task,
    };
    for (; server->worker_count < server->workers_wanted; server->worker_count++) {
        server->workers[server->worker_count] = worker_start(&setup, error);
        if (!server->workers[server->worker_count])
            return false;
    }
    return true;
}

bool server_start(struct server **started, const struct server_backend *backend,
                  struct server_options *options, struct error *error)
{
    struct loop *loop = loop_new();
    struct server *server = *started = loop ? malloc(sizeof *server) : NULL;
    if (!server) {
        error_set_errno(error, "cannot make an event loop");
        loop_free(&loop);
        return false;
    }
    *server = (struct server){
        .options = options,
        .loop = loop,
        .signals = -1,
        .workers_wanted =
            options->workers ? options->workers : processors_count(DEFAULT_WORKERS_MAX),
        .descriptors = claim_resources(),
    };
    task_init(&server->task, loop, supervise);
    task_init(&server->drain_deadline, loop, stop_now);
    return catch_signals(server, error) && set_up_services(server, backend, error) &&
           open_listeners(server, error) && start_workers(server, error);
}

struct loop *server_loop(const struct server *server)
{
    return server->loop;
}

void server_set_console(struct server *server, struct server_console console)
{
    server->console = console;
}

void server_run(struct server *server)
{
    loop_run(server->loop);
}

void server_stop(struct server *server)
{
    task_post(&server->drain_deadline);
}

void server_close(struct server *server)
{
    if (!server)
        return;
    close_listeners(server);
    for (size_t i = 0; i < server->worker_count; i++)
        worker_free(&server->workers[i]);
    listener_close(&server->console_listener);
}

void server_free(struct server **server)
{
    struct server *self = *server;
    if (!self)
        return;
    policy_feed_release(&self->feed);
    resolver_free(&self->services.dialler.resolver);
    trust_free(&self->services.dialler.trust);
    SSL_CTX_free(self->interceptor);
    accounts_free(&self->services.accounts);
    cut_files_free(&self->services.cut_files);
    if (self->signals >= 0) {
        event_del(&self->signal_event);
        close(self->signals);
    }
    task_cancel(&self->task);
    task_cancel(&self->drain_deadline);
    loop_free(&self->loop);
    free(self);
    *server = NULL;
}

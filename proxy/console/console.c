#include "proxy/console/console.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proxy/base/clock.h"
#include "proxy/console/internal.h"
#include "proxy/ipc/peer.h"

enum {
    CONNS_MAX = 2048,
    ACCEPTS_PER_TURN = 64,
    FULL_PAUSE_MS = 20,
    /* No connection is evicted before it has had so long to send a request. */
    GRACE_MS = 250,
    SOURCE_BUCKETS = 4093,
};

/* An operator's connection may be closed only between two requests. */
static bool can_evict(const struct console_conn *conn)
{
    bool is_between = conn->phase == CONSOLE_IDLE || conn->phase == CONSOLE_CLOSING;
    return !conn->is_known || (is_between && stream_is_flushed(conn->stream));
}

/*
 * In a flood of strangers, one from the source that has the most goes, so that it evicts only its
 * own. Otherwise, and among those, it is the one that has been silent longest. NULL if none can
 * yet.
 */
static struct console_conn *choose_to_evict(const struct console *console)
{
    uint16_t by_source[SOURCE_BUCKETS] = {0};
    size_t strangers = 0;
    struct console_conn *conn;
    TAILQ_FOREACH (conn, &console->conns, link) {
        by_source[ip_source(&conn->peer) % SOURCE_BUCKETS] += !conn->is_known;
        strangers += !conn->is_known;
    }
    bool is_flood = strangers > console->conns_max / 4;

    struct console_conn *chosen = NULL;
    size_t most = 0;
    TAILQ_FOREACH (conn, &console->conns, link) {
        size_t crowd =
            is_flood && !conn->is_known ? by_source[ip_source(&conn->peer) % SOURCE_BUCKETS] : 0;
        if (can_evict(conn) &&
            (!chosen || crowd > most || (crowd == most && conn->active_ms < chosen->active_ms))) {
            chosen = conn;
            most = crowd;
        }
    }
    return chosen && clock_steady_ms() - chosen->opened_ms >= GRACE_MS ? chosen : NULL;
}

/* With no room, new clients wait in the listener's queue. */
static void accept_clients(struct task *task)
{
    struct console *console = CONTAINER_OF(task, struct console, accept_task);
    for (int n = 0; n < ACCEPTS_PER_TURN; n++) {
        bool is_full = console->conn_count >= console->conns_max;
        struct console_conn *evicted = is_full ? choose_to_evict(console) : NULL;
        struct accepted_socket accepted;
        if (is_full && !evicted) {
            listener_pause(console->listener, FULL_PAUSE_MS);
            return;
        }
        if (!listener_accept(console->listener, &accepted))
            return;
        if (evicted)
            console_conn_free(evicted);
        console_conn_start(console, accepted.fd, &accepted.peer.ip);
    }
}

static void take_certificate(struct task *task)
{
    struct console *console = CONTAINER_OF(task, struct console, certificate_task);
    console_certificate_poll(console->certificate);
    struct console_conn *conn;
    TAILQ_FOREACH (conn, &console->conns, link) {
        if (conn->phase == CONSOLE_CERTIFYING)
            task_wake(&conn->task);
    }
}

static bool greet_keyd(struct console *console, const struct pem *own, struct error *error)
{
    SCOPED(ipc_request_free) struct ipc_request *request = ipc_request_new(IPC_CONSOLE_HELLO);
    if (!request)
        return error_no_memory(error);
    if (!ipc_exchange(console->channels[QUEUE_STORE], request))
        return error_set(error, "%s", request->error.text);
    const struct ipc_console_hello *hello = &request->console_hello;
    memcpy(console->site.token_digest, hello->token_digest, SECRET_DIGEST_SIZE);
    if (!text_list_add_all(&console->site.hosts, &hello->hosts))
        return error_no_memory(error);
    if (own) {
        console->site.certificate = sk_X509_value(own->certificates, 0);
        console->certificate = console_certificate_adopt(own, error);
    } else if (request->fds.count) {
        const struct console_issuer keyd = {console->channels[QUEUE_STORE],
                                            console->queues[QUEUE_STORE], request->fds.items[0],
                                            &console->certificate_task};
        console->certificate = console_certificate_obtain(&keyd, error);
    }
    return console->certificate || !(own || request->fds.count);
}

struct console *console_new(const struct console_setup *setup, struct error *error)
{
    struct console *console = allocate_zeroed(1, sizeof *console, error);
    if (!console)
        return NULL;
    *console = (struct console){.loop = setup->loop,
                                .site.health = setup->health,
                                .channels = setup->channels,
                                .conns_max = MIN(setup->descriptors / 2, CONNS_MAX)};
    task_init(&console->accept_task, setup->loop, accept_clients);
    task_init(&console->certificate_task, setup->loop, take_certificate);
    TAILQ_INIT(&console->conns);
    bool is_started = true;
    for (size_t i = 0; is_started && i < QUEUE_COUNT; i++) {
        console->queues[i] = job_runner_new();
        is_started = console->queues[i] || error_set(error, "cannot start a thread");
    }
    is_started = is_started && greet_keyd(console, setup->certificate, error);
    console->listener = is_started ? listener_open(setup->listener, &console->accept_task) : NULL;
    if (!is_started || !(console->listener || error_no_memory(error)))
        console_free(&console);
    return console;
}

void console_free(struct console **console)
{
    struct console *self = *console;
    if (!self)
        return;
    listener_close(&self->listener);
    for (struct console_conn *conn = TAILQ_FIRST(&self->conns), *next; conn; conn = next) {
        next = TAILQ_NEXT(conn, link);
        console_conn_free(conn);
    }
    console_certificate_free(&self->certificate);
    task_cancel(&self->accept_task);
    task_cancel(&self->certificate_task);
    for (size_t i = 0; i < QUEUE_COUNT; i++)
        job_runner_free(&self->queues[i]);
    text_list_clear(&self->site.hosts);
    free(self);
    *console = NULL;
}

/* The side of a running proxy that faces agents: listeners on the calling thread, and the workers
 * that they feed. */
#pragma once

#include "ca/signer.h"
#include "proxy/audit/writer.h"
#include "proxy/ipc/request.h"
#include "proxy/origin/dial.h"
#include "proxy/origin/parent.h"
#include "proxy/server/listener.h"
#include "tokenizer/crypto/box.h"

enum {
    SERVER_LISTENERS_MAX = 16, /* for `serve` */
    SERVER_PLANS_MAX = 128,    /* for `run`, which listens at each port that a rule names */
    SERVER_WORKERS_MAX = 256,
    SERVER_UPSTREAM_CAS_MAX = 64,
};

struct server_options {
    struct listener_plan listeners[SERVER_PLANS_MAX];
    size_t listener_count;
    const char *upstream_cas[SERVER_UPSTREAM_CAS_MAX];
    size_t upstream_ca_count;
    struct redirect *redirects;
    size_t redirect_count;
    struct parent parent;
    const struct overlay *overlay; /* may be NULL */
    struct snapshot *first_policy; /* may be NULL: see reloader_new */
    struct open_key *open_key;     /* NULL unless sealed secrets are served */
    size_t workers;                /* 0: one for each processor */
    int64_t silence_ms;
    int64_t drain_ms;
    uint64_t log_file_size; /* 0: the default */
    int64_t approval_ms;
    const char *approval_webhook;
    struct approval_observer approval_observer;
    bool has_console; /* which takes the place of `observer` */
    struct listener_plan console;
    struct host console_host; /* may be empty */
    bool leaves_signals; /* to its caller, who has blocked them, and ends it with server_stop */
    struct audit_observer observer;
};

/* What the privileged side provides. It must last until server_close. */
struct server_backend {
    struct ipc_peer *peer;
    struct ca_signer *signer;
    struct audit_writer *audit;
};

/* Whoever serves the clients of the console's listener, on server_loop. */
struct server_console {
    void (*admit)(void *context, int fd, const struct endpoint *peer);
    void (*drain)(void *context);
    void *context;
};

struct server;

/* Before any thread is started, so that each inherits the mask. server_run takes the signals. */
MUST_CHECK bool server_block_signals(struct error *error);
/*
 * Sets `*server` even if it fails, and it is then to be closed and freed all the same. Otherwise
 * clients can connect, and `options`, which must outlive the server, has the ports that were
 * chosen.
 */
MUST_CHECK bool server_start(struct server **server, const struct server_backend *backend,
                             struct server_options *options, struct error *error);
struct loop *server_loop(const struct server *server);
void server_set_console(struct server *server, struct server_console console);
/* Serves until SIGTERM or SIGINT, then lets exchanges end: until the time is up, or a second. */
void server_run(struct server *server);
/* From any thread: makes server_run return, without waiting for exchanges. */
void server_stop(struct server *server);
/* Ends all listeners and workers. Accepts NULL. */
void server_close(struct server *server);
/* After that, and once the backend publishes no more. */
void server_free(struct server **server);

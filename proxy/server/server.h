/* The running proxy: listeners on the calling thread, and the workers that they feed. */
#pragma once

#include "proxy/audit/writer.h"
#include "proxy/origin/parent.h"
#include "proxy/origin/route.h"
#include "proxy/policy/snapshot/overlay.h"
#include "proxy/server/listener.h"
#include "proxy/state/approval.h"
#include "proxy/store/home.h"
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

struct server;

/*
 * Once this returns, clients can connect, and `options` has the ports that were chosen. The home
 * and the options must outlive the server. SIGTERM and SIGINT are blocked from here on.
 */
MUST_CHECK struct server *server_start(struct home *home, struct server_options *options,
                                       struct error *error);
/* It belongs to the server. No request is recorded before server_run. */
struct audit_writer *server_audit(const struct server *server);
/* Serves until one of those signals, then lets exchanges end: until the time is up, or a second. */
void server_run(struct server *server);
/* From any thread: makes server_run return, without waiting for exchanges. */
void server_stop(struct server *server);
void server_free(struct server **server);

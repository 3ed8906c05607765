/*
 * What faces agents, in the worker's process: listeners on the calling thread, and the threads that
 * they feed. It opens no file, so the process can be confined before it starts.
 */
#pragma once

#include "proxy/audit/health.h"
#include "proxy/audit/writer.h"
#include "proxy/ipc/peer.h"
#include "proxy/origin/dial.h"
#include "proxy/origin/parent.h"
#include "proxy/server/listener.h"
#include "tokenizer/crypto/box.h"

enum {
    SERVER_LISTENERS_MAX = 16, /* for `serve` */
    SERVER_PLANS_MAX = 128,    /* for `run`, which listens at each port that a rule names */
    SERVER_WORKERS_MAX = 256,
};

struct server_options {
    struct listener_plan listeners[SERVER_PLANS_MAX];
    size_t listener_count;
    struct redirect *redirects;
    size_t redirect_count;
    struct parent parent;
    const struct overlay *overlay; /* may be NULL */
    bool loads_lazily;             /* see reloader.h */
    struct open_key *open_key;     /* NULL unless sealed secrets are served */
    size_t workers;                /* 0: one for each processor */
    int64_t silence_ms;
    int64_t approval_ms;
    const char *approval_webhook;
};

/* What the process provides. All of it must outlive the server. */
struct server_backend {
    struct ipc_peer *peer;
    struct audit_writer *audit;
    struct trust *trust;
    struct resolver *resolver;
    size_t descriptors;          /* how many the process may have */
    struct health_signs *health; /* where it reports; may be NULL */
};

struct server;

/* It takes the sockets of the listeners, which must listen already. `options` must outlive it. */
MUST_CHECK struct server *server_start(const struct server_backend *backend,
                                       struct server_options *options, struct error *error);
/* Cuts whatever is still running. */
void server_free(struct server **server);

/* It serves while this loop runs. The rest is for that thread. */
struct loop *server_loop(const struct server *server);
/* Takes no more clients, and stops the loop once all exchanges have ended or the time is up. */
void server_drain(struct server *server, int64_t limit_ms);

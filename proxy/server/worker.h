/* One of the worker's threads, with an event loop, which serves the connections that it is handed.
 */
#pragma once

#include "proxy/server/connection.h"

/* All of it must outlive the worker. */
struct worker_setup {
    const struct services *services;
    SSL_CTX *interceptor;
    struct policy_feed *feed;
    size_t preauth_max;
    struct task *owner; /* woken when the worker has stopped */
};

struct worker;

MUST_CHECK struct worker *worker_start(const struct worker_setup *setup, struct error *error);
/* Cuts whatever is still running, and waits for the thread. */
void worker_free(struct worker **worker);

/* These are for the server's thread. */
void worker_hand_over(struct worker *worker, const struct accepted_socket *accepted);
/* With those that it has been handed, and has not yet taken. */
size_t worker_connection_count(struct worker *worker);
/* The worker stops once its exchanges have ended. */
void worker_drain(struct worker *worker);
bool worker_has_stopped(const struct worker *worker);

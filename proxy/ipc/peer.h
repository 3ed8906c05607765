/* keyd, as the worker sees it. Any thread may call these. */
#pragma once

#include "ca/leaves.h"
#include "proxy/ipc/change_signal.h"
#include "proxy/ipc/request.h"
#include "proxy/net/job.h"

/*
 * Sends the request on a channel that no other thread is using, and waits for the answer. It
 * returns `succeeded`, which is also false if keyd is gone.
 */
MUST_CHECK bool ipc_exchange(int channel, struct ipc_request *request);

struct ipc_peer;

/* The channels stay the caller's. It waits until keyd has started. */
MUST_CHECK struct ipc_peer *ipc_peer_new(const int channels[static IPC_CHANNELS],
                                         struct error *error);
/* After all that uses it. It waits for the jobs that have been started. */
void ipc_peer_free(struct ipc_peer **peer);

/* It is never 0, rises with every change by any process, and costs no system call. */
uint64_t ipc_stamp(const struct ipc_peer *peer);
/* The same for the changes that a request must wait for: see change_signal.h. */
uint64_t ipc_due_stamp(const struct ipc_peer *peer);
const struct change_signal *ipc_changes(const struct ipc_peer *peer);

/* As ipc_exchange, on the request's own channel. The request may be NULL. */
MUST_CHECK bool ipc_call(struct ipc_peer *peer, struct ipc_request *request);
/*
 * The same as a job, for a request that may wait for the disk. The job's result is the request with
 * its answer; leave the request alone until then. The job has a reference of its own, so the caller
 * may free the request at once, or keep it to send again. See job_start for the rest. NULL if the
 * request is, without memory, or if too many jobs wait and it is no settlement.
 *
 * Enrolments have a queue of their own, and one that the caller frees before its turn is dropped.
 */
MUST_CHECK struct job *ipc_start(struct ipc_peer *peer, struct ipc_request *request,
                                 const void *asker, struct task *owner);

/* Told after each job, on its thread, since keyd may have changed the store for it. */
struct ipc_observer {
    void (*answered)(void *context); /* NULL for none */
    void *context;
};

/* Once this returns, the one before is called no more. */
void ipc_observe(struct ipc_peer *peer, struct ipc_observer observer);

/* These ask keyd for what they lack. The caches belong to the peer, and there is one backend. */
struct ca_leaves *ipc_leaves(const struct ipc_peer *peer);
struct ca_leaves *ipc_listener_leaves(const struct ipc_peer *peer);
struct audit_backend ipc_audit_backend(struct ipc_peer *peer);

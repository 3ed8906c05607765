#include "proxy/ipc/peer.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"

struct ipc_peer {
    int channels[IPC_CHANNELS];
    pthread_mutex_t locks[IPC_CHANNELS];
    struct job_runner *jobs, *enrolments;
    pthread_mutex_t observer_lock;
    struct ipc_observer observer;
    const struct change_signal *changes;
    struct ca_leaves *leaves, *listener_leaves;

    /* Of the log. */
    char public_key[AUDIT_KEY_DIGITS + 1];
    int chain_lock; /* If keyd dies first, no other writer may take a chain that we can append to.
                     */
    bool is_indexed;
};

bool ipc_exchange(int channel, struct ipc_request *request)
{
    const size_t length_max = ipc_request_max(ipc_channel_of(request->kind));
    SCOPED(buffer_release) struct buffer message = BUFFER_UP_TO(length_max);
    struct wire wire = {.out = &message};
    ipc_request_write(&wire, request);
    request->succeeded = false;
    if (!wire_is_sound(&wire))
        return error_set(&request->error, "a message to keyd is past its limits, or the memory");

    struct ipc_fds fds = {0};
    SCOPED(buffer_release) struct buffer answer = BUFFER_UP_TO(IPC_ANSWER_MAX);
    if (!ipc_send_long(channel, buffer_view(&message), &fds) ||
        !ipc_receive_long(channel, &answer, &fds)) {
        bool can_go_on = errno == EMFILE || errno == EPIPE || errno == ECONNRESET;
        error_set_errno(&request->error, "no answer from keyd");
        if (can_go_on) /* If keyd is gone, the supervisor is about to end this process. */
            return false;
        /* What is left of this answer would be taken for the next, so only a restart helps. */
        text_notice("%s", request->error.text);
        _exit(EXIT_FAILURE);
    }
    if (fds.count) {
        ipc_fds_close(&request->fds);
        request->fds = fds;
    }
    wire = (struct wire){.in = buffer_view(&answer)};
    ipc_wire_answer(&wire, request);
    if (!wire_is_sound(&wire))
        request->succeeded = error_no_memory(&request->error);
    return request->succeeded;
}

bool ipc_call(struct ipc_peer *peer, struct ipc_request *request)
{
    if (!request)
        return false;
    enum ipc_channel channel = ipc_channel_of(request->kind);
    pthread_mutex_lock(&peer->locks[channel]);
    bool succeeded = ipc_exchange(peer->channels[channel], request);
    pthread_mutex_unlock(&peer->locks[channel]);
    return succeeded;
}

static void run_job(void *context)
{
    struct ipc_request *request = context;
    struct ipc_peer *peer = request->peer;
    (void)!ipc_call(peer, request); /* The owner looks at the request. */
    /* It waits for long, and keyd has the body now. */
    if (request->kind == IPC_APPROVAL_POST)
        buffer_release(&request->approval.body);
    pthread_mutex_lock(&peer->observer_lock);
    if (peer->observer.answered)
        peer->observer.answered(peer->observer.context);
    pthread_mutex_unlock(&peer->observer_lock);
}

/* If whoever asked has let go of the request, nobody would get the new agent's key. */
static void run_if_awaited(void *context)
{
    struct ipc_request *request = context;
    if (request->references > 1)
        run_job(request);
}

void ipc_observe(struct ipc_peer *peer, struct ipc_observer observer)
{
    pthread_mutex_lock(&peer->observer_lock);
    peer->observer = observer;
    pthread_mutex_unlock(&peer->observer_lock);
}

static void release_job(void *request)
{
    ipc_request_free(&(struct ipc_request *){request});
}

struct job *ipc_start(struct ipc_peer *peer, struct ipc_request *request, const void *asker,
                      struct task *owner)
{
    static const struct job_type usual = {run_job, release_job, .is_owed = false};
    static const struct job_type owed = {run_job, release_job, .is_owed = true};
    static const struct job_type enrolment = {run_if_awaited, release_job, .is_owed = false};
    if (!request)
        return NULL;
    request->peer = peer;
    request->references++;
    if (request->kind == IPC_ENROL)
        return job_start(peer->enrolments, &enrolment, request, asker, owner);
    const struct job_type *type = request->kind == IPC_METER_SETTLE ? &owed : &usual;
    return job_start(peer->jobs, type, request, asker, owner);
}

uint64_t ipc_stamp(const struct ipc_peer *peer)
{
    return change_signal_latest(peer->changes) + 1;
}

uint64_t ipc_due_stamp(const struct ipc_peer *peer)
{
    return peer->changes->due + 1;
}

const struct change_signal *ipc_changes(const struct ipc_peer *peer)
{
    return peer->changes;
}

/* Certificates. */

static bool ask_for_leaf(struct ipc_peer *peer, enum ipc_request_kind kind, const char *host,
                         struct ca_leaf *leaf)
{
    SCOPED(ipc_request_free) struct ipc_request *request = ipc_request_new(kind);
    if (!request ||
        !slice_to_string(slice_of(host), request->certificate.host,
                         sizeof request->certificate.host) ||
        !ipc_call(peer, request))
        return false;
    const struct slice chain = buffer_view(&request->certificate.bytes);
    *leaf = (struct ca_leaf){{OPENSSL_memdup(chain.data, chain.length), chain.length},
                             request->certificate.renew_at};
    return leaf->chain.data != NULL;
}

/* keyd goes by its own clock. */
static bool issue_leaf(void *peer, const char *host, time_t now, struct ca_leaf *leaf)
{
    (void)now;
    return ask_for_leaf(peer, IPC_LEAF, host, leaf);
}

static bool issue_listener_leaf(void *peer, const char *host, time_t now, struct ca_leaf *leaf)
{
    (void)now;
    return ask_for_leaf(peer, IPC_LISTENER_LEAF, host, leaf);
}

struct ca_leaves *ipc_listener_leaves(const struct ipc_peer *peer)
{
    return peer->listener_leaves;
}

struct ca_leaves *ipc_leaves(const struct ipc_peer *peer)
{
    return peer->leaves;
}

/* The log. */

static bool open_log_file(void *context, struct audit_file *file, struct error *error)
{
    struct ipc_peer *peer = context;
    SCOPED(ipc_request_free) struct ipc_request *request = ipc_request_new(IPC_LOG_OPEN);
    if (!request)
        return error_no_memory(error);
    if (!ipc_call(peer, request))
        return error_set(error, "%s", request->error.text);
    file_close(&peer->chain_lock);
    *file = request->log.file;
    file->fd = request->fds.items[0];
    file->chain_lock = peer->chain_lock = request->fds.items[1];
    request->fds.count = 0;
    peer->is_indexed = false;
    return true;
}

/* The request with its answer, or NULL for a failure. */
static struct ipc_request *call_log(struct ipc_peer *peer, enum ipc_request_kind kind,
                                    uint32_t number, struct audit_mark mark)
{
    struct ipc_request *request = ipc_request_new(kind);
    if (request) {
        request->log.number = number;
        request->log.mark = mark;
    }
    if (!ipc_call(peer, request))
        ipc_request_free(&request);
    return request;
}

static bool sign_log(void *peer, const struct audit_head *head,
                     char signature[static AUDIT_SIGNATURE_DIGITS + 1])
{
    SCOPED(ipc_request_free)
    struct ipc_request *done = call_log(peer, IPC_LOG_SIGN, 0, (struct audit_mark){.head = *head});
    if (done)
        memcpy(signature, done->log.signature, sizeof done->log.signature);
    return done != NULL;
}

static bool trim_log(void *peer, uint32_t number, uint64_t size)
{
    SCOPED(ipc_request_free)
    struct ipc_request *done =
        call_log(peer, IPC_LOG_TRIM, number, (struct audit_mark){.size = size});
    return done != NULL;
}

static bool anchor_log(void *peer, uint32_t number, const struct audit_mark *synced)
{
    SCOPED(ipc_request_free)
    struct ipc_request *done = call_log(peer, IPC_LOG_ANCHOR, number, *synced);
    return done != NULL;
}

/* A busy writer calls this many times a second, but only a new file makes more to do. */
static bool index_log(void *context)
{
    struct ipc_peer *peer = context;
    if (peer->is_indexed)
        return false;
    SCOPED(ipc_request_free)
    struct ipc_request *done = call_log(peer, IPC_LOG_INDEX, 0, (struct audit_mark){0});
    peer->is_indexed = !done || !done->log.is_indexing;
    return !peer->is_indexed;
}

static void close_log(void *context)
{
    struct ipc_peer *peer = context;
    file_close(&peer->chain_lock);
}

struct audit_backend ipc_audit_backend(struct ipc_peer *peer)
{
    struct audit_backend backend = {
        .context = peer,
        .open_file = open_log_file,
        .sign = sign_log,
        .trim = trim_log,
        .anchor = anchor_log,
        .index = index_log,
        .close = close_log,
    };
    memcpy(backend.public_key, peer->public_key, sizeof backend.public_key);
    return backend;
}

/* Opening and closing. */

static bool greet(struct ipc_peer *peer, struct error *error)
{
    SCOPED(ipc_request_free) struct ipc_request *request = ipc_request_new(IPC_HELLO);
    if (!request)
        return error_no_memory(error);
    if (!ipc_call(peer, request))
        return error_set(error, "%s", request->error.text);
    void *page = mmap(NULL, sizeof *peer->changes, PROT_READ, MAP_SHARED, request->fds.items[0], 0);
    if (page == MAP_FAILED)
        return error_set_errno(error, "cannot map the store's change counter");
    peer->changes = page;
    struct ipc_hello *hello = &request->hello;
    memcpy(peer->public_key, hello->log_key, sizeof peer->public_key);
    const struct ca_bytes key = {(unsigned char *)buffer_bytes(&hello->leaf_key),
                                 buffer_length(&hello->leaf_key)};
    peer->leaves = ca_leaves_new(key, (struct ca_leaf_source){issue_leaf, peer});
    peer->listener_leaves = ca_leaves_new(key, (struct ca_leaf_source){issue_listener_leaf, peer});
    peer->jobs = job_runner_new();
    peer->enrolments = job_runner_new();
    return (peer->leaves && peer->listener_leaves && peer->jobs && peer->enrolments) ||
           error_no_memory(error);
}

struct ipc_peer *ipc_peer_new(const int channels[static IPC_CHANNELS], struct error *error)
{
    struct ipc_peer *peer = allocate_zeroed(1, sizeof *peer, error);
    if (!peer)
        return NULL;
    peer->chain_lock = -1;
    pthread_mutex_init(&peer->observer_lock, NULL);
    for (size_t i = 0; i < IPC_CHANNELS; i++) {
        peer->channels[i] = channels[i];
        pthread_mutex_init(&peer->locks[i], NULL);
    }
    if (!greet(peer, error))
        ipc_peer_free(&peer);
    return peer;
}

void ipc_peer_free(struct ipc_peer **peer)
{
    struct ipc_peer *self = *peer;
    if (!self)
        return;
    job_runner_free(&self->enrolments);
    job_runner_free(&self->jobs);
    ca_leaves_free(&self->leaves);
    ca_leaves_free(&self->listener_leaves);
    if (self->changes)
        munmap((void *)self->changes, sizeof *self->changes);
    free(self);
    *peer = NULL;
}

/*
 * The worker's process. It first reads all that it will ever need from a file, then confines
 * itself, and only then speaks to keyd or takes a client.
 */
#include <malloc.h>
#include <stdio.h>

#include "proxy/base/text.h"
#include "proxy/ipc/confine.h"
#include "proxy/ipc/lookup.h"
#include "proxy/net/trust.h"
#include "proxy/node/internal.h"
#include "proxy/node/receipt.h"
#include "proxy/preset/preset.h"

enum {
    HEAP_SLACK = 4 * 1024 * 1024
};

/* In the order in which the parts are made. `release` takes them down in reverse. */
struct worker_process {
    struct overlay overlay;
    struct node_settings settings;
    struct metrics *metrics;
    struct receipt *receipt; /* only under `run` */
    char advised_preset[RECORD_NAME_LENGTH_MAX + 1];
    struct server_backend backend;
    struct server *server;
};

static void release(struct worker_process *process)
{
    server_free(&process->server);
    resolver_free(&process->backend.resolver);
    audit_close(&process->backend.audit);
    ipc_peer_free(&process->backend.peer);
    trust_free(&process->backend.trust);
    if (process->receipt) {
        SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(RECEIPT_MAX);
        receipt_write(process->receipt, &text);
        control_send(CONTROL_FD, CONTROL_RECEIPT, buffer_string(&text), NULL);
    }
    receipt_free(&process->receipt);
    settings_release(&process->settings);
    overlay_release(&process->overlay);
}

/* Returns how many descriptors the process may have. */
static size_t claim_resources(void)
{
    /* Buffers come and go with each message. By default, each time would be a system call. */
    mallopt(M_TRIM_THRESHOLD, HEAP_SLACK);
    mallopt(M_MMAP_THRESHOLD, HEAP_SLACK / 4);
    return child_claim_descriptors();
}

static const char *advise_preset(void *context, const struct destination *destination)
{
    struct worker_process *process = context;
    char *name = process->advised_preset;
    return overlay_find_preset(&process->overlay, destination, name) &&
                   !text_equal(name, process->settings.run.preset)
               ? name
               : NULL;
}

static bool start_receipt(struct worker_process *process, struct error *error)
{
    const struct receipt_options options = {
        .agent = process->overlay.agent,
        .quiet = process->settings.run.quiet,
        .quiet_patterns = &process->overlay.quiet,
        .preset_for = advise_preset,
        .context = process,
    };
    process->receipt = receipt_new(&options, error);
    return process->receipt != NULL;
}

static bool prepare(struct worker_process *process, struct error *error)
{
    process->backend.descriptors = claim_resources();
    if (!child_read_settings(&process->settings, &process->overlay, &process->metrics, error))
        return false;
    settings_take_sockets(&process->settings, WORKER_CHANNELS_FD + IPC_CHANNELS);
    return preset_add_vendors(&process->overlay, error) &&
           (process->backend.trust = child_load_trust(&process->settings, error)) &&
           (!process->settings.run.id[0] || start_receipt(process, error));
}

static void note_request(void *context, const struct audit_request *request)
{
    const struct worker_process *process = context;
    metrics_note(process->metrics, request);
    if (process->receipt)
        receipt_note(process->receipt, request);
}

static bool open_log(struct worker_process *process, struct error *error)
{
    const struct audit_backend backend = ipc_audit_backend(process->backend.peer);
    struct audit_writer *audit = process->backend.audit = audit_writer_new(&backend, error);
    if (!audit)
        return false;
    if (process->settings.log_file_size)
        audit_rotate_at(audit, process->settings.log_file_size);
    audit_join_run(audit, process->settings.run.id);
    audit_observe(audit, (struct audit_observer){note_request, process});
    return true;
}

static bool start(struct worker_process *process, struct error *error)
{
    static int resolver_socket = WORKER_RESOLVER_FD;
    struct server_backend *backend = &process->backend;
    int channels[IPC_CHANNELS];
    for (int i = 0; i < IPC_CHANNELS; i++)
        channels[i] = WORKER_CHANNELS_FD + i;
    backend->resolver = resolver_new(lookup_ask, &resolver_socket);
    if (!backend->resolver)
        return error_no_memory(error);
    backend->health = process->settings.run.id[0] ? NULL : &process->metrics->health;
    backend->peer = ipc_peer_new(channels, error);
    if (!backend->peer || !open_log(process, error))
        return false;
    process->server = server_start(backend, &process->settings.server, error);
    return process->server != NULL;
}

static void obey(void *context, enum control_kind kind)
{
    const struct worker_process *process = context;
    if (kind == CONTROL_DRAIN)
        server_drain(process->server, process->settings.drain_ms);
    if (kind == CONTROL_RETIRE)
        server_drain(process->server, process->settings.upgrade_drain_ms);
}

bool run_worker(const char *argument, struct error *error)
{
    (void)argument;
    SCOPED(release) struct worker_process process = {0};
    return prepare(&process, error) && confine_process(CONFINE_WORKER, error) &&
           start(&process, error) &&
           child_serve(server_loop(process.server), obey, &process, error);
}

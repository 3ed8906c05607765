#include "proxy/keyd/keyd.h"

#include <stdlib.h>

#include "proxy/audit/files/open.h"
#include "proxy/base/text.h"
#include "proxy/state/approval.h"
#include "proxy/state/meter.h"
#include "proxy/state/tokens.h"

static struct keyd *keyd_of(struct ipc_peer *peer)
{
    return CONTAINER_OF(peer, struct keyd, peer);
}

static bool answer(const struct keyd *keyd, struct ipc_request *request, struct error *error)
{
    const struct home *home = keyd->home;
    const struct state state = {home_store(home), keyd->audit, keyd->overlay};
    struct ipc_approval *approval = &request->approval;
    switch (request->kind) {
    case IPC_METER_CHARGE:
        return meters_charge(home, &request->meter.meters, &request->meter.verdict, error);
    case IPC_METER_REFUND:
        return meters_refund(home, &request->meter.meters, error);
    case IPC_CAPTURE:
        return capture_store(&state, &request->capture, error);
    case IPC_NOTE_RETURNS:
        return note_returns(&state, &request->notes, error);
    case IPC_NOTE_REALM:
        return note_realm(&state, &request->notes, error);
    case IPC_APPROVAL_POST:
        return approval_post(home, approval->shown, buffer_view(&approval->body),
                             approval->destination, &request->lock, error);
    case IPC_APPROVAL_LOOK:
        return approval_look(home, approval->id, &approval->answer, &approval->generation, error);
    case IPC_APPROVAL_TIDY:
        return approval_tidy(home, error);
    case IPC_RENEWAL_BEGIN:
        return renewal_begin(&state, &request->renewal, &request->lock, error);
    case IPC_RENEWAL_END:
        return renewal_end(&state, &request->renewal, &request->lock, error);
    }
    return error_set(error, "no such request");
}

static void serve(struct ipc_peer *peer, struct ipc_request *request)
{
    request->succeeded = answer(keyd_of(peer), request, &request->error);
    if (request->kind == IPC_APPROVAL_POST)
        buffer_release(&request->approval.body);
    if (!request->succeeded &&
        (request->kind == IPC_NOTE_RETURNS || request->kind == IPC_NOTE_REALM))
        text_notice("warning: %s", request->error.text);
    /* A worker that waits for a token finds it in the next policy. */
    reloader_wake(keyd_of(peer)->reloader);
}

static uint64_t stamp(struct ipc_peer *peer)
{
    return store_stamp(home_store(keyd_of(peer)->home));
}

static void subscribe(struct ipc_peer *peer, struct ipc_policy_sink sink)
{
    reloader_subscribe(keyd_of(peer)->reloader, sink);
}

static void wake(struct ipc_peer *peer)
{
    reloader_wake(keyd_of(peer)->reloader);
}

struct keyd *keyd_start(struct home *home, const struct overlay *overlay, struct snapshot *part,
                        struct error *error)
{
    struct keyd *keyd = malloc(sizeof *keyd);
    if (keyd)
        *keyd = (struct keyd){{job_runner_new(), serve, stamp, subscribe, wake},
                              ca_signer_new(),
                              .home = home,
                              .overlay = overlay};
    if (!keyd || !keyd->peer.jobs || !keyd->signer)
        error_no_memory(error);
    else if ((keyd->audit = audit_open(home, error)) &&
             (keyd->reloader = reloader_new(home, overlay, part, keyd->signer, error)))
        return keyd;
    keyd_free(&keyd);
    return NULL;
}

void keyd_free(struct keyd **keyd)
{
    struct keyd *self = *keyd;
    if (!self)
        return;
    job_runner_free(&self->peer.jobs);
    reloader_free(&self->reloader);
    audit_close(&self->audit);
    ca_signer_free(&self->signer);
    free(self);
    *keyd = NULL;
}

#include "proxy/ipc/request.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/base/file.h"

struct record_ref record_ref_of(const struct record *record)
{
    struct record_ref ref;
    (void)snprintf(ref.name, sizeof ref.name, "%s", record->name);
    memcpy(ref.uid, record->uid, sizeof ref.uid);
    return ref;
}

struct ipc_request *ipc_request_new(enum ipc_request_kind kind)
{
    struct ipc_request *request = calloc(1, sizeof *request);
    if (!request)
        return NULL;
    request->kind = kind;
    request->lock = -1;
    atomic_init(&request->references, 1);
    if (kind == IPC_APPROVAL_POST)
        request->approval.body = BUFFER_UP_TO(APPROVAL_BODY_MAX);
    return request;
}

static void release_tokens(struct ipc_capture *capture)
{
    for (size_t i = 0; i < capture->count; i++) {
        struct ipc_token *token = &capture->tokens[i];
        secret_free(&token->value);
        free(token->field);
        free(token->session);
        free(token->name);
        free(token->placeholder);
    }
}

static void release(void *context)
{
    struct ipc_request *request = context;
    if (atomic_fetch_sub(&request->references, 1) > 1)
        return;
    switch (request->kind) {
    case IPC_METER_CHARGE:
    case IPC_METER_REFUND:
        break;
    case IPC_CAPTURE:
        release_tokens(&request->capture);
        break;
    case IPC_NOTE_RETURNS:
    case IPC_NOTE_REALM:
        text_list_clear(&request->notes.lines);
        break;
    case IPC_APPROVAL_POST:
    case IPC_APPROVAL_LOOK:
    case IPC_APPROVAL_TIDY:
        json_free(&request->approval.shown);
        buffer_release(&request->approval.body);
        break;
    case IPC_RENEWAL_BEGIN:
    case IPC_RENEWAL_END:
        secret_record_release(&request->renewal.record);
        secret_free(&request->renewal.token);
        secret_free(&request->renewal.refresh_token);
        secret_free(&request->renewal.refresh_root);
        break;
    }
    file_close(&request->lock);
    free(request);
}

void ipc_request_free(struct ipc_request **request)
{
    if (*request)
        release(*request);
    *request = NULL;
}

static void run(void *context)
{
    struct ipc_request *request = context;
    request->peer->serve(request->peer, request);
}

struct job *ipc_start(struct ipc_peer *peer, struct ipc_request *request, const void *asker,
                      struct task *owner)
{
    static const struct job_type type = {run, release};
    if (!request)
        return NULL;
    request->peer = peer;
    request->references++;
    return job_start(peer->jobs, &type, request, asker, owner);
}

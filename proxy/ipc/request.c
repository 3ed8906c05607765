#include "proxy/ipc/request.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/base/usage.h"
#include "proxy/policy/eval/realms.h"

enum {
    CERTIFICATES_MAX = 16 * 1024 * 1024,
    CREDENTIALS_MAX = 16 * 1024 * 1024,
    CONSOLE_ANSWER_MAX = 64 * 1024 * 1024,
    TEXT_MAX = 128 * 1024, /* more than any HTTP head holds */
    NOTES_MAX = 4096,
    NOTE_LINE_MAX = RECORD_NAME_LENGTH_MAX + 1 + REALM_NOTE_MAX,
    STATUS_MAX = 599,
};

/* Far more than is ever needed, and so far below what JSON holds that sums of them fit it. */
static const uint64_t COUNT_MAX = UINT64_C(1) << 48;

struct record_ref record_ref_of(const struct record *record)
{
    struct record_ref ref;
    (void)snprintf(ref.name, sizeof ref.name, "%s", record->name);
    memcpy(ref.uid, record->uid, sizeof ref.uid);
    return ref;
}

/* Parts of messages. */

#define WIRE_ARRAY(wire, array) wire_array(wire, array, sizeof(array))

/* Such a text becomes a file's name, or a part of a signed statement. */
static void wire_hex(struct wire *wire, char *text, size_t size)
{
    wire_array(wire, text, size);
    wire->has_failed |= strspn(text, "0123456789abcdef") != size - 1;
}

static void wire_ref(struct wire *wire, struct record_ref *ref)
{
    WIRE_ARRAY(wire, ref->name);
    WIRE_ARRAY(wire, ref->uid);
}

static void wire_head(struct wire *wire, struct audit_head *head)
{
    WIRE_NUMBER(wire, head->seq, AUDIT_SEQ_MAX);
    wire_hex(wire, head->hash, sizeof head->hash);
}

void ipc_wire_change(struct wire *wire, struct ipc_change *change)
{
    bool is_gone = !change->text.data;
    WIRE_NUMBER(wire, change->type, RECORD_SNAPSHOT_TYPES - 1);
    wire_slice(wire, &change->name, IPC_ANSWER_MAX);
    wire_flag(wire, &is_gone);
    if (!is_gone)
        wire_slice(wire, &change->text, IPC_ANSWER_MAX);
}

/* What is asked. keyd reads these from a process that may have been taken over. */

static void ask_leaf(struct wire *wire, struct ipc_request *request)
{
    WIRE_ARRAY(wire, request->certificate.host);
}

static void ask_sign(struct wire *wire, struct ipc_request *request)
{
    wire_head(wire, &request->log.mark.head);
}

static void ask_trim(struct wire *wire, struct ipc_request *request)
{
    WIRE_NUMBER(wire, request->log.number, INT32_MAX);
    WIRE_NUMBER(wire, request->log.mark.size, COUNT_MAX);
}

static void ask_anchor(struct wire *wire, struct ipc_request *request)
{
    struct audit_mark *mark = &request->log.mark;
    wire_head(wire, &mark->head);
    WIRE_NUMBER(wire, mark->size, COUNT_MAX);
    wire_flag(wire, &mark->closed);
    WIRE_NUMBER(wire, request->log.number, INT32_MAX);
}

static void ask_sync(struct wire *wire, struct ipc_request *request)
{
    wire_flag(wire, &request->sync.is_whole);
}

static void ask_charge(struct wire *wire, struct ipc_request *request)
{
    struct ipc_meter *meter = &request->meter;
    wire_ref(wire, &meter->agent);
    wire_list(wire, &meter->secrets, SWAPS_MAX, RECORD_NAME_LENGTH_MAX);
    WIRE_NUMBER(wire, meter->ticket, UINT64_MAX);
    wire_flag(wire, &meter->counts_request);
    wire_flag(wire, &meter->counts_tokens);
    WIRE_NUMBER(wire, meter->tokens_held, USAGE_TOKENS_MAX);
    WIRE_NUMBER(wire, meter->tokens_kept, meter->tokens_held);
    WIRE_NUMBER(wire, meter->arrived_ms, COUNT_MAX);
}

static void ask_settle(struct wire *wire, struct ipc_request *request)
{
    WIRE_NUMBER(wire, request->settlement.ticket, UINT64_MAX);
    wire_flag(wire, &request->settlement.was_sent);
    WIRE_NUMBER(wire, request->settlement.tokens, USAGE_TOKENS_MAX);
}

static void ask_capture(struct wire *wire, struct ipc_request *request)
{
    struct ipc_capture *capture = &request->capture;
    wire_ref(wire, &capture->agent);
    WIRE_NUMBER(wire, capture->count, ISSUED_FIELDS_MAX);
    for (size_t i = 0; i < capture->count; i++) {
        struct ipc_token *token = &capture->tokens[i];
        wire_ref(wire, &token->capture);
        wire_text(wire, &token->field, TEXT_MAX);
        wire_secret(wire, &token->value);
        wire_text(wire, &token->session, RECORD_NAME_LENGTH_MAX);
        wire_flag(wire, &token->shows_claims);
        wire->has_failed |= !token->field || !token->value;
    }
}

static void ask_notes(struct wire *wire, struct ipc_request *request)
{
    wire_ref(wire, &request->notes.agent);
    wire_list(wire, &request->notes.lines, NOTES_MAX, NOTE_LINE_MAX);
}

static void ask_post(struct wire *wire, struct ipc_request *request)
{
    wire_json(wire, &request->approval.shown, APPROVAL_SHOWN_MAX);
    wire_buffer(wire, &request->approval.body);
    WIRE_ARRAY(wire, request->approval.destination);
}

static void wire_approval_id(struct wire *wire, struct ipc_request *request)
{
    WIRE_ARRAY(wire, request->approval.id);
}

static void ask_renewal_begin(struct wire *wire, struct ipc_request *request)
{
    wire_ref(wire, &request->renewal.secret);
    WIRE_NUMBER(wire, request->renewal.revision, INT64_MAX);
}

static void ask_renewal_end(struct wire *wire, struct ipc_request *request)
{
    struct ipc_renewal *renewal = &request->renewal;
    ask_renewal_begin(wire, request);
    wire_flag(wire, &renewal->doubted);
    wire_secret(wire, &renewal->token);
    WIRE_NUMBER(wire, renewal->lifetime_ms, COUNT_MAX);
    wire_secret(wire, &renewal->refresh_token);
    wire_secret(wire, &renewal->refresh_root);
    WIRE_ARRAY(wire, renewal->problem.text);
    WIRE_NUMBER(wire, renewal->retry_after_ms, INT64_MAX);
}

static void ask_enrol(struct wire *wire, struct ipc_request *request)
{
    struct ipc_enrolment *enrolment = &request->enrolment;
    wire_text(wire, &enrolment->token, TEXT_MAX);
    wire_text(wire, &enrolment->proxy, TEXT_MAX);
    wire_trusted(wire, &enrolment->peer, sizeof enrolment->peer); /* Any bytes are an address. */
    wire->has_failed |= !enrolment->token || !enrolment->proxy;
}

static void ask_query(struct wire *wire, struct ipc_request *request)
{
    struct ipc_console *console = &request->console;
    wire_text(wire, &console->method, TEXT_MAX);
    wire_text(wire, &console->path, TEXT_MAX);
    wire_text(wire, &console->query, TEXT_MAX);
    wire_text(wire, &console->token, TEXT_MAX);
    wire_text(wire, &console->if_match, TEXT_MAX);
    wire_text(wire, &console->if_none_match, TEXT_MAX);
    wire_text(wire, &console->idempotency_key, TEXT_MAX);
    wire_trusted(wire, &console->peer, sizeof console->peer); /* Any bytes are an address. */
    wire_flag(wire, &console->repeats_idempotency_key);
    wire_flag(wire, &console->is_head_only);
    WIRE_NUMBER(wire, console->declared_length, UINT64_MAX);
    wire_buffer(wire, &console->body);
}

static void wire_edition(struct wire *wire, struct ipc_request *request)
{
    /* It is only compared. */
    wire_trusted(wire, &request->certificate.edition, sizeof request->certificate.edition);
}

/* What is answered. */

static void answer_hello(struct wire *wire, struct ipc_request *request)
{
    wire_buffer(wire, &request->hello.leaf_key);
    WIRE_ARRAY(wire, request->hello.log_key);
}

static void answer_certificate(struct wire *wire, struct ipc_request *request)
{
    wire_buffer(wire, &request->certificate.bytes);
    WIRE_NUMBER(wire, request->certificate.renew_at, INT64_MAX);
}

static void answer_sign(struct wire *wire, struct ipc_request *request)
{
    WIRE_ARRAY(wire, request->log.signature);
}

static void answer_open(struct wire *wire, struct ipc_request *request)
{
    wire_trusted(wire, &request->log.file, sizeof request->log.file);
}

static void answer_index(struct wire *wire, struct ipc_request *request)
{
    wire_flag(wire, &request->log.is_indexing);
}

static void answer_sync(struct wire *wire, struct ipc_request *request)
{
    struct ipc_sync *sync = &request->sync;
    wire_flag(wire, &sync->is_whole);
    wire_flag(wire, &sync->voids_leaves);
    WIRE_NUMBER(wire, sync->generation, UINT64_MAX);
    wire_buffer(wire, &sync->changes);
    wire_list(wire, &sync->closed, COUNT_MAX, AUTHORITY_TEXT_SIZE);
}

static void answer_charge(struct wire *wire, struct ipc_request *request)
{
    struct ipc_meter *meter = &request->meter;
    wire_trusted(wire, &meter->meters, sizeof meter->meters);
    wire_trusted(wire, &meter->verdict, sizeof meter->verdict);
    wire_flag(wire, &meter->is_open);
}

static void answer_capture(struct wire *wire, struct ipc_request *request)
{
    for (size_t i = 0; i < request->capture.count; i++) {
        wire_text(wire, &request->capture.tokens[i].name, RECORD_NAME_LENGTH_MAX);
        wire_text(wire, &request->capture.tokens[i].placeholder, TEXT_MAX);
    }
}

static void answer_look(struct wire *wire, struct ipc_request *request)
{
    struct ipc_approval *approval = &request->approval;
    WIRE_NUMBER(wire, approval->answer.outcome, APPROVAL_DENIED);
    WIRE_ARRAY(wire, approval->answer.person);
    WIRE_NUMBER(wire, approval->generation, UINT64_MAX);
}

static void answer_renewal_begin(struct wire *wire, struct ipc_request *request)
{
    wire_flag(wire, &request->renewal.is_needed);
    if (request->renewal.is_needed)
        wire_record(wire, &secret_record_type, &request->renewal.record.record);
}

static void answer_enrol(struct wire *wire, struct ipc_request *request)
{
    struct ipc_enrolment *enrolment = &request->enrolment;
    wire_flag(wire, &enrolment->is_pending);
    WIRE_NUMBER(wire, enrolment->refusal, REASON_COUNT - 1);
    WIRE_ARRAY(wire, enrolment->message.text);
    WIRE_ARRAY(wire, enrolment->detail.text);
    WIRE_NUMBER(wire, enrolment->retry_after_s, UINT_MAX);
    WIRE_ARRAY(wire, enrolment->agent);
    wire_text(wire, &enrolment->subject, TEXT_MAX);
    wire_buffer(wire, &enrolment->credentials);
}

static void answer_console_hello(struct wire *wire, struct ipc_request *request)
{
    struct ipc_console_hello *hello = &request->console_hello;
    wire_trusted(wire, hello->token_digest, sizeof hello->token_digest);
    wire_list(wire, &hello->hosts, COUNT_MAX, HOST_NAME_LENGTH_MAX);
}

static void answer_console_certificate(struct wire *wire, struct ipc_request *request)
{
    wire_edition(wire, request);
    answer_certificate(wire, request);
}

static void answer_query(struct wire *wire, struct ipc_request *request)
{
    wire_flag(wire, &request->console.is_authenticated);
    WIRE_NUMBER(wire, request->console.status, STATUS_MAX);
    wire_list(wire, &request->console.fields, CONSOLE_FIELDS_MAX, CONSOLE_FIELD_MAX);
    wire_buffer(wire, &request->console.answer);
}

/* What is owned. */

static void release_sync(struct ipc_request *request)
{
    text_list_clear(&request->sync.closed);
}

static void release_meter(struct ipc_request *request)
{
    text_list_clear(&request->meter.secrets);
}

static void release_capture(struct ipc_request *request)
{
    for (size_t i = 0; i < request->capture.count; i++) {
        struct ipc_token *token = &request->capture.tokens[i];
        secret_free(&token->value);
        free(token->field);
        free(token->session);
        free(token->name);
        free(token->placeholder);
    }
}

static void release_notes(struct ipc_request *request)
{
    text_list_clear(&request->notes.lines);
}

static void release_approval(struct ipc_request *request)
{
    json_free(&request->approval.shown);
}

static void release_renewal(struct ipc_request *request)
{
    secret_record_release(&request->renewal.record);
    secret_free(&request->renewal.token);
    secret_free(&request->renewal.refresh_token);
    secret_free(&request->renewal.refresh_root);
}

static void release_console_hello(struct ipc_request *request)
{
    text_list_clear(&request->console_hello.hosts);
}

static void free_token(char *token)
{
    if (token)
        explicit_bzero(token, strlen(token));
    free(token);
}

static void release_enrolment(struct ipc_request *request)
{
    free_token(request->enrolment.token);
    free(request->enrolment.proxy);
    free(request->enrolment.subject);
}

static void release_console(struct ipc_request *request)
{
    free_token(request->console.token);
    free(request->console.method);
    free(request->console.path);
    free(request->console.query);
    free(request->console.if_match);
    free(request->console.if_none_match);
    free(request->console.idempotency_key);
    buffer_release(&request->console.body);
    text_list_clear(&request->console.fields);
}

typedef void ipc_description(struct wire *wire, struct ipc_request *request);

#define BUFFER(member, cap) .buffer_at = offsetof(struct ipc_request, member), .buffer_cap = (cap)

/* A function is NULL where there is nothing for it to do. */
static const struct ipc_format {
    enum ipc_channel channel;
    ipc_description *ask, *answer;
    void (*release)(struct ipc_request *request);
    size_t buffer_at, buffer_cap; /* of the one buffer that it may have */
} formats[IPC_KIND_COUNT] = {
    [IPC_HELLO] = {IPC_CHANNEL_SIGN, NULL, answer_hello, BUFFER(hello.leaf_key, TEXT_MAX)},
    [IPC_LEAF] = {IPC_CHANNEL_SIGN, ask_leaf, answer_certificate,
                  BUFFER(certificate.bytes, CERTIFICATES_MAX)},
    [IPC_LISTENER_LEAF] = {IPC_CHANNEL_SIGN, ask_leaf, answer_certificate,
                           BUFFER(certificate.bytes, CERTIFICATES_MAX)},
    [IPC_CA_PEM] = {IPC_CHANNEL_SIGN, NULL, answer_certificate,
                    BUFFER(certificate.bytes, CERTIFICATES_MAX)},
    [IPC_LOG_SIGN] = {IPC_CHANNEL_SIGN, ask_sign, .answer = answer_sign},
    [IPC_LOG_TRIM] = {IPC_CHANNEL_SIGN, .ask = ask_trim},
    [IPC_LOG_OPEN] = {IPC_CHANNEL_LOG, .answer = answer_open},
    [IPC_LOG_ANCHOR] = {IPC_CHANNEL_LOG, .ask = ask_anchor},
    [IPC_LOG_INDEX] = {IPC_CHANNEL_LOG, .answer = answer_index},
    [IPC_SYNC] = {IPC_CHANNEL_POLICY, ask_sync, answer_sync, release_sync,
                  BUFFER(sync.changes, IPC_ANSWER_MAX)},
    [IPC_METER_CHARGE] = {IPC_CHANNEL_STATE, ask_charge, answer_charge, .release = release_meter},
    [IPC_METER_SETTLE] = {IPC_CHANNEL_STATE, .ask = ask_settle},
    [IPC_CAPTURE] = {IPC_CHANNEL_STATE, ask_capture, answer_capture, .release = release_capture},
    [IPC_NOTE_RETURNS] = {IPC_CHANNEL_STATE, ask_notes, .release = release_notes},
    [IPC_NOTE_REALM] = {IPC_CHANNEL_STATE, ask_notes, .release = release_notes},
    [IPC_APPROVAL_POST] = {IPC_CHANNEL_STATE, ask_post, wire_approval_id, release_approval,
                           BUFFER(approval.body, APPROVAL_BODY_MAX)},
    [IPC_APPROVAL_OPEN] = {IPC_CHANNEL_STATE, .ask = wire_approval_id},
    [IPC_APPROVAL_CLOSE] = {IPC_CHANNEL_STATE, wire_approval_id, .answer = answer_look},
    [IPC_APPROVAL_LOOK] = {IPC_CHANNEL_STATE, wire_approval_id, .answer = answer_look},
    [IPC_APPROVAL_TIDY] = {.channel = IPC_CHANNEL_STATE},
    [IPC_RENEWAL_BEGIN] = {IPC_CHANNEL_STATE, ask_renewal_begin, answer_renewal_begin,
                           .release = release_renewal},
    [IPC_RENEWAL_END] = {IPC_CHANNEL_STATE, ask_renewal_end, .release = release_renewal},
    [IPC_ENROL] = {IPC_CHANNEL_ENROL, ask_enrol, answer_enrol, release_enrolment,
                   BUFFER(enrolment.credentials, CREDENTIALS_MAX)},
    [IPC_CONSOLE_HELLO] = {IPC_CHANNEL_CONSOLE, .answer = answer_console_hello,
                           .release = release_console_hello},
    [IPC_CONSOLE_CERTIFICATE] = {IPC_CHANNEL_CONSOLE, wire_edition, answer_console_certificate,
                                 BUFFER(certificate.bytes, CERTIFICATES_MAX)},
    [IPC_CONSOLE_QUERY] = {IPC_CHANNEL_CONSOLE, ask_query, answer_query, release_console,
                           BUFFER(console.answer, CONSOLE_ANSWER_MAX)},
};

enum ipc_channel ipc_channel_of(enum ipc_request_kind kind)
{
    return formats[kind].channel;
}

size_t ipc_request_max(enum ipc_channel channel)
{
    return IPC_REQUEST_MAX + (channel == IPC_CHANNEL_CONSOLE ? CONSOLE_BODY_MAX : 0);
}

static struct buffer *buffer_of(struct ipc_request *request)
{
    return (void *)((char *)request + formats[request->kind].buffer_at);
}

struct ipc_request *ipc_request_new(enum ipc_request_kind kind)
{
    struct ipc_request *request = calloc(1, sizeof *request);
    if (!request)
        return NULL;
    request->kind = kind;
    atomic_init(&request->references, 1);
    if (formats[kind].buffer_cap)
        *buffer_of(request) = BUFFER_UP_TO(formats[kind].buffer_cap);
    if (kind == IPC_CONSOLE_QUERY)
        request->console.body = BUFFER_UP_TO(CONSOLE_BODY_MAX);
    return request;
}

void ipc_request_free(struct ipc_request **request)
{
    struct ipc_request *self = *request;
    *request = NULL;
    if (!self || atomic_fetch_sub(&self->references, 1) > 1)
        return;
    const struct ipc_format *format = &formats[self->kind];
    if (format->release)
        format->release(self);
    if (format->buffer_cap)
        buffer_release(buffer_of(self));
    ipc_fds_close(&self->fds);
    free(self);
}

void ipc_request_write(struct wire *wire, struct ipc_request *request)
{
    (void)!wire_number(wire, request->kind, IPC_KIND_COUNT - 1);
    if (formats[request->kind].ask)
        formats[request->kind].ask(wire, request);
}

struct ipc_request *ipc_request_read(struct slice message)
{
    struct wire wire = {.in = message};
    struct ipc_request *request =
        ipc_request_new((enum ipc_request_kind)wire_number(&wire, 0, IPC_KIND_COUNT - 1));
    if (request && formats[request->kind].ask)
        formats[request->kind].ask(&wire, request);
    if (!wire_is_sound(&wire))
        ipc_request_free(&request);
    return request;
}

void ipc_wire_answer(struct wire *wire, struct ipc_request *request)
{
    wire_flag(wire, &request->succeeded);
    if (!request->succeeded)
        WIRE_ARRAY(wire, request->error.text);
    else if (formats[request->kind].answer)
        formats[request->kind].answer(wire, request);
}

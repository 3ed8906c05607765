#include "proxy/keyd/session.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "proxy/api/api.h"
#include "proxy/audit/files/open.h"
#include "proxy/base/json.h"
#include "proxy/base/text.h"
#include "proxy/keyd/announce.h"
#include "proxy/keyd/consoles.h"
#include "proxy/keyd/enrolment.h"
#include "proxy/state/approval.h"
#include "proxy/state/open_charges.h"
#include "proxy/state/tokens.h"
#include "proxy/store/follower.h"
#include "proxy/store/records.h"

struct session {
    struct keyd *keyd;
    struct state state;

    /* Filled by the hello, before `has_log` is set. */
    struct audit_backend log;
    atomic_bool has_log;
    /* Each of these belongs to the thread of one channel. */
    struct store_follower *follower;
    uint64_t generation;       /* that the follower has shown */
    struct text_list reserved; /* for consoles, at the last sync */
    struct open_charges *charges;
};

/* Each function from here on answers one kind of request, or sets its error. */

static bool give_fd(struct ipc_request *request, int fd)
{
    if (fd >= 0)
        request->fds.items[request->fds.count++] = fd;
    return fd >= 0;
}

static bool give_bytes(struct ipc_request *request, struct buffer *out, struct ca_bytes bytes)
{
    buffer_append(out, (struct slice){(const char *)bytes.data, bytes.length});
    return !out->failed || error_no_memory(&request->error);
}

static bool hello(struct session *session, struct ipc_request *request)
{
    struct error *error = &request->error;
    SCOPED(ca_bytes_release) struct ca_bytes key = {0};
    if (session->has_log)
        return error_set(error, "there is one hello");
    if (!audit_open_backend(&session->log, session->state.home, error))
        return false;
    session->has_log = true;
    memcpy(request->hello.log_key, session->log.public_key, sizeof request->hello.log_key);
    return (ca_signer_leaf_key(session->keyd->signer, &key) || error_no_memory(error)) &&
           give_bytes(request, &request->hello.leaf_key, key) &&
           give_fd(request,
                   database_share_counter(home_store(session->state.home)->database, error));
}

/*
 * Certificates. Any name gets one, since even a refusal must be delivered inside TLS. That for a
 * console's name is not valid for it.
 */

static bool is_canonical_host(const char *name)
{
    struct ip ip;
    struct host host;
    return ip_parse(slice_of(name), &ip) ||
           (host_parse(slice_of(name), &host) && strcmp(host.name, name) == 0);
}

static bool issue_leaf(struct session *session, struct ipc_request *request)
{
    struct ipc_certificate *wanted = &request->certificate;
    struct ca_leaf leaf = {0};
    bool is_for_listener = request->kind == IPC_LISTENER_LEAF;
    const char *name = worker_may_have_leaf(session->keyd, wanted->host, is_for_listener)
                           ? wanted->host
                           : STAND_IN_NAME;
    /* A client that came by a translated address names none, so each leaf has them all. */
    SCOPED(text_list_clear) struct text_list names = {0};
    bool is_given =
        is_canonical_host(wanted->host) && text_list_add(&names, name) &&
        (!is_for_listener || text_list_add_all(&names, &session->keyd->setup.tls_hosts)) &&
        ca_signer_issue(session->keyd->signer,
                        (struct ca_names){(const char *const *)names.items, names.count},
                        time(NULL), &leaf) &&
        give_bytes(request, &wanted->bytes, leaf.chain);
    wanted->renew_at = leaf.renew_at;
    ca_bytes_release(&leaf.chain);
    return is_given || error_set(&request->error, "no certificate can be issued for that name");
}

static bool give_ca(struct session *session, struct ipc_request *request)
{
    SCOPED(ca_bytes_release) struct ca_bytes pem = {0};
    return ca_signer_pem(session->keyd->signer, time(NULL), &pem)
               ? give_bytes(request, &request->certificate.bytes, pem)
               : error_no_memory(&request->error);
}

/* The log. Its backend does the checking. */

/* NULL before the hello. It also words a refusal, since the backend gives no reason for one. */
static const struct audit_backend *log_of(const struct session *session,
                                          struct ipc_request *request)
{
    error_set(&request->error, "the log does not allow that");
    return session->has_log ? &session->log : NULL;
}

static bool open_log_file(struct session *session, struct ipc_request *request)
{
    const struct audit_backend *log = log_of(session, request);
    struct audit_file *file = &request->log.file;
    return log && log->open_file(log->context, file, &request->error) &&
           give_fd(request, file->fd) &&
           (give_fd(request, fcntl(file->chain_lock, F_DUPFD_CLOEXEC, 0)) ||
            error_set_errno(&request->error, "cannot share the lock of the log's chain"));
}

static bool sign_log(struct session *session, struct ipc_request *request)
{
    const struct audit_backend *log = log_of(session, request);
    return log && log->sign(log->context, &request->log.mark.head, request->log.signature);
}

static bool trim_log(struct session *session, struct ipc_request *request)
{
    const struct audit_backend *log = log_of(session, request);
    return log && log->trim(log->context, request->log.number, request->log.mark.size);
}

static bool anchor_log(struct session *session, struct ipc_request *request)
{
    const struct audit_backend *log = log_of(session, request);
    return log && log->anchor(log->context, request->log.number, &request->log.mark);
}

static bool index_log(struct session *session, struct ipc_request *request)
{
    const struct audit_backend *log = log_of(session, request);
    request->log.is_indexing = log && log->index(log->context);
    return log != NULL;
}

/* The policy. */

static bool start_over(void *context, struct error *error)
{
    (void)error;
    struct ipc_sync *sync = context;
    sync->is_whole = true;
    buffer_clear(&sync->changes);
    return true;
}

/* Only the four types of record are passed on. The table of keys has none of them. */
static bool pass_change(void *context, enum store_table table, struct slice key, struct slice value,
                        struct error *error)
{
    struct ipc_sync *sync = context;
    const struct record_type *type = record_type_of(table);
    struct wire wire = {.out = &sync->changes};
    if (type)
        ipc_wire_change(&wire, &(struct ipc_change){type->id, key, value});
    else
        sync->voids_leaves = true;
    return wire_is_sound(&wire) || error_no_memory(error);
}

static bool sync_consoles(struct session *session, struct ipc_sync *sync, struct error *error)
{
    SCOPED(console_claims_release) struct console_claims claims = {0};
    if (!console_claims_read(&claims, session->keyd, error))
        return false;
    sync->voids_leaves |= !text_list_same(&claims.reserved, &session->reserved);
    text_list_clear(&session->reserved);
    session->reserved = claims.reserved;
    sync->closed = claims.closed;
    claims = (struct console_claims){0};
    return true;
}

/* The CA comes second, so that it is never older than the generation that is claimed. */
static bool sync_policy(struct session *session, struct ipc_request *request)
{
    struct ipc_sync *sync = &request->sync;
    struct error *error = &request->error;
    struct store *store = home_store(session->state.home);
    keyd_remind_of_expiry(session->keyd);
    /* The worker asks five times a second, so this also shows that its policy is being followed. */
    keyd_report_health(session->keyd);
    /* No revocation would reach a server that went on with files which commands no longer write. */
    if (!database_is_in_place(store->database))
        return error_set(error, "the store's file was moved or replaced; start coatcheck again");
    if (sync->is_whole)
        store_follower_free(&session->follower);
    SCOPED(store_abort) struct store_txn *txn = store_begin(store, STORE_READ, error);
    if (!txn)
        return false;
    sync->generation = store_generation(txn);
    const struct store_observer observer = {start_over, pass_change, sync};
    if ((!session->follower || sync->generation != session->generation) &&
        !store_follow(txn, &session->follower, &observer, error))
        return false;
    session->generation = sync->generation;
    store_abort(&txn);
    return (!sync->voids_leaves || keyd_load_ca(session->keyd, error)) &&
           sync_consoles(session, sync, error);
}

/* What traffic writes. */

static bool may_speak_for(const struct session *session, const char *agent, struct error *error)
{
    const char *only = session->state.overlay ? session->state.overlay->agent : NULL;
    return !only || text_equal(only, agent) || error_set(error, "that is not this run's agent");
}

static bool charge(struct session *session, struct ipc_request *request)
{
    return may_speak_for(session, request->meter.agent.name, &request->error) &&
           open_charges_take(session->charges, &request->meter, &request->error);
}

static bool settle(struct session *session, struct ipc_request *request)
{
    return open_charges_settle(session->charges, &request->settlement, &request->error);
}

static bool capture(struct session *session, struct ipc_request *request)
{
    return may_speak_for(session, request->capture.agent.name, &request->error) &&
           capture_store(&session->state, &request->capture, &request->error);
}

static bool take_notes(struct session *session, struct ipc_request *request)
{
    struct error *error = &request->error;
    bool is_noted = may_speak_for(session, request->notes.agent.name, error) &&
                    (request->kind == IPC_NOTE_REALM ? note_realm : note_returns)(
                        &session->state, &request->notes, error);
    if (!is_noted)
        text_notice("warning: %s", error->text);
    return is_noted;
}

static bool post_approval(struct session *session, struct ipc_request *request)
{
    struct ipc_approval *approval = &request->approval;
    int lock = -1;
    bool is_posted =
        may_speak_for(session, approval_text(approval->shown, "agent"), &request->error) &&
        approval_post(session->state.home, approval, &lock, &request->error);
    (void)give_fd(request, lock);
    return is_posted;
}

static bool look_for_answer(struct session *session, struct ipc_request *request)
{
    struct ipc_approval *approval = &request->approval;
    return approval_look(session->state.home, approval->id, &approval->answer,
                         &approval->generation, &request->error);
}

/* What closing then finds is the last word, since no answer can follow it. */
static bool open_or_close_approval(struct session *session, struct ipc_request *request)
{
    const struct home *home = session->state.home;
    struct error *error = &request->error;
    bool opens = request->kind == IPC_APPROVAL_OPEN;
    SCOPED(json_free) cJSON *shown = approval_get_posted(home, request->approval.id, error);
    if (!shown || !may_speak_for(session, approval_text(shown, "agent"), error) ||
        !approval_set_open(home, request->approval.id, opens, error))
        return false;
    if (opens && session->keyd->setup.announces_approvals)
        announce_waiting(shown);
    return opens || look_for_answer(session, request);
}

static bool tidy_approvals(struct session *session, struct ipc_request *request)
{
    return approval_tidy(session->state.home, &request->error);
}

static bool begin_renewal(struct session *session, struct ipc_request *request)
{
    int lock = -1;
    bool is_begun = renewal_begin(&session->state, &request->renewal, &lock, &request->error);
    (void)give_fd(request, lock);
    return is_begun;
}

static bool end_renewal(struct session *session, struct ipc_request *request)
{
    return renewal_end(&session->state, &request->renewal, &request->error);
}

static bool enrol(struct session *session, struct ipc_request *request)
{
    if (session->state.overlay && session->state.overlay->agent)
        return error_set(&request->error, "nobody enrols with the proxy of a run");
    keyd_enrol(session->keyd, &request->enrolment);
    return true;
}

/* The console gets only a digest, so one that is taken over must wait for an operator to come. */

static bool greet_console(struct session *session, struct ipc_request *request)
{
    const struct console_place *place = session->keyd->setup.console;
    struct ipc_console_hello *hello = &request->console_hello;
    struct error *error = &request->error;
    if (!place)
        return error_set(error, "this server has no console");
    if (!console_token_digest(slice_of(session->keyd->link.token), hello->token_digest) ||
        !text_list_add_all(&hello->hosts, &place->hosts))
        return error_no_memory(error);
    return !place->certified.count ||
           give_fd(request,
                   database_share_counter(home_store(session->state.home)->database, error));
}

static bool certify_console(struct session *session, struct ipc_request *request)
{
    return console_certify(session->keyd, &request->certificate, &request->error);
}

static bool query(struct session *session, struct ipc_request *request)
{
    api_serve(&session->keyd->api, request);
    return true;
}

static bool (*const handlers[IPC_KIND_COUNT])(struct session *, struct ipc_request *) = {
    [IPC_HELLO] = hello,
    [IPC_LEAF] = issue_leaf,
    [IPC_LISTENER_LEAF] = issue_leaf,
    [IPC_CA_PEM] = give_ca,
    [IPC_LOG_SIGN] = sign_log,
    [IPC_LOG_TRIM] = trim_log,
    [IPC_LOG_OPEN] = open_log_file,
    [IPC_LOG_ANCHOR] = anchor_log,
    [IPC_LOG_INDEX] = index_log,
    [IPC_SYNC] = sync_policy,
    [IPC_METER_CHARGE] = charge,
    [IPC_METER_SETTLE] = settle,
    [IPC_CAPTURE] = capture,
    [IPC_NOTE_RETURNS] = take_notes,
    [IPC_NOTE_REALM] = take_notes,
    [IPC_APPROVAL_POST] = post_approval,
    [IPC_APPROVAL_OPEN] = open_or_close_approval,
    [IPC_APPROVAL_CLOSE] = open_or_close_approval,
    [IPC_APPROVAL_LOOK] = look_for_answer,
    [IPC_APPROVAL_TIDY] = tidy_approvals,
    [IPC_RENEWAL_BEGIN] = begin_renewal,
    [IPC_RENEWAL_END] = end_renewal,
    [IPC_ENROL] = enrol,
    [IPC_CONSOLE_HELLO] = greet_console,
    [IPC_CONSOLE_CERTIFICATE] = certify_console,
    [IPC_CONSOLE_QUERY] = query,
};

bool session_answer(struct session *session, enum ipc_channel channel, struct slice message,
                    struct buffer *answer, struct ipc_fds *fds, struct error *error)
{
    SCOPED(ipc_request_free) struct ipc_request *request = ipc_request_read(message);
    if (!request)
        return error_set(error, "it sent keyd a message that is no request");
    if (ipc_channel_of(request->kind) != channel)
        return error_set(error, "it asked keyd for what it may not have");
    request->succeeded = handlers[request->kind](session, request);

    struct wire wire = {.out = answer};
    ipc_wire_answer(&wire, request);
    if (!wire_is_sound(&wire)) {
        request->succeeded = error_no_memory(&request->error);
        buffer_clear(answer);
        ipc_wire_answer(&(struct wire){.out = answer}, request);
    }
    *fds = (struct ipc_fds){0};
    if (request->succeeded) {
        *fds = request->fds;
        request->fds.count = 0;
    }
    return true;
}

struct session *session_new(struct keyd *keyd)
{
    struct open_charges *charges = open_charges_new(keyd->setup.home);
    struct session *session = charges ? malloc(sizeof *session) : NULL;
    if (session)
        *session =
            (struct session){keyd, {keyd->setup.home, keyd->setup.overlay}, .charges = charges};
    else
        open_charges_free(&charges);
    return session;
}

void session_free(struct session **session)
{
    struct session *self = *session;
    if (!self)
        return;
    if (self->has_log)
        self->log.close(self->log.context);
    store_follower_free(&self->follower);
    text_list_clear(&self->reserved);
    open_charges_free(&self->charges);
    free(self);
    *session = NULL;
}

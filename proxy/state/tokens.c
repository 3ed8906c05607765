#include "proxy/state/tokens.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/audit/files/open.h"
#include "proxy/base/clock.h"
#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/policy/eval/realms.h"
#include "proxy/policy/model/kind.h"
#include "proxy/policy/snapshot/returned_by.h"
#include "proxy/store/records.h"
#include "tokenizer/shape/shape.h"
#include "tokenizer/swap/placeholder.h"
#include "tokenizer/swap/slot.h"

enum {
    ID_SIZE = 13,
    SLOT_TEXT_MAX = 1024,
    DETAIL_SIZE = 2048,
};

/* `*is_found` is false if the record was removed, even if another has taken its name. */
static bool find_same(const struct record_type *type, struct store_txn *txn,
                      const struct record_ref *ref, struct record *record, bool *is_found,
                      struct error *error)
{
    bool is_read = txn && record_find(type, txn, ref->name, record, is_found, error);
    *is_found = is_read && *is_found && text_equal(record->uid, ref->uid);
    return is_read;
}

bool state_get(const struct record_type *type, struct store_txn *txn, const struct record_ref *ref,
               struct record *record, struct error *error)
{
    bool is_found = false;
    return find_same(type, txn, ref, record, &is_found, error) &&
           (is_found || error_set(error, "there is no %s %s", type->noun, ref->name));
}

/* Captured tokens */

struct capture_txn {
    struct ipc_capture *request;
    struct store_txn *txn;
    const struct overlay *overlay;
    const char *login_holder; /* NULL unless the agent is the overlay's, and runs a preset */
    int64_t now_ms;
    char new_session[ID_SIZE];
    struct secret_records held; /* the agent's, before this request */
    struct error *error;
};

static int compare_ages(const void *left, const void *right)
{
    int64_t a = ((const struct secret_record *)left)->captured.issued_ms;
    int64_t b = ((const struct secret_record *)right)->captured.issued_ms;
    return (a > b) - (a < b);
}

/* Oldest first. */
static bool load_held(const struct capture_txn *work, struct secret_records *held)
{
    const char *const holders[] = {work->request->agent.name, work->login_holder};
    for (size_t i = 0; i < COUNT_OF(holders) && holders[i]; i++) {
        if (!record_load_linked(&secret_record_type, work->txn, LINK_AGENT, holders[i], &held->all,
                                work->error))
            return false;
    }
    if (held->count)
        qsort(held->items, held->count, sizeof *held->items, compare_ages);
    return true;
}

static bool add_slot(struct text_list *slots, const char *prefix, struct slice name)
{
    char text[SLOT_TEXT_MAX];
    (void)snprintf(text, sizeof text, "%s%.*s", prefix, SLICE_ARGS(name));
    return text_list_add(slots, text);
}

/* A token goes back to its endpoint under the name that it came with (RFC 6749 section 6). */
static bool copy_settings(struct secret_record *secret, const struct capture_record *capture)
{
    size_t header_count = 0;
    const struct slot *headers = slot_defaults(&header_count);
    bool copied = text_list_append(&secret->hosts, capture->pattern);
    for (size_t i = 0; i < capture->hosts.count; i++)
        copied &= text_list_add(&secret->hosts, capture->hosts.items[i]);
    for (size_t i = 0; i < capture->slots.count; i++)
        copied &= text_list_add(&secret->slots, capture->slots.items[i]);
    for (size_t i = 0; !capture->slots.count && i < header_count; i++)
        copied &= add_slot(&secret->slots, "header:", headers[i].name);
    for (size_t i = 0; i < capture->fields.count; i++) {
        struct slice pointer = slice_of(capture->fields.items[i]);
        struct text_list *slots = &secret->captured.endpoint_slots;
        copied &= add_slot(slots, "form:", issued_field_name(pointer)) &&
                  add_slot(slots, "query:", issued_field_name(pointer)) &&
                  add_slot(slots, "json:/", issued_field_name(pointer)) &&
                  add_slot(slots, "json:", pointer);
    }
    return copied;
}

static bool make_secret(const struct capture_txn *work, const struct ipc_token *token,
                        const struct capture_record *capture, struct secret_record *secret)
{
    struct error *error = work->error;
    char name[sizeof CAPTURED_PREFIX + ID_SIZE] = CAPTURED_PREFIX;
    struct provenance *from = &secret->captured;
    /* A preset keeps the tokens of the captures that came with it. */
    bool is_presets = work->login_holder && text_equal(capture->agent, work->login_holder);
    const char *holder = is_presets ? work->login_holder : work->request->agent.name;
    return record_random_text(name + strlen(name), ID_SIZE, error) &&
           secret_record_init(secret, name, NULL, token->value, work->now_ms, error) &&
           record_set_text(&from->agent, holder, error) &&
           record_set_text(&from->capture, token->capture.name, error) &&
           record_set_text(&from->field, token->field, error) &&
           record_set_text(&from->session, token->session ? token->session : work->new_session,
                           error) &&
           (copy_settings(secret, capture) || error_no_memory(error));
}

/* Of a short value, a placeholder that came again would confirm a guess. */
static struct secret_record *find_predecessor(const struct capture_txn *work,
                                              const struct ipc_token *token)
{
    for (size_t i = 0; i < work->held.count; i++) {
        struct secret_record *secret = &work->held.items[i];
        const struct provenance *from = &secret->captured;
        if (text_equal(from->capture, token->capture.name) &&
            text_equal(from->field, token->field) &&
            (token->session
                 ? text_equal(from->session, token->session)
                 : shape_is_guardable(token->value) && secret_equal(secret->value, token->value)))
            return secret;
    }
    return NULL;
}

static bool show_claims(const struct capture_txn *work, struct secret_record *secret,
                        const struct secret *value)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(PLACEHOLDER_LENGTH_MAX);
    if (!placeholder_make_jwt(value, slice_of(secret->placeholder), &text))
        return error_set(work->error, "cannot make a placeholder");
    return record_set_text(&secret->placeholder, buffer_string(&text), work->error);
}

static bool write_renewed(const struct capture_txn *work, struct secret_record *secret,
                          const struct capture_record *capture)
{
    secret->captured.issued_ms = work->now_ms;
    secret->expires_ms = work->now_ms + capture->lifetime_ms;
    return record_write(&secret_record_type, work->txn, &secret->record, work->error);
}

/* A refresh token that is not issued again must live as long as what it got. */
static bool renew_session(const struct capture_txn *work, const struct ipc_token *token,
                          const struct capture_record *capture)
{
    for (size_t i = 0; token->session && i < work->held.count; i++) {
        struct secret_record *secret = &work->held.items[i];
        if (text_equal(secret->captured.session, token->session) &&
            text_equal(secret->captured.capture, token->capture.name) &&
            !write_renewed(work, secret, capture))
            return false;
    }
    return true;
}

/* The hosts of a token come from the capture as this side knows it, never from the worker. */
static bool get_capture(const struct capture_txn *work, const struct record_ref *ref,
                        struct capture_record *capture)
{
    for (size_t i = 0; work->login_holder && i < work->overlay->captures.count; i++) {
        const struct record *own = &work->overlay->captures.items[i].record;
        if (text_equal(own->uid, ref->uid) && text_equal(own->name, ref->name))
            return record_copy(&capture_record_type, &capture->record, own) ||
                   error_no_memory(work->error);
    }
    return state_get(&capture_record_type, work->txn, ref, &capture->record, work->error) &&
           (!capture->agent || text_equal(capture->agent, work->request->agent.name) ||
            error_set(work->error, "the capture %s is for another agent", ref->name));
}

static bool check_token(const struct capture_txn *work, const struct ipc_token *token,
                        const struct capture_record *capture)
{
    if (!text_list_has(&capture->fields, token->field))
        return error_set(work->error, "the capture %s has no such field", capture->record.name);
    return text_is_visible(slice_of(token->session)) || error_set(work->error, "no such session");
}

static bool store_token(const struct capture_txn *work, struct ipc_token *token)
{
    struct error *error = work->error;
    SCOPED(capture_record_release) struct capture_record capture = {0};
    SCOPED(secret_record_release) struct secret_record made = {0};
    struct secret_record *known = find_predecessor(work, token);
    struct secret_record *secret = known ? known : &made;
    return get_capture(work, &token->capture, &capture) && check_token(work, token, &capture) &&
           (known ? secret_record_rotate(known, token->value, work->now_ms, error)
                  : make_secret(work, token, &capture, &made)) &&
           (!token->shows_claims || show_claims(work, secret, token->value)) &&
           write_renewed(work, secret, &capture) && renew_session(work, token, &capture) &&
           record_set_text(&token->name, secret->record.name, error) &&
           record_set_text(&token->placeholder, secret->placeholder, error);
}

static bool is_just_issued(const struct ipc_capture *request, const struct secret_record *secret)
{
    for (size_t i = 0; i < request->count; i++) {
        if (text_equal(request->tokens[i].name, secret->record.name))
            return true;
    }
    return false;
}

static bool prune(const struct capture_txn *work)
{
    SCOPED(secret_records_release) struct secret_records held = {0};
    if (!load_held(work, &held))
        return false;
    size_t live = 0;
    for (size_t i = 0; i < held.count; i++)
        live += !record_is_expired(held.items[i].expires_ms, work->now_ms);
    for (size_t i = 0; i < held.count; i++) {
        const struct secret_record *secret = &held.items[i];
        bool expired = record_is_expired(secret->expires_ms, work->now_ms);
        if (!expired && (live <= CAPTURED_PER_AGENT_MAX || is_just_issued(work->request, secret)))
            continue;
        live -= !expired;
        if (!record_delete(&secret_record_type, work->txn, secret->record.name, work->error))
            return false;
    }
    return true;
}

/* It is an agent's traffic that makes these changes. */
struct agent_actor {
    char name[sizeof "agent:" + RECORD_NAME_LENGTH_MAX];
    char subject[sizeof " subject=" + AUDIT_NAME_MAX]; /* ends a detail; empty unless enrolled */
};

static struct agent_actor actor_of_agent(const char *agent, const char *subject)
{
    struct agent_actor actor = {0};
    (void)snprintf(actor.name, sizeof actor.name, "agent:%s", agent);
    if (subject)
        (void)snprintf(actor.subject, sizeof actor.subject, " subject=%s", subject);
    return actor;
}

static bool record_captures(const struct state *state, const struct ipc_capture *capture,
                            const char *subject, struct error *error)
{
    char details[ISSUED_FIELDS_MAX][DETAIL_SIZE];
    struct audit_change changes[ISSUED_FIELDS_MAX];
    const struct agent_actor actor = actor_of_agent(capture->agent.name, subject);
    for (size_t i = 0; i < capture->count; i++) {
        const struct ipc_token *token = &capture->tokens[i];
        (void)snprintf(details[i], sizeof details[i], "agent=%s capture=%s field=%s%s",
                       capture->agent.name, token->capture.name, token->field, actor.subject);
        changes[i] =
            (struct audit_change){"capture", "secret", token->name, details[i], actor.name};
    }
    return audit_record_changes(state->home, changes, capture->count, error);
}

bool capture_store(const struct state *state, struct ipc_capture *capture, struct error *error)
{
    const struct overlay *overlay = state->overlay;
    SCOPED(store_abort)
    struct store_txn *txn = store_begin(home_store(state->home), STORE_WRITE, error);
    SCOPED(agent_record_release) struct agent_record agent = {0};
    struct capture_txn work = {capture, txn, overlay, .now_ms = clock_wall_ms(), .error = error};
    if (overlay && text_equal(overlay->agent, capture->agent.name))
        work.login_holder = overlay->login_holder;
    bool is_stored =
        txn && state_get(&agent_record_type, txn, &capture->agent, &agent.record, error) &&
        record_random_text(work.new_session, ID_SIZE, error) && load_held(&work, &work.held);
    for (size_t i = 0; is_stored && i < capture->count; i++)
        is_stored = store_token(&work, &capture->tokens[i]);
    secret_records_release(&work.held);
    return is_stored && prune(&work) && store_commit(&txn, error) &&
           record_captures(state, capture, agent.subject, error);
}

/* Minted tokens */

bool renewal_begin(const struct state *state, struct ipc_renewal *renewal, int *lock,
                   struct error *error)
{
    renewal->is_needed = false;
    if (!store_try_lock(home_store(state->home), slice_of(renewal->secret.uid), lock, error))
        return false;
    if (*lock < 0)
        return true;
    /* Only under the lock is the refresh token sure to be the latest. */
    SCOPED(store_abort)
    struct store_txn *txn = store_begin(home_store(state->home), STORE_READ, error);
    bool is_read = find_same(&secret_record_type, txn, &renewal->secret, &renewal->record.record,
                             &renewal->is_needed, error);
    renewal->is_needed &= renewal->record.minted.revision == renewal->revision &&
                          kind_of(&renewal->record)->request_token;
    if (!renewal->is_needed)
        file_close(lock);
    return is_read;
}

/* A token takes the place of a secret's value, so only a secret that is being renewed gets one. */
static bool check_renewal(const struct state *state, const struct secret_record *secret,
                          const struct ipc_renewal *renewal, struct error *error)
{
    bool is_locked = false;
    if (!store_test_lock(home_store(state->home), slice_of(secret->record.uid), &is_locked, error))
        return false;
    bool is_sound = is_locked && kind_of(secret)->request_token &&
                    (!renewal->refresh_token || renewal->refresh_root);
    return is_sound || error_set(error, "%s is not being renewed", secret->record.name);
}

bool renewal_end(const struct state *state, const struct ipc_renewal *renewal, struct error *error)
{
    const struct minted_outcome outcome = {
        .revision = renewal->revision,
        .doubted = renewal->doubted,
        .token = renewal->token,
        .lifetime_ms = renewal->lifetime_ms,
        .refresh_token = renewal->refresh_token,
        .refresh_root = renewal->refresh_root,
        .problem = renewal->problem.text,
        .retry_after_ms = renewal->retry_after_ms,
    };
    bool is_found = false;
    SCOPED(secret_record_release) struct secret_record secret = {0};
    SCOPED(store_abort)
    struct store_txn *txn = store_begin(home_store(state->home), STORE_WRITE, error);
    if (!find_same(&secret_record_type, txn, &renewal->secret, &secret.record, &is_found, error))
        return false;
    return !is_found || (check_renewal(state, &secret, renewal, error) &&
                         minted_take_outcome(&secret.minted, &outcome, clock_wall_ms(), error) &&
                         record_write(&secret_record_type, txn, &secret.record, error) &&
                         store_commit(&txn, error));
}

/* Notes */

/* Returns the note of a line of `struct ipc_notes`. */
static const char *split_note(const char *line, char secret[static RECORD_NAME_LENGTH_MAX + 1])
{
    struct slice note = slice_of(line);
    struct slice name = slice_cut(&note, ' ');
    (void)snprintf(secret, RECORD_NAME_LENGTH_MAX + 1, "%.*s", SLICE_ARGS(name));
    return note.length ? note.data : "";
}

/* `secret show` prints it. */
static bool is_note(const char *note, size_t size, struct error *error)
{
    return (*note && strlen(note) < size && text_is_printable(slice_of(note))) ||
           error_set(error, "that is no note");
}

/* Responses that run side by side have the same notes, and only the first need write them. */
static bool add_return(const struct record_type *type, struct store_txn *txn, struct record *record,
                       struct text_list *notes, const char *note, struct error *error)
{
    if (text_list_has(notes, note))
        return true;
    if (!is_note(note, RETURN_NOTE_SIZE, error))
        return false;
    if (!text_list_append(notes, note))
        return error_no_memory(error);
    if (notes->count > RETURNS_PER_SECRET_MAX)
        text_list_remove(notes, notes->items[0]);
    return record_write(type, txn, record, error);
}

/* The note of a secret that is in no store, as a key from the environment of `run`, is its agent's.
 */
bool note_returns(const struct state *state, const struct ipc_notes *notes, struct error *error)
{
    SCOPED(store_abort)
    struct store_txn *txn = store_begin(home_store(state->home), STORE_WRITE, error);
    bool is_noted = txn != NULL;
    for (size_t i = 0; is_noted && i < notes->lines.count; i++) {
        char name[RECORD_NAME_LENGTH_MAX + 1];
        const char *note = split_note(notes->lines.items[i], name);
        SCOPED(secret_record_release) struct secret_record secret = {0};
        SCOPED(agent_record_release) struct agent_record agent = {0};
        bool is_stored = false;
        is_noted = record_find(&secret_record_type, txn, name, &secret.record, &is_stored, error) &&
                   (is_stored ? add_return(&secret_record_type, txn, &secret.record,
                                           &secret.returned_by, note, error)
                              : agent_record_get(txn, notes->agent.name, &agent, error) &&
                                    add_return(&agent_record_type, txn, &agent.record,
                                               &agent.returned_by, note, error));
    }
    return (is_noted && store_commit(&txn, error)) ||
           error_prefix(error, "cannot remember that a host returned a secret");
}

static bool add_realm(const struct state *state, const char *agent, const char *line,
                      struct error *error)
{
    char name[RECORD_NAME_LENGTH_MAX + 1];
    const char *note = split_note(line, name);
    SCOPED(store_abort)
    struct store_txn *txn = store_begin(home_store(state->home), STORE_WRITE, error);
    SCOPED(secret_record_release) struct secret_record secret = {0};
    if (!txn || !is_note(note, REALM_NOTE_MAX, error) ||
        !secret_record_get(txn, name, &secret, error))
        return false;
    /* A client's parallel requests each get the same 401. */
    if (text_list_has(&secret.realms, note))
        return true;
    /* None makes way, since a realm that is forgotten gives the agent real tokens. */
    if (secret.realms.count >= REALMS_PER_SECRET_MAX)
        return error_set(error, "%s has %d; 'coatcheck secret edit %s --forget-realms' clears them",
                         name, REALMS_PER_SECRET_MAX, name);
    /* A realm is remembered even if its agent has gone meanwhile. */
    SCOPED(agent_record_release) struct agent_record sender = {0};
    (void)!agent_record_get(txn, agent, &sender, ERROR_IGNORED);
    const struct agent_actor actor = actor_of_agent(agent, sender.subject);
    char detail[DETAIL_SIZE];
    (void)snprintf(detail, sizeof detail, "agent=%s %s%s", agent, note, actor.subject);
    const struct audit_change change = {"realm", "secret", name, detail, actor.name};
    return (text_list_append(&secret.realms, note) || error_no_memory(error)) &&
           record_write(&secret_record_type, txn, &secret.record, error) &&
           store_commit(&txn, error) && audit_record_changes(state->home, &change, 1, error);
}

bool note_realm(const struct state *state, const struct ipc_notes *notes, struct error *error)
{
    bool is_noted = true;
    for (size_t i = 0; i < notes->lines.count; i++)
        is_noted &= add_realm(state, notes->agent.name, notes->lines.items[i], error);
    return is_noted || error_prefix(error, "cannot remember a registry's realm");
}

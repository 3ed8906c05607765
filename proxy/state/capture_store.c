#include "proxy/state/capture_store.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/base/text.h"
#include "proxy/policy/model/record_codec.h"
#include "tokenizer/shape/shape.h"
#include "tokenizer/swap/placeholder.h"
#include "tokenizer/swap/slot.h"

enum {
    ID_SIZE = 13,
    SLOT_TEXT_MAX = 1024,
};

struct ledger {
    struct deposit *deposit;
    struct store_txn *txn;
    const struct master_key *key;
    int64_t now_ms;
    char new_session[ID_SIZE];
    struct secret_records held; /* the agent's, before the deposit */
    struct error *error;
};

static int compare_ages(const void *left, const void *right)
{
    int64_t a = ((const struct secret_record *)left)->captured.issued_ms;
    int64_t b = ((const struct secret_record *)right)->captured.issued_ms;
    return (a > b) - (a < b);
}

/* Oldest first. */
static bool load_held(const struct ledger *ledger, struct secret_records *held)
{
    if (!secret_records_load_captured(ledger->txn, held, ledger->error))
        return false;
    size_t kept = 0;
    for (size_t i = 0; i < held->count; i++) {
        const char *holder = held->items[i].captured.agent;
        if (holder && (text_equal(holder, ledger->deposit->agent->name) ||
                       text_equal(holder, ledger->deposit->login_holder)))
            held->items[kept++] = held->items[i];
        else
            secret_record_release(&held->items[i]);
    }
    held->count = kept;
    if (kept)
        qsort(held->items, kept, sizeof *held->items, compare_ages);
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

/* Such a capture is in no store: it came with the run's preset, which keeps its tokens. */
static bool is_presets(const struct ledger *ledger, const struct capture_record *capture)
{
    return capture->agent && text_equal(capture->agent, ledger->deposit->login_holder);
}

static bool make_secret(const struct ledger *ledger, const struct deposit_token *token,
                        struct secret_record *secret)
{
    struct error *error = ledger->error;
    char name[sizeof CAPTURED_PREFIX + ID_SIZE] = CAPTURED_PREFIX;
    struct provenance *from = &secret->captured;
    const char *holder =
        is_presets(ledger, token->capture) ? token->capture->agent : ledger->deposit->agent->name;
    return record_random_text(name + strlen(name), ID_SIZE, error) &&
           secret_record_init(secret, name, ledger->key, token->value, ledger->now_ms, error) &&
           record_set_text(&from->agent, holder, error) &&
           record_set_text(&from->capture, token->capture->record.name, error) &&
           record_set_text(&from->field, token->field, error) &&
           record_set_text(&from->session, token->session ? token->session : ledger->new_session,
                           error) &&
           (copy_settings(secret, token->capture) || error_set(error, "out of memory"));
}

/* Of a short value, a placeholder that came again would confirm a guess. */
static bool has_value(const struct ledger *ledger, const struct secret_record *secret,
                      const struct secret *wanted)
{
    struct error ignored;
    SCOPED(secret_free) struct secret *value = secret_record_open(secret, 0, ledger->key, &ignored);
    return value && shape_is_guardable(wanted) && secret_equal(value, wanted);
}

static struct secret_record *find_predecessor(const struct ledger *ledger,
                                              const struct deposit_token *token)
{
    for (size_t i = 0; i < ledger->held.count; i++) {
        struct secret_record *secret = &ledger->held.items[i];
        const struct provenance *from = &secret->captured;
        if (text_equal(from->capture, token->capture->record.name) &&
            text_equal(from->field, token->field) &&
            (token->session ? text_equal(from->session, token->session)
                            : has_value(ledger, secret, token->value)))
            return secret;
    }
    return NULL;
}

static bool show_claims(const struct ledger *ledger, struct secret_record *secret,
                        const struct secret *value)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(PLACEHOLDER_LENGTH_MAX);
    if (!placeholder_make_jwt(value, slice_of(secret->placeholder), &text))
        return error_set(ledger->error, "cannot make a placeholder");
    return record_set_text(&secret->placeholder, buffer_string(&text), ledger->error);
}

static bool write_renewed(const struct ledger *ledger, struct secret_record *secret,
                          const struct capture_record *capture)
{
    secret->captured.issued_ms = ledger->now_ms;
    secret->expires_ms = ledger->now_ms + capture->lifetime_ms;
    return record_write(&secret_record_type, ledger->txn, &secret->record, ledger->error);
}

/* A refresh token that is not issued again must live as long as what it got. */
static bool renew_session(const struct ledger *ledger, const struct deposit_token *token)
{
    for (size_t i = 0; token->session && i < ledger->held.count; i++) {
        struct secret_record *secret = &ledger->held.items[i];
        if (text_equal(secret->captured.session, token->session) &&
            text_equal(secret->captured.capture, token->capture->record.name) &&
            !write_renewed(ledger, secret, token->capture))
            return false;
    }
    return true;
}

/* A name that was removed and added again is another thing. */
static bool check_still_there(const struct ledger *ledger, const struct record_type *type,
                              const struct record *record)
{
    return record_require(type, ledger->txn, record->name, ledger->error) &&
           record_check_owner(type, ledger->txn, record, ledger->error);
}

static bool store_token(const struct ledger *ledger, struct deposit_token *token)
{
    struct error *error = ledger->error;
    SCOPED(secret_record_release) struct secret_record made = {0};
    struct secret_record *known = find_predecessor(ledger, token);
    struct secret_record *secret = known ? known : &made;
    return (is_presets(ledger, token->capture) ||
            check_still_there(ledger, &capture_record_type, &token->capture->record)) &&
           (known ? secret_record_rotate(known, ledger->key, token->value, ledger->now_ms, error)
                  : make_secret(ledger, token, &made)) &&
           (!token->shows_claims || show_claims(ledger, secret, token->value)) &&
           write_renewed(ledger, secret, token->capture) && renew_session(ledger, token) &&
           record_set_text(&token->name, secret->record.name, error) &&
           record_set_text(&token->placeholder, secret->placeholder, error);
}

static bool is_deposited(const struct deposit *deposit, const struct secret_record *secret)
{
    for (size_t i = 0; i < deposit->count; i++) {
        if (text_equal(deposit->tokens[i].name, secret->record.name))
            return true;
    }
    return false;
}

static bool prune(const struct ledger *ledger)
{
    SCOPED(secret_records_release) struct secret_records held = {0};
    if (!load_held(ledger, &held))
        return false;
    size_t live = 0;
    for (size_t i = 0; i < held.count; i++)
        live += !record_is_expired(held.items[i].expires_ms, ledger->now_ms);
    for (size_t i = 0; i < held.count; i++) {
        const struct secret_record *secret = &held.items[i];
        bool expired = record_is_expired(secret->expires_ms, ledger->now_ms);
        if (!expired && (live <= CAPTURED_PER_AGENT_MAX || is_deposited(ledger->deposit, secret)))
            continue;
        live -= !expired;
        if (!record_delete(&secret_record_type, ledger->txn, secret->record.name, ledger->error))
            return false;
    }
    return true;
}

bool deposit_store(struct deposit *deposit, struct store_txn *txn, const struct master_key *key,
                   int64_t now_ms, struct error *error)
{
    struct ledger ledger = {deposit, txn, key, now_ms, .error = error};
    bool stored = check_still_there(&ledger, &agent_record_type, deposit->agent) &&
                  record_random_text(ledger.new_session, ID_SIZE, error) &&
                  load_held(&ledger, &ledger.held);
    for (size_t i = 0; stored && i < deposit->count; i++)
        stored = store_token(&ledger, &deposit->tokens[i]);
    secret_records_release(&ledger.held);
    return stored && prune(&ledger);
}

#include "proxy/policy/model/secret_check.h"

#include "proxy/policy/kind/kind.h"
#include "proxy/policy/model/agent_record.h"
#include "proxy/policy/model/methods.h"
#include "proxy/policy/model/pattern.h"
#include "proxy/policy/model/rate.h"
#include "proxy/policy/model/requirement.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/utf8.h"
#include "tokenizer/secret_private.h"
#include "tokenizer/shape/shape.h"
#include "tokenizer/swap/placeholder.h"
#include "tokenizer/swap/slot.h"

/* A record with its plaintext. */
struct opened {
    const struct secret_record *record;
    struct kind_key key;
    struct old_keys old;
};

static void opened_release(struct opened *opened)
{
    kind_key_release(&opened->key);
    old_keys_release(&opened->old);
}

static bool open_values(struct opened *opened, const struct master_key *key, struct error *error)
{
    return kind_key_open(&opened->key, opened->record, 0, key, error) &&
           old_keys_open(&opened->old, opened->record, key, error);
}

bool secret_check_length(const struct secret *value, struct error *error)
{
    size_t length = secret_length(value);
    return (length >= SECRET_LENGTH_MIN && length <= SECRET_LENGTH_MAX) ||
           error_set(error, "a secret's value must be %d bytes to %d KiB long", SECRET_LENGTH_MIN,
                     SECRET_LENGTH_MAX / 1024);
}

static bool check_patterns(const struct text_list *patterns, struct error *error)
{
    for (size_t i = 0; i < patterns->count; i++) {
        struct pattern pattern;
        if (!pattern_parse(slice_of(patterns->items[i]), PATTERN_SECRET, &pattern, error))
            return false;
    }
    return true;
}

static bool check_destinations(const struct secret_record *secret, struct error *error)
{
    if (secret->guard_only)
        return (!secret->hosts.count && !secret->companions.count && !secret->slots.count &&
                !secret->methods.count) ||
               error_set(error, "a --guard-only secret is never sent, so it takes no --host, "
                                "--in or --method");
    if (!secret->hosts.count)
        return error_set(error,
                         "the secret %s needs a destination: give --host, or --guard-only "
                         "for one that is never sent",
                         secret->record.name);
    if (!check_patterns(&secret->hosts, error) || !check_patterns(&secret->companions, error))
        return false;
    if (text_list_has(&secret->methods, "TRACE"))
        return error_set(error, "TRACE echoes the request, so it never gets a secret");
    return methods_check(&secret->methods, error);
}

static bool check_limits(const struct secret_record *secret, struct error *error)
{
    if (secret->uses > USES_MAX)
        return error_set(error, "a secret has at most %d uses", USES_MAX);
    struct rate rate;
    return rate_parse(secret->rate, &rate, error) &&
           requirements_check(&secret->require_json, error);
}

static bool check_fits(enum slot_kind kind, const struct secret *secret, struct error *error)
{
    struct slice value = secret_expose(secret);
    struct slice trimmed = slice_trim(value);
    if (kind == SLOT_HEADER &&
        (slice_ends_with(trimmed, SLICE("\n")) || slice_ends_with(trimmed, SLICE("\r"))))
        return error_set(error,
                         "the value ends in a blank line or a stray CR, a control character "
                         "that cannot go into a header; only one final LF or CRLF is dropped");
    for (size_t i = 0; kind == SLOT_HEADER && i < value.length; i++) {
        if (ascii_is_control(value.data[i]))
            return error_set(error, "the value holds a control character, such as a line break, "
                                    "so it cannot go into a header");
    }
    while ((kind == SLOT_JSON || kind == SLOT_WEBSOCKET) && value.length) {
        uint32_t code = 0;
        size_t size = utf8_decode(value, &code);
        if (!size)
            return error_set(error, "the value is not UTF-8, so it cannot go into JSON");
        value = slice_drop(value, size);
    }
    return true;
}

static bool check_slots(const struct opened *secret, struct error *error)
{
    const struct text_list *slots = &secret->record->slots;
    const struct secret *value = secret->key.parts[0];
    bool travels = secret->key.kind == &static_kind && !secret->record->guard_only;
    for (size_t i = 0; i < slots->count; i++) {
        struct slot slot;
        if (!slot_parse(slice_of(slots->items[i]), &slot, error) ||
            (travels && !check_fits(slot.kind, value, error)))
            return false;
    }
    return slots->count || !travels || check_fits(SLOT_HEADER, value, error);
}

static bool reveals(struct slice text, const struct secret *value, bool is_own)
{
    /* Another secret's short value is ordinary text, which any placeholder may hold by chance. */
    return value && (is_own || shape_is_guardable(value)) && placeholder_reveals(text, value);
}

static bool gives_away(struct slice text, const struct opened *secret, bool is_own)
{
    for (size_t age = 0; age <= secret->old.count; age++) {
        const struct kind_key *key = age ? &secret->old.items[age - 1] : &secret->key;
        for (size_t i = 0; i < KIND_PARTS_MAX; i++) {
            if (reveals(text, kind_key_private(key, i), is_own))
                return true;
        }
    }
    return false;
}

/* The variable's name is stored in the clear, and agents read it. */
static bool check_variable_hides(const struct opened *holder, const struct opened *secret,
                                 struct error *error)
{
    struct slice name = slice_of(holder->record->env);
    return !gives_away(name, secret, false) ||
           error_set(error, "the variable's name holds a real secret; --env takes a name, as in "
                            "--env API_KEY, which by default is the secret's");
}

/* So are its kind's options. */
static bool check_options_hide(const struct opened *secret, struct error *error)
{
    const struct text_list *options = &secret->record->kind_options;
    for (size_t i = 0; i < options->count; i++) {
        if (gives_away(slice_of(options->items[i]), secret, false))
            return error_set(error, "an option holds the real secret, which belongs in the value");
    }
    return true;
}

static bool check_hides(const struct opened *holder, const struct opened *secret,
                        struct error *error)
{
    struct slice placeholder = slice_of(holder->record->placeholder);
    if (gives_away(placeholder, secret, holder == secret))
        return error_set(error, "the placeholder of %s would give away the value of %s",
                         holder->record->record.name, secret->record->record.name);
    return true;
}

static bool check_pair(const struct master_key *key, const struct opened *secret,
                       const struct secret_record *stored, struct error *error)
{
    struct slice mine = slice_of(secret->record->placeholder);
    struct slice theirs = slice_of(stored->placeholder);
    if (slice_contains(mine, theirs) || slice_contains(theirs, mine))
        return error_set(error,
                         "the placeholder collides with that of %s: neither may hold the "
                         "other",
                         stored->record.name);
    if (slice_equal(secret_expose(secret->key.parts[0]), theirs))
        return error_set(error, "that value is the placeholder of %s, not a real secret",
                         stored->record.name);

    SCOPED(opened_release) struct opened other = {.record = stored};
    return open_values(&other, key, error) && check_variable_hides(secret, &other, error) &&
           check_hides(secret, &other, error) && check_hides(&other, secret, error);
}

static bool check_against_others(struct store_txn *txn, const struct master_key *key,
                                 const struct opened *secret, struct error *error)
{
    SCOPED(secret_records_release) struct secret_records all = {0};
    if (!secret_records_load(txn, &all, error))
        return false;
    struct slice name = slice_of(secret->record->record.name);
    for (size_t i = 0; i < all.count; i++) {
        /* An agent has a say in what is captured, and so could stand in the operator's way. */
        if (!all.items[i].captured.agent &&
            !slice_equal(slice_of(all.items[i].record.name), name) &&
            !check_pair(key, secret, &all.items[i], error))
            return false;
    }
    return true;
}

static bool check_holders(struct store_txn *txn, const struct secret_record *secret,
                          struct error *error)
{
    SCOPED(agent_records_release) struct agent_records agents = {0};
    if (!agent_records_load(txn, &agents, error))
        return false;
    const char *name = secret->record.name;
    for (size_t i = 0; i < agents.count; i++) {
        const struct agent_record *agent = &agents.items[i];
        if (!text_list_has(&agent->secrets, name))
            continue;
        if (secret->guard_only)
            return error_set(error, "%s cannot be --guard-only while the agent %s is granted it",
                             name, agent->record.name);
        if (!agent_record_check_grants(txn, agent, secret, error))
            return false;
    }
    return true;
}

bool secret_check(struct store_txn *txn, const struct master_key *key,
                  const struct secret_record *secret, struct error *error)
{
    if (secret->captured.agent)
        return error_set(error, "the secret %s was captured, so it can only be removed",
                         secret->record.name);
    SCOPED(opened_release) struct opened opened = {.record = secret};
    return variable_check_name(slice_of(secret->env), error) &&
           placeholder_check(slice_of(secret->placeholder), error) &&
           check_destinations(secret, error) && check_limits(secret, error) &&
           kind_check(secret, error) && open_values(&opened, key, error) &&
           check_variable_hides(&opened, &opened, error) && check_options_hide(&opened, error) &&
           check_slots(&opened, error) && check_hides(&opened, &opened, error) &&
           check_against_others(txn, key, &opened, error) && check_holders(txn, secret, error);
}

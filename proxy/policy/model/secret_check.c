#include "proxy/policy/model/secret_check.h"

#include "proxy/policy/kind/kind.h"
#include "proxy/policy/model/methods.h"
#include "proxy/policy/model/pattern.h"
#include "proxy/policy/model/rate.h"
#include "proxy/policy/model/requirement.h"
#include "tokenizer/shape/shape.h"
#include "tokenizer/swap/placeholder.h"
#include "tokenizer/swap/slot.h"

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

static bool check_fits(enum slot_kind kind, const struct secret *value, struct error *error)
{
    const char *problem = NULL;
    if (kind == SLOT_HEADER)
        problem = secret_check_form(value, SECRET_FOR_HEADER);
    else if (kind == SLOT_JSON || kind == SLOT_WEBSOCKET)
        problem = secret_check_form(value, SECRET_FOR_JSON);
    return !problem || error_set(error, "%s", problem);
}

static bool check_slots(const struct secret_record *secret, struct error *error)
{
    const struct text_list *slots = &secret->slots;
    bool travels = kind_of(secret) == &static_kind && !secret->guard_only;
    for (size_t i = 0; i < slots->count; i++) {
        struct slot slot;
        if (!slot_parse(slice_of(slots->items[i]), &slot, error) ||
            (travels && !check_fits(slot.kind, secret->value, error)))
            return false;
    }
    return slots->count || !travels || check_fits(SLOT_HEADER, secret->value, error);
}

/* Which of one record's public texts give away a value of another's, or of its own. */
struct disclosure {
    const struct secret_record *holder;
    bool is_own;
    bool by_variable, by_option, by_placeholder;
};

static void find_disclosure(void *context, const struct matcher_entry *entry)
{
    struct disclosure *found = context;
    const struct secret_record *holder = found->holder;
    /* A short value is ordinary text, which anything but its own placeholder may hold by chance. */
    bool is_long = shape_is_guardable(entry->value);
    found->by_placeholder |= (is_long || (found->is_own && entry->source == VALUE_REGISTERED)) &&
                             placeholder_reveals(slice_of(holder->placeholder), entry->value);
    found->by_variable |= is_long && placeholder_reveals(slice_of(holder->env), entry->value);
    for (size_t i = 0; is_long && found->is_own && i < holder->kind_options.count; i++)
        found->by_option |=
            placeholder_reveals(slice_of(holder->kind_options.items[i]), entry->value);
}

/* Agents read the variable's name and the placeholder, and `secret show` prints the options. */
static bool check_hides(const struct secret_record *holder, const struct secret_record *secret,
                        bool minds_variable, struct error *error)
{
    struct disclosure found = {holder, .is_own = holder == secret};
    if (!secret_record_each_guarded(secret, find_disclosure, &found, error))
        return false;
    if (found.by_variable && minds_variable)
        return error_set(error,
                         "the variable's name holds a real secret; --env takes a name, as in "
                         "--env API_KEY, which by default is the secret's");
    if (found.by_option)
        return error_set(error, "an option holds the real secret, which belongs in the value");
    return !found.by_placeholder ||
           error_set(error, "the placeholder of %s would give away the value of %s",
                     holder->record.name, secret->record.name);
}

bool secret_check_pair(const struct secret_record *secret, const struct secret_record *other,
                       struct error *error)
{
    struct slice mine = slice_of(secret->placeholder);
    struct slice theirs = slice_of(other->placeholder);
    if (slice_contains(mine, theirs) || slice_contains(theirs, mine))
        return error_set(error,
                         "the placeholder collides with that of %s: neither may hold the other",
                         other->record.name);
    SCOPED(kind_key_release) struct kind_key key = {0};
    if (!kind_key_read(&key, secret, secret->value, error))
        return false;
    if (secret_equal_bytes(key.parts[0], theirs))
        return error_set(error, "that value is the placeholder of %s, not a real secret",
                         other->record.name);
    return check_hides(secret, other, true, error) && check_hides(other, secret, false, error);
}

bool secret_check(const struct secret_record *secret, struct error *error)
{
    if (secret->captured.agent)
        return error_set(error, "the secret %s was captured, so it can only be removed",
                         secret->record.name);
    return variable_check_name(slice_of(secret->env), error) &&
           placeholder_check(slice_of(secret->placeholder), error) &&
           check_destinations(secret, error) && check_limits(secret, error) &&
           kind_check(secret, error) && check_hides(secret, secret, true, error) &&
           check_slots(secret, error);
}

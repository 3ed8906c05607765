#include "proxy/policy/model/secret_record.h"
#include <sys/param.h>

#include "proxy/policy/model/action.h"
#include "proxy/policy/model/kind.h"
#include "proxy/policy/model/methods.h"
#include "proxy/policy/model/pattern.h"
#include "proxy/policy/model/rate.h"
#include "proxy/policy/model/requirement.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/shape/shape.h"
#include "tokenizer/swap/placeholder.h"
#include "tokenizer/swap/slot.h"

enum {
    /* Before the expiry. Each is cut to a share of a short lifetime. */
    RENEWAL_MARGIN_MS = 5 * 60 * 1000,
    TRAVEL_MARGIN_MS = 10 * 1000,
    /* An agent can bring about a 401 at will, and each renewal writes to the store. */
    DOUBTS_PER_LIFETIME = 8,
    DOUBT_PAUSE_MIN_MS = 5 * 1000,
    REST_MIN_MS = 2 * 1000,
    REST_MAX_MS = 5 * 60 * 1000,
};

static int64_t lifetime_of(const struct minted *minted)
{
    return minted->expires_ms - minted->issued_ms;
}

/* A clock that was set back says nothing of a token's age. */
static bool lasts(const struct minted *minted, int64_t now_ms, int64_t margin_ms)
{
    return minted->expires_ms && now_ms >= minted->issued_ms &&
           now_ms < minted->expires_ms - margin_ms;
}

bool minted_is_usable(const struct minted *minted, int64_t now_ms)
{
    return lasts(minted, now_ms, MIN(TRAVEL_MARGIN_MS, lifetime_of(minted) / 10));
}

bool minted_is_backing_off(const struct minted *minted, int64_t now_ms)
{
    return now_ms >= minted->failed_ms && now_ms < minted->retry_ms;
}

bool minted_is_due(const struct minted *minted, int64_t now_ms)
{
    return !lasts(minted, now_ms, MIN(RENEWAL_MARGIN_MS, lifetime_of(minted) / 4)) &&
           !minted_is_backing_off(minted, now_ms);
}

bool minted_may_doubt(const struct minted *minted, int64_t now_ms)
{
    int64_t pause_ms = MAX(DOUBT_PAUSE_MIN_MS, lifetime_of(minted) / DOUBTS_PER_LIFETIME);
    return minted->expires_ms && !minted_is_backing_off(minted, now_ms) &&
           now_ms >= minted->doubted_ms + pause_ms;
}

const struct secret *minted_refresh_token(const struct minted *minted, const struct secret *root)
{
    bool descends = minted->refresh_tokens.count && secret_equal(minted->refresh_root, root);
    return descends ? minted->refresh_tokens.items[0] : root;
}

static void note_result(struct minted *minted, const struct minted_outcome *outcome, int64_t now_ms)
{
    if (outcome->doubted)
        minted->doubted_ms = now_ms;
    if (outcome->token) {
        minted->issued_ms = now_ms;
        minted->expires_ms = now_ms + outcome->lifetime_ms;
        minted->failed_ms = minted->retry_ms = 0;
        return;
    }
    int64_t doubled_ms = MAX(REST_MIN_MS, 2 * (minted->retry_ms - minted->failed_ms));
    minted->failed_ms = now_ms;
    minted->retry_ms = now_ms + MIN(REST_MAX_MS, MAX(doubled_ms, outcome->retry_after_ms));
}

bool minted_take_outcome(struct minted *minted, const struct minted_outcome *outcome,
                         int64_t now_ms, struct error *error)
{
    /* If the operator has changed the secret meanwhile, the token is only guarded. */
    if (minted->revision++ == outcome->revision)
        note_result(minted, outcome, now_ms);
    else
        minted->expires_ms = 0;

    if (outcome->token)
        secret_list_push(&minted->tokens, outcome->token);
    if (outcome->refresh_token) {
        secret_list_push(&minted->refresh_tokens, outcome->refresh_token);
        secret_free(&minted->refresh_root);
        minted->refresh_root = secret_retain(outcome->refresh_root);
    }
    return record_set_text(&minted->problem, outcome->token ? NULL : outcome->problem, error);
}

#define AT(member) .offset = offsetof(struct secret_record, member)

static bool same_host(const char *a, const char *b)
{
    struct pattern first, second;
    return pattern_parse(slice_of(a), PATTERN_SECRET, &first, ERROR_IGNORED) &&
           pattern_parse(slice_of(b), PATTERN_SECRET, &second, ERROR_IGNORED) &&
           pattern_equal(&first, &second);
}

static bool same_slot(const char *a, const char *b)
{
    bool is_header = slice_starts_with(slice_of(a), SLICE("header:"));
    return (is_header ? slice_equal_nocase : slice_equal)(slice_of(a), slice_of(b));
}

/* Dropping a slot does not narrow, since that place is no longer checked for other credentials. */
static const struct record_field fields[] = {
    {"kind", FIELD_OPTIONAL_TEXT, AT(kind)},
    {"kind_options", FIELD_LIST, AT(kind_options)},
    {"env", FIELD_TEXT, AT(env), narrows_always},
    {"placeholder", FIELD_TEXT, AT(placeholder), narrows_always, .is_local = true},
    {"hosts", FIELD_LIST, AT(hosts), narrows_by_removing, "none", .same_item = same_host},
    {"companions", FIELD_LIST, AT(companions), narrows_by_removing, .same_item = same_host},
    {"slots", FIELD_LIST, AT(slots), .absent = "default", .same_item = same_slot},
    {"methods", FIELD_LIST, AT(methods), narrows_as_filter, "any"},
    {"expires", FIELD_TIME, AT(expires_ms), narrows_as_limit, "never"},
    {"rotated", FIELD_TIME, AT(rotated_ms), narrows_always, "never", .is_local = true},
    {"hosts_follow_kind", FIELD_FLAG, AT(hosts_follow_kind), narrows_always, .is_hidden = true},
    {"private", FIELD_FLAG, AT(allow_private), narrows_if_cleared},
    {"mask_leaks", FIELD_FLAG, AT(mask_leaks), narrows_if_cleared},
    {"allow_foreign", FIELD_FLAG, AT(allow_foreign), narrows_if_cleared},
    {"keep_cookies", FIELD_FLAG, AT(keep_cookies), narrows_if_cleared},
    {"guard_only", FIELD_FLAG, AT(guard_only), narrows_if_set},
    {"paused", FIELD_FLAG, AT(paused), narrows_if_set, .is_local = true},
    {"rate", FIELD_OPTIONAL_TEXT, AT(rate), narrows_as_rate},
    {"uses", FIELD_NUMBER, AT(uses), narrows_as_limit},
    {"require_json", FIELD_LIST, AT(require_json), narrows_by_adding},
    {"actions", FIELD_LIST, AT(actions), narrows_as_action_limit},
    {"tokens", FIELD_OPTIONAL_TEXT, AT(token_budget), narrows_as_token_budget},
    {"minting", FIELD_LIST, AT(minting), narrows_by_adding},
    {"preset", FIELD_OPTIONAL_TEXT, AT(preset)},
    {"usual_hosts", FIELD_LIST, AT(login.usual_hosts), .is_hidden = true},
    {"git_user", FIELD_OPTIONAL_TEXT, AT(login.git_user), .is_hidden = true},
    {"login_env", FIELD_LIST, AT(login.env), .is_hidden = true},
    {"login_env_elsewhere", FIELD_LIST, AT(login.env_elsewhere), .is_hidden = true},
    {"login_files", FIELD_LIST, AT(login.files), .is_hidden = true},
    {"captured_for", FIELD_OPTIONAL_TEXT, AT(captured.agent), .is_local = true},
    {"captured_by", FIELD_OPTIONAL_TEXT, AT(captured.capture), .is_local = true},
    {"captured_field", FIELD_OPTIONAL_TEXT, AT(captured.field), .is_local = true},
    {"session", FIELD_OPTIONAL_TEXT, AT(captured.session), .is_local = true},
    {"endpoint_slots", FIELD_LIST, AT(captured.endpoint_slots), .is_local = true},
    {"issued", FIELD_TIME, AT(captured.issued_ms), .is_local = true},
    {"token_revision", FIELD_TIME, AT(minted.revision), narrows_always, .is_local = true},
    {"minted_tokens", FIELD_SECRETS, AT(minted.tokens), .is_local = true, .label = "tokens"},
    {"token_issued", FIELD_TIME, AT(minted.issued_ms), .is_local = true},
    {"token_expires", FIELD_TIME, AT(minted.expires_ms), narrows_always, .is_local = true},
    {"token_doubted", FIELD_TIME, AT(minted.doubted_ms), narrows_always, .is_local = true},
    {"refresh_tokens", FIELD_SECRETS, AT(minted.refresh_tokens), .is_local = true},
    {"refresh_root", FIELD_SECRET, AT(minted.refresh_root), .is_local = true},
    {"renewal_failed", FIELD_TIME, AT(minted.failed_ms), narrows_always, .is_local = true},
    {"renewal_retry", FIELD_TIME, AT(minted.retry_ms), narrows_always, .is_local = true},
    {"renewal_problem", FIELD_OPTIONAL_TEXT, AT(minted.problem), .is_local = true},
    {"returned_by", FIELD_LIST, AT(returned_by), .is_local = true},
    {"realms", FIELD_LIST, AT(realms), .is_local = true},
    {"value", FIELD_SECRET, AT(value), narrows_always, .is_local = true},
    {"old", FIELD_SECRETS, AT(old), narrows_always, .is_local = true},
};

const struct record_type secret_record_type = {
    RECORD_SECRET, "secret", sizeof(struct secret_record), fields, COUNT_OF(fields)};

/* `my-key` gives `my_key`, and `1password` gives `_1password`. */
static bool name_variable(struct secret_record *secret, struct error *error)
{
    if (kind_of(secret)->variable)
        return record_set_text(&secret->env, kind_of(secret)->variable, error);
    const char *name = secret->record.name;
    char variable[RECORD_NAME_LENGTH_MAX + 2] = "_";
    char *next = variable + (ascii_is_digit(name[0]) ? 1 : 0);
    for (; *name; name++)
        *next++ = (char)(ascii_is_alnum(*name) ? *name : '_');
    return record_set_text(&secret->env, variable, error);
}

static bool make_placeholder(struct secret_record *secret, struct error *error)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(PLACEHOLDER_LENGTH_MAX);
    SCOPED(kind_key_release) struct kind_key key = {0};
    if (!kind_key_read(&key, secret, secret->value, error))
        return false;
    if (key.kind->make_placeholder ? !key.kind->make_placeholder(&text)
                                   : !placeholder_make(key.parts[0], &text))
        return error_set(error, "cannot make a placeholder");
    return record_set_text(&secret->placeholder, buffer_string(&text), error);
}

static struct secret *accept_value(const struct secret_record *secret, const struct secret *given,
                                   int64_t now_ms, struct error *error)
{
    if (secret_length(given) >= SECRET_LENGTH_MIN && secret_length(given) <= SECRET_LENGTH_MAX)
        return kind_accept(secret, given, now_ms, error);
    error_set(error, "a secret's value must be %d bytes to %d KiB long", SECRET_LENGTH_MIN,
              SECRET_LENGTH_MAX / 1024);
    return NULL;
}

bool secret_record_init(struct secret_record *secret, const char *name, const char *kind,
                        const struct secret *given, int64_t now_ms, struct error *error)
{
    *secret = (struct secret_record){0};
    if (!record_check_name("secret", name, error) ||
        !record_init(&secret->record, name, now_ms, error) ||
        !record_set_text(&secret->kind, kind, error))
        return false;
    secret->value = accept_value(secret, given, now_ms, error);
    return secret->value && name_variable(secret, error) && make_placeholder(secret, error);
}

/* After a change of the value or the settings: the next request renews. */
void secret_record_void_tokens(struct secret_record *secret)
{
    if (!kind_of(secret)->request_token)
        return;
    struct minted *minted = &secret->minted;
    minted->revision++;
    minted->expires_ms = minted->doubted_ms = minted->failed_ms = minted->retry_ms = 0;
}

bool secret_record_rotate(struct secret_record *secret, const struct secret *given, int64_t now_ms,
                          struct error *error)
{
    SCOPED(secret_free) struct secret *value = accept_value(secret, given, now_ms, error);
    if (!value || secret_equal(secret->value, value))
        return value != NULL;
    secret->rotated_ms = now_ms;
    secret_record_void_tokens(secret);
    /* A value that comes back into use is no longer old, and so pushes no other off the list. */
    secret_list_remove(&secret->old, value);
    secret_list_push(&secret->old, secret->value);
    secret_free(&secret->value);
    secret->value = secret_retain(value);
    return true;
}

bool secret_record_each_guarded(const struct secret_record *secret, guarded_visitor *visit,
                                void *context, struct error *error)
{
    const char *name = secret->record.name;
    if (!secret->value)
        return error_set(error, "the secret %s has no value", name);
    for (size_t age = 0; age <= secret->old.count; age++) {
        SCOPED(kind_key_release) struct kind_key key = {0};
        if (!kind_key_read(&key, secret, age ? secret->old.items[age - 1] : secret->value, error))
            return false;
        for (size_t i = 0; i < KIND_PARTS_MAX; i++) {
            /* The placeholder stands for the first part of the present value. */
            const struct matcher_entry entry = {
                .name = name,
                .value = kind_key_private(&key, i),
                .placeholder = slice_of(age || i ? "" : secret->placeholder),
                .source = secret->captured.agent ? VALUE_ISSUED : VALUE_REGISTERED,
                .is_old = age > 0,
            };
            if (entry.value)
                visit(context, &entry);
        }
    }
    const struct minted *minted = &secret->minted;
    for (size_t i = 0; i < minted->tokens.count; i++)
        visit(context,
              &(struct matcher_entry){name, minted->tokens.items[i], .source = VALUE_ISSUED});
    /* A refresh token replaces a part of the registered value, and so counts as registered. */
    for (size_t i = 0; i < minted->refresh_tokens.count; i++)
        visit(context,
              &(struct matcher_entry){name, minted->refresh_tokens.items[i], .is_old = i > 0});
    return true;
}

void secret_record_release(struct secret_record *secret)
{
    record_release(&secret_record_type, &secret->record);
}

void secret_records_release(struct secret_records *secrets)
{
    record_release_all(&secret_record_type, &secrets->all);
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
                !secret->methods.count && !secret->actions.count && !secret->token_budget) ||
               error_set(error, "a --guard-only secret is never sent, so it takes no --host, "
                                "--in, --method, --action or --tokens");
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
                        bool checks_variable, struct error *error)
{
    struct disclosure found = {holder, .is_own = holder == secret};
    if (!secret_record_each_guarded(secret, find_disclosure, &found, error))
        return false;
    if (found.by_variable && checks_variable)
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
    struct rate rate;
    return variable_check_name(slice_of(secret->env), error) &&
           placeholder_check(slice_of(secret->placeholder), error) &&
           check_destinations(secret, error) &&
           (secret->uses <= USES_MAX ||
            error_set(error, "a secret has at most %d uses", USES_MAX)) &&
           rate_parse(secret->rate, &rate, error) &&
           token_budget_parse(secret->token_budget, &rate, error) &&
           action_globs_check_form(&secret->actions, error) &&
           requirements_check(&secret->require_json, error) && kind_check(secret, error) &&
           check_hides(secret, secret, true, error) && check_slots(secret, error);
}

#include "proxy/policy/model/secret_record.h"

#include "proxy/policy/model/kind.h"
#include "proxy/policy/model/pattern.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/swap/placeholder.h"

#define AT(member) .offset = offsetof(struct secret_record, member)

static bool same_host(const char *a, const char *b)
{
    struct pattern first;
    struct pattern second;
    struct error ignored;
    return pattern_parse(slice_of(a), PATTERN_SECRET, &first, &ignored) &&
           pattern_parse(slice_of(b), PATTERN_SECRET, &second, &ignored) &&
           pattern_equal(&first, &second);
}

static bool same_slot(const char *a, const char *b)
{
    if (slice_starts_with(slice_of(a), SLICE("header:")))
        return slice_equal_nocase(slice_of(a), slice_of(b));
    return slice_equal(slice_of(a), slice_of(b));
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
    {"tokens", FIELD_SECRETS, AT(minted.tokens), .is_local = true},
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

void secret_record_void_tokens(struct secret_record *secret)
{
    if (kind_of(secret)->request_token)
        minted_void(&secret->minted);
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

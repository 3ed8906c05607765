#include "proxy/policy/model/secret_record.h"

#include "proxy/policy/kind/kind.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/swap/placeholder.h"

#define AT(member) offsetof(struct secret_record, member)

static const struct record_field fields[] = {
    {"kind", FIELD_OPTIONAL_TEXT, AT(kind), NULL},
    {"kind_options", FIELD_LIST, AT(kind_options), NULL},
    {"env", FIELD_TEXT, AT(env), NULL},
    {"placeholder", FIELD_TEXT, AT(placeholder), NULL},
    {"hosts", FIELD_LIST, AT(hosts), NULL},
    {"companions", FIELD_LIST, AT(companions), NULL},
    {"slots", FIELD_LIST, AT(slots), NULL},
    {"methods", FIELD_LIST, AT(methods), NULL},
    {"expires", FIELD_TIME, AT(expires_ms), NULL},
    {"rotated", FIELD_TIME, AT(rotated_ms), NULL},
    {"hosts_follow_kind", FIELD_FLAG, AT(hosts_follow_kind), NULL},
    {"private", FIELD_FLAG, AT(allow_private), NULL},
    {"mask_leaks", FIELD_FLAG, AT(mask_leaks), NULL},
    {"allow_foreign", FIELD_FLAG, AT(allow_foreign), NULL},
    {"keep_cookies", FIELD_FLAG, AT(keep_cookies), NULL},
    {"guard_only", FIELD_FLAG, AT(guard_only), NULL},
    {"paused", FIELD_FLAG, AT(paused), NULL},
    {"rate", FIELD_OPTIONAL_TEXT, AT(rate), NULL},
    {"uses", FIELD_NUMBER, AT(uses), NULL},
    {"require_json", FIELD_LIST, AT(require_json), NULL},
    {"minting", FIELD_LIST, AT(minting), NULL},
    {"preset", FIELD_OPTIONAL_TEXT, AT(preset), NULL},
    {"usual_hosts", FIELD_LIST, AT(login.usual_hosts), NULL},
    {"git_user", FIELD_OPTIONAL_TEXT, AT(login.git_user), NULL},
    {"login_env", FIELD_LIST, AT(login.env), NULL},
    {"login_env_elsewhere", FIELD_LIST, AT(login.env_elsewhere), NULL},
    {"login_files", FIELD_LIST, AT(login.files), NULL},
    {"captured_for", FIELD_OPTIONAL_TEXT, AT(captured.agent), NULL},
    {"captured_by", FIELD_OPTIONAL_TEXT, AT(captured.capture), NULL},
    {"captured_field", FIELD_OPTIONAL_TEXT, AT(captured.field), NULL},
    {"session", FIELD_OPTIONAL_TEXT, AT(captured.session), NULL},
    {"endpoint_slots", FIELD_LIST, AT(captured.endpoint_slots), NULL},
    {"issued", FIELD_TIME, AT(captured.issued_ms), NULL},
    {"token_revision", FIELD_TIME, AT(minted.revision), NULL},
    {"tokens", FIELD_SECRETS, AT(minted.tokens), NULL},
    {"token_issued", FIELD_TIME, AT(minted.issued_ms), NULL},
    {"token_expires", FIELD_TIME, AT(minted.expires_ms), NULL},
    {"token_doubted", FIELD_TIME, AT(minted.doubted_ms), NULL},
    {"refresh_tokens", FIELD_SECRETS, AT(minted.refresh_tokens), NULL},
    {"refresh_root", FIELD_SECRET, AT(minted.refresh_root), NULL},
    {"renewal_failed", FIELD_TIME, AT(minted.failed_ms), NULL},
    {"renewal_retry", FIELD_TIME, AT(minted.retry_ms), NULL},
    {"renewal_problem", FIELD_OPTIONAL_TEXT, AT(minted.problem), NULL},
    {"returned_by", FIELD_LIST, AT(returned_by), NULL},
    {"realms", FIELD_LIST, AT(realms), NULL},
    {"value", FIELD_SECRET, AT(value), NULL},
    {"old", FIELD_SECRETS, AT(old), NULL},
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

bool secret_record_rotate(struct secret_record *secret, const struct secret *given, int64_t now_ms,
                          struct error *error)
{
    SCOPED(secret_free) struct secret *value = accept_value(secret, given, now_ms, error);
    if (!value || secret_equal(secret->value, value))
        return value != NULL;
    secret->rotated_ms = now_ms;
    if (kind_of(secret)->minter)
        minted_void(&secret->minted);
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

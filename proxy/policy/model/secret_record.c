#include "proxy/policy/model/secret_record.h"

#include <stdlib.h>

#include "proxy/policy/kind/kind.h"
#include "proxy/policy/model/agent_record.h"
#include "proxy/policy/model/record_codec.h"
#include "proxy/policy/model/secret_check.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/swap/placeholder.h"

#define AT(member) offsetof(struct secret_record, member)
#define ROLE_VALUE "secret"
#define ROLE_PREVIOUS "previous value of"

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
    {"tokens", FIELD_LIST, AT(minted.tokens), NULL},
    {"token_issued", FIELD_TIME, AT(minted.issued_ms), NULL},
    {"token_expires", FIELD_TIME, AT(minted.expires_ms), NULL},
    {"token_doubted", FIELD_TIME, AT(minted.doubted_ms), NULL},
    {"refresh_tokens", FIELD_LIST, AT(minted.refresh_tokens), NULL},
    {"refresh_root", FIELD_OPTIONAL_TEXT, AT(minted.refresh_root), NULL},
    {"renewal_failed", FIELD_TIME, AT(minted.failed_ms), NULL},
    {"renewal_retry", FIELD_TIME, AT(minted.retry_ms), NULL},
    {"renewal_problem", FIELD_OPTIONAL_TEXT, AT(minted.problem), NULL},
    {"returned_by", FIELD_LIST, AT(returned_by), NULL},
    {"realms", FIELD_LIST, AT(realms), NULL},
    {"value", FIELD_TEXT, AT(sealed_value), NULL},
    {"previous", FIELD_OPTIONAL_TEXT, AT(sealed_previous), NULL},
    {"earlier", FIELD_LIST, AT(sealed_earlier), NULL},
};

const struct record_type secret_record_type = {
    "secret", STORE_SECRETS, sizeof(struct secret_record), fields, COUNT_OF(fields)};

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

static bool make_placeholder(struct secret_record *secret, const struct secret *value,
                             struct error *error)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(PLACEHOLDER_LENGTH_MAX);
    SCOPED(kind_key_release) struct kind_key key = {0};
    if (!kind_key_read(&key, secret, value, error))
        return false;
    if (key.kind->make_placeholder ? !key.kind->make_placeholder(&text)
                                   : !placeholder_make(key.parts[0], &text))
        return error_set(error, "cannot make a placeholder");
    return record_set_text(&secret->placeholder, buffer_string(&text), error);
}

bool secret_record_init(struct secret_record *secret, const char *name,
                        const struct master_key *key, const struct secret *value, int64_t now_ms,
                        struct error *error)
{
    return secret_record_init_kind(secret, name, NULL, key, value, now_ms, error);
}

bool secret_record_init_kind(struct secret_record *secret, const char *name, const char *kind,
                             const struct master_key *key, const struct secret *given,
                             int64_t now_ms, struct error *error)
{
    *secret = (struct secret_record){0};
    if (!record_check_name("secret", name, error) || !secret_check_length(given, error) ||
        !record_init(&secret->record, name, now_ms, error) ||
        !record_set_text(&secret->kind, kind, error))
        return false;
    SCOPED(secret_free) struct secret *value = kind_accept(secret, given, now_ms, error);
    return value && name_variable(secret, error) && make_placeholder(secret, value, error) &&
           record_seal(&secret->record, ROLE_VALUE, key, value, &secret->sealed_value, error);
}

size_t secret_record_count_old(const struct secret_record *secret)
{
    return secret->sealed_previous ? 1 + secret->sealed_earlier.count : 0;
}

struct secret *secret_record_open(const struct secret_record *secret, size_t age,
                                  const struct master_key *key, struct error *error)
{
    const struct text_list *earlier = &secret->sealed_earlier;
    if (!age)
        return record_open(&secret->record, ROLE_VALUE, key, secret->sealed_value, error);
    const char *sealed =
        age == 1 ? secret->sealed_previous : earlier->items[earlier->count + 1 - age];
    return record_open(&secret->record, ROLE_PREVIOUS, key, sealed, error);
}

/* A value that comes back into use is no longer old, and so pushes no other off the list. */
static bool make_room_for_previous(struct secret_record *secret, const struct master_key *key,
                                   const struct secret *value, struct error *error)
{
    struct text_list *earlier = &secret->sealed_earlier;
    if (secret->sealed_previous && !text_list_append(earlier, secret->sealed_previous))
        return error_set(error, "out of memory");
    for (size_t i = earlier->count; i--;) {
        SCOPED(secret_free)
        struct secret *old =
            record_open(&secret->record, ROLE_PREVIOUS, key, earlier->items[i], error);
        if (!old)
            return false;
        if (secret_equal(old, value))
            text_list_remove(earlier, earlier->items[i]);
    }
    while (earlier->count >= OLD_VALUES_KEPT)
        text_list_remove(earlier, earlier->items[0]);
    return true;
}

bool secret_record_rotate(struct secret_record *secret, const struct master_key *key,
                          const struct secret *given, int64_t now_ms, struct error *error)
{
    if (!secret_check_length(given, error))
        return false;
    SCOPED(secret_free) struct secret *value = kind_accept(secret, given, now_ms, error);
    if (!value)
        return false;
    const struct record *record = &secret->record;
    SCOPED(secret_free) struct secret *present = secret_record_open(secret, 0, key, error);
    if (!present)
        return false;
    if (secret_equal(present, value))
        return true;
    secret->rotated_ms = now_ms;
    minted_void(secret);
    return make_room_for_previous(secret, key, value, error) &&
           record_seal(record, ROLE_PREVIOUS, key, present, &secret->sealed_previous, error) &&
           record_seal(record, ROLE_VALUE, key, value, &secret->sealed_value, error);
}

bool secret_record_put(struct store_txn *txn, const struct master_key *key,
                       const struct secret_record *secret, struct error *error)
{
    return record_check_owner(&secret_record_type, txn, &secret->record, error) &&
           secret_check(txn, key, secret, error) &&
           record_write(&secret_record_type, txn, &secret->record, error);
}

bool secret_record_delete(struct store_txn *txn, const char *name, struct error *error)
{
    SCOPED(agent_records_release) struct agent_records agents = {0};
    if (!record_delete(&secret_record_type, txn, name, error) ||
        !agent_records_load(txn, &agents, error))
        return false;
    for (size_t i = 0; i < agents.count; i++) {
        if (text_list_remove(&agents.items[i].secrets, name) &&
            !record_write(&agent_record_type, txn, &agents.items[i].record, error))
            return false;
    }
    return true;
}

void secret_record_release(struct secret_record *secret)
{
    record_release(&secret_record_type, &secret->record);
}

bool secret_record_get(struct store_txn *txn, const char *name, struct secret_record *secret,
                       struct error *error)
{
    return record_get(&secret_record_type, txn, name, &secret->record, error);
}

bool secret_records_get(struct store_txn *txn, const struct text_list *names,
                        struct secret_records *secrets, struct error *error)
{
    *secrets = (struct secret_records){calloc(names->count + 1, sizeof *secrets->items), 0};
    if (!secrets->items)
        return error_set(error, "out of memory");
    for (size_t i = 0; i < names->count; i++) {
        if (!secret_record_get(txn, names->items[i], &secrets->items[secrets->count++], error))
            return false;
    }
    return true;
}

bool secret_records_load(struct store_txn *txn, struct secret_records *secrets, struct error *error)
{
    struct record_array array;
    bool loaded = record_load_all(&secret_record_type, txn, &array, error);
    *secrets = (struct secret_records){array.items, array.count};
    return loaded;
}

bool secret_records_load_captured(struct store_txn *txn, struct secret_records *secrets,
                                  struct error *error)
{
    struct record_array array;
    bool loaded = record_load_some(&secret_record_type, txn, SLICE(CAPTURED_PREFIX), &array, error);
    *secrets = (struct secret_records){array.items, array.count};
    return loaded;
}

void secret_records_release(struct secret_records *secrets)
{
    record_release_all(&secret_record_type, (struct record_array){secrets->items, secrets->count});
    *secrets = (struct secret_records){0};
}

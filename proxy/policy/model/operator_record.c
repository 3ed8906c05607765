#include "proxy/policy/model/operator_record.h"

#include <sodium.h>
#include <string.h>

#define AT(member) .offset = offsetof(struct operator_record, member)

enum {
    HASH_TEXT_SIZE = 2 * crypto_hash_sha256_BYTES + 1
};

const char *const operator_role_names[] = {
    [OPERATOR_AUDITOR] = "auditor",
    [OPERATOR_APPROVER] = "approver",
    [OPERATOR_ISSUER] = "issuer",
    [OPERATOR_ADMIN] = "admin",
    NULL,
};

/* An admin may do all that any role may, and an approver all that an auditor may. */
static bool narrows_as_role(const struct record_field *field, const struct record *before,
                            const struct record *after)
{
    (void)field;
    enum operator_role old = ((const struct operator_record *)before)->role;
    enum operator_role new = ((const struct operator_record *)after)->role;
    return old == OPERATOR_ADMIN || (old == OPERATOR_APPROVER && new == OPERATOR_AUDITOR);
}

static const struct record_field fields[] = {
    {"role", FIELD_CHOICE, AT(role), narrows_as_role, .choices = operator_role_names},
    {"secrets", FIELD_LIST, AT(secrets), narrows_by_removing},
    {"expires", FIELD_TIME, AT(expires_ms), narrows_as_limit, "never"},
    {"rotated", FIELD_TIME, AT(rotated_ms), narrows_always, "never", .is_local = true},
    {"token_hash", FIELD_TEXT, AT(token_hash), narrows_always, .is_local = true},
};

const struct record_type operator_record_type = {
    RECORD_OPERATOR, "operator", sizeof(struct operator_record), fields, COUNT_OF(fields)};

const char *operator_role_name(enum operator_role role)
{
    return operator_role_names[role];
}

bool operator_token_new(char token[static OPERATOR_TOKEN_SIZE], struct error *error)
{
    size_t prefix = sizeof OPERATOR_TOKEN_PREFIX - 1;
    memcpy(token, OPERATOR_TOKEN_PREFIX, prefix);
    return record_random_text(token + prefix, OPERATOR_TOKEN_SIZE - prefix, error);
}

static void hash_token(struct slice token, char text[static HASH_TEXT_SIZE])
{
    unsigned char hash[crypto_hash_sha256_BYTES];
    crypto_hash_sha256(hash, (const unsigned char *)token.data, token.length);
    sodium_bin2hex(text, HASH_TEXT_SIZE, hash, sizeof hash);
}

bool operator_record_set_token(struct operator_record *record, const char *token,
                               struct error *error)
{
    char hash[HASH_TEXT_SIZE];
    hash_token(slice_of(token), hash);
    return record_set_text(&record->token_hash, hash, error);
}

bool operator_record_rotate(struct operator_record *record, const char *token, int64_t now_ms,
                            struct error *error)
{
    record->rotated_ms = now_ms > record->rotated_ms ? now_ms : record->rotated_ms + 1;
    return operator_record_set_token(record, token, error);
}

bool operator_record_has_token(const struct operator_record *record, struct slice token)
{
    if (token.length != OPERATOR_TOKEN_SIZE - 1 ||
        slice_of(record->token_hash).length != HASH_TEXT_SIZE - 1)
        return false;
    char hash[HASH_TEXT_SIZE];
    hash_token(token, hash);
    return sodium_memcmp(hash, record->token_hash, sizeof hash) == 0;
}

bool operator_record_check(const struct operator_record *record, struct error *error)
{
    if (!record->token_hash)
        return error_set(error, "it has no token");
    return !record->secrets.count || record->role == OPERATOR_ISSUER ||
           error_set(error, "only an issuer has secrets, which are those that it may grant");
}

void operator_record_release(struct operator_record *record)
{
    record_release(&operator_record_type, &record->record);
}

void operator_records_release(struct operator_records *records)
{
    record_release_all(&operator_record_type, &records->all);
}

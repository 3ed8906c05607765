/* Someone who may use the API, as stored. record.h says how records are used. */
#pragma once

#include "proxy/policy/model/record.h"

#define OPERATOR_TOKEN_PREFIX "coatcheck_op_"

enum {
    OPERATOR_TOKEN_DIGITS = 64,
    OPERATOR_TOKEN_SIZE = sizeof OPERATOR_TOKEN_PREFIX + OPERATOR_TOKEN_DIGITS,
};

/* proxy/admin/authority.h says what each may do. */
enum operator_role {
    OPERATOR_AUDITOR,
    OPERATOR_APPROVER,
    OPERATOR_ISSUER,
    OPERATOR_ADMIN,
};

struct operator_record {
    struct record record;
    enum operator_role role;
    struct text_list secrets; /* those that an issuer may grant */
    int64_t expires_ms;       /* 0: never */
    int64_t rotated_ms;       /* 0: never */
    /* SHA-256 in hex. The token has 256 random bits, so a slower hash would add nothing. */
    char *token_hash;
};

extern const char *const operator_role_names[]; /* by role, and then NULL */
const char *operator_role_name(enum operator_role role);

/* Makes a token. The caller shows it once, and wipes it. */
MUST_CHECK bool operator_token_new(char token[static OPERATOR_TOKEN_SIZE], struct error *error);
/* Keeps the token's hash, in place of any earlier one. */
MUST_CHECK bool operator_record_set_token(struct operator_record *record, const char *token,
                                          struct error *error);
/* The same for a later token. `rotated_ms` rises even if the clock has not. */
MUST_CHECK bool operator_record_rotate(struct operator_record *record, const char *token,
                                       int64_t now_ms, struct error *error);
/* The time that it takes tells nothing of the stored hash. */
bool operator_record_has_token(const struct operator_record *record, struct slice token);

/* All that can be known without the store. */
MUST_CHECK bool operator_record_check(const struct operator_record *record, struct error *error);
void operator_record_release(struct operator_record *record);

extern const struct record_type operator_record_type;

struct operator_records {
    RECORD_ARRAY_OF(struct operator_record);
};

void operator_records_release(struct operator_records *records);

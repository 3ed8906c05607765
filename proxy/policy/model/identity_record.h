/* Which OIDC tokens may enrol agents, and what those get. record.h says how records are used. */
#pragma once

#include "proxy/policy/model/record.h"

enum {
    IDENTITY_LIFETIME_USUAL_MS = 60 * 60 * 1000,
    IDENTITY_AGENTS_USUAL = 64,
};

struct identity_record {
    struct record record;
    char *issuer, *audience;
    struct text_list claims; /* NAME=GLOB */
    char *jwks;              /* the issuer's public keys; NULL if they are fetched */
    int64_t max_agents;      /* of one subject at a time; 0: the usual number */

    /* Of its agents. */
    int64_t lifetime_ms; /* 0: the usual one */
    struct text_list secrets, sources, actions;
    char *rate, *token_budget;
    bool strict;
};

/* All that can be known without the store. */
MUST_CHECK bool identity_record_check(const struct identity_record *identity, struct error *error);
void identity_record_release(struct identity_record *identity);

extern const struct record_type identity_record_type;

struct identity_records {
    RECORD_ARRAY_OF(struct identity_record);
};

void identity_records_release(struct identity_records *identities);

/* Which OIDC tokens may enrol agents, and what those get. record.h says how records are used. */
#pragma once

#include "proxy/base/address.h"
#include "proxy/policy/model/record.h"

#define IDENTITY_DISCOVERY_PATH "/.well-known/openid-configuration"

enum {
    IDENTITY_LIFETIME_USUAL_MS = 60 * 60 * 1000,
    IDENTITY_LIFETIME_MAX_MS = 24 * 60 * 60 * 1000,
    IDENTITY_AGENTS_USUAL = 64,
    IDENTITY_CLAIMS_MAX = 256,
    IDENTITY_TEXT_MAX = 1024, /* of the issuer, the audience and each claim */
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

/*
 * A token must match every NAME, and the globs of one NAME are alternatives. NAME is that of a
 * claim as it is written, or with a leading slash a JSON pointer to a nested one. `*` stands for
 * any text. A list matches if one of its elements does, and a claim that is missing never matches.
 */
struct wanted_claim {
    struct slice name, glob;
};

struct wanted_claim wanted_claim_of(const char *text);

/* Whether plain HTTP will do for an issuer on this host. */
bool identity_host_is_loopback(const struct host *host);

/* All that can be known without the store, but for the keys: see proxy/oidc/jwks.h. */
MUST_CHECK bool identity_record_check(const struct identity_record *identity, struct error *error);
/* Of its agents. */
int64_t identity_lifetime_ms(const struct identity_record *identity);
void identity_record_release(struct identity_record *identity);

extern const struct record_type identity_record_type;

struct identity_records {
    RECORD_ARRAY_OF(struct identity_record);
};

void identity_records_release(struct identity_records *identities);

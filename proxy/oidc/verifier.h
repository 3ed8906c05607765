/*
 * Finds the identity that trusts a workload's token. It keeps each issuer's public keys, and has
 * them fetched when they are missing or old, but never waits for that. Threads may share one.
 */
#pragma once

#include "proxy/ipc/subprocess.h"
#include "proxy/policy/model/identity_record.h"

enum {
    OIDC_TOKEN_MAX = 16 * 1024,
    OIDC_SUBJECT_MAX = 255, /* OpenID Connect Core, section 2 */
};

struct oidc_verifier;

/* NULL without memory. */
MUST_CHECK struct oidc_verifier *oidc_verifier_new(subprocess_start *start);
void oidc_verifier_free(struct oidc_verifier **verifier);

enum oidc_outcome {
    OIDC_REFUSED,
    OIDC_TRUSTED,
    OIDC_PENDING,     /* its issuer's keys are on their way: ask again in a moment */
    OIDC_UNAVAILABLE, /* they could not be had */
};

struct oidc_verdict {
    const struct identity_record *identity; /* one of those given */
    char subject[OIDC_SUBJECT_MAX + 1];     /* printable */
};

/* The error is for the operator. It quotes no signature, and whoever sent the token gets less. */
MUST_CHECK enum oidc_outcome oidc_verify(struct oidc_verifier *verifier,
                                         const struct identity_records *identities,
                                         struct slice token, int64_t now_ms,
                                         struct oidc_verdict *verdict, struct error *error);

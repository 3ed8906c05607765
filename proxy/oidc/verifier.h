/*
 * Finds the identity that trusts a workload's token. It keeps each issuer's public keys, and has
 * them fetched when they are missing or old, but never waits for that. Threads may share one.
 */
#pragma once

#include "proxy/oidc/key_cache.h"

enum {
    /* The longest that a token is OIDC_PENDING, if it is asked about again and again. */
    OIDC_PENDING_MAX_MS = OIDC_FETCH_PAUSE_MS + OIDC_FETCH_MAX_MS,
};

struct oidc_verifier;

/* NULL without memory. */
MUST_CHECK struct oidc_verifier *oidc_verifier_new(oidc_fetch_start *start, void *context);
void oidc_verifier_free(struct oidc_verifier **verifier);

struct oidc_verdict {
    const struct identity_record *identity; /* one of those given */
    char subject[OIDC_SUBJECT_MAX + 1];     /* printable */
    /*
     * What the sender of a refused token may be told: a fault that anyone can see in the token, or
     * once its signature is good, the claim that is wrong. Otherwise it is empty.
     */
    struct error advice;
};

/*
 * `identities` are all that there are. If several trust the token, the first by name is chosen.
 * The error is for the operator. It quotes no signature.
 */
MUST_CHECK enum oidc_outcome oidc_verify(struct oidc_verifier *verifier,
                                         const struct identity_records *identities,
                                         struct slice token, int64_t now_ms,
                                         struct oidc_verdict *verdict, struct error *error);

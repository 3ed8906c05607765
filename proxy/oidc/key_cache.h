/*
 * The keys that were fetched from issuers. Nothing here waits or runs by itself: a fetch is
 * started, and its answer is read, only when a token needs it. Threads may share a cache.
 */
#pragma once

#include "proxy/oidc/jwks.h"
#include "proxy/policy/model/identity_record.h"

enum {
    OIDC_FETCH_MAX_MS = 10 * 1000,
    /* From the end of one fetch from an issuer to the start of the next, whatever tokens come. */
    OIDC_FETCH_PAUSE_MS = 3 * 1000,
    /* Older keys are fetched again before they are used, so a withdrawn key lasts no longer. */
    OIDC_KEYS_FRESH_MS = 5 * 60 * 1000,
    /* If that fails, they serve up to this age, and it is tried again after the shorter time. */
    OIDC_KEYS_STALE_MS = 60 * 60 * 1000,
    OIDC_RETRY_MS = 30 * 1000,
};

enum oidc_outcome {
    OIDC_REFUSED,
    OIDC_TRUSTED,
    OIDC_PENDING,     /* its issuer's keys are on their way: ask again in a moment */
    OIDC_UNAVAILABLE, /* they could not be had */
};

/* An issuer whose set has no usable key is not down: it has withdrawn those that we know. */
#define OIDC_WITHDRAWN_MARK "!"

/*
 * Starts a fetch from the identity's issuer. The result is -1, or a descriptor from which comes the
 * answer of SUBPROCESS_FETCH: the keys, or the cause of a failure, perhaps after that mark.
 */
typedef int oidc_fetch_start(void *context, const struct identity_record *identity,
                             struct error *error);

struct key_cache;

/* NULL without memory. */
MUST_CHECK struct key_cache *key_cache_new(oidc_fetch_start *start, void *context);
void key_cache_free(struct key_cache **cache);

/* Drops the keys that were fetched for an identity that is not among these, or has changed. */
void key_cache_prune(struct key_cache *cache, const struct identity_records *identities);

/* Judges only the signature, by the keys of the identity's issuer. */
MUST_CHECK enum oidc_outcome key_cache_verify(struct key_cache *cache,
                                              const struct identity_record *identity,
                                              const struct oidc_token *token, int64_t now_ms,
                                              struct error *error);

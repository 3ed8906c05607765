#include "proxy/oidc/verifier.h"

#include <stdlib.h>
#include <string.h>

#include "proxy/base/text.h"
#include "proxy/oidc/claims.h"

struct oidc_verifier {
    struct key_cache *cache;
};

struct oidc_verifier *oidc_verifier_new(oidc_fetch_start *start, void *context)
{
    struct oidc_verifier *verifier = malloc(sizeof *verifier);
    if (verifier && !(verifier->cache = key_cache_new(start, context)))
        oidc_verifier_free(&verifier);
    return verifier;
}

void oidc_verifier_free(struct oidc_verifier **verifier)
{
    if (*verifier)
        key_cache_free(&(*verifier)->cache);
    free(*verifier);
    *verifier = NULL;
}

/* What one identity makes of a token of its issuer. */
struct identity_trial {
    const struct identity_record *identity;
    /* The identity that gets furthest decides, and so its error is the one that helps most. */
    enum trial_progress {
        TRIAL_NOT_SIGNED,
        TRIAL_NO_KEYS,
        TRIAL_SIGNED,
        TRIAL_RIGHT_AUDIENCE,
        /* Even without keys. A later identity must not get the token while this one's are late. */
        TRIAL_RIGHT_CLAIMS,
    } progress;
    enum oidc_outcome outcome;
    struct error error;
};

static void try_signature(struct oidc_verifier *verifier, const struct oidc_token *token,
                          int64_t now_ms, struct identity_trial *trial)
{
    const struct identity_record *identity = trial->identity;
    if (!identity->jwks)
        trial->outcome = key_cache_verify(verifier->cache, identity, token, now_ms, &trial->error);
    else if (jwks_verify(slice_of(identity->jwks), token, &trial->error) == JWKS_SIGNED)
        trial->outcome = OIDC_TRUSTED;
    else
        trial->outcome = OIDC_REFUSED;
}

static enum trial_progress match_claims(const struct identity_record *identity, struct slice claims,
                                        struct error *error)
{
    struct slice audience = jose_member(claims, SLICE("aud"));
    if (!jose_has(audience, slice_of(identity->audience))) {
        claims_blame(SLICE("aud"), audience, error);
        return TRIAL_SIGNED;
    }
    return claims_match(claims, &identity->claims, error) ? TRIAL_RIGHT_CLAIMS
                                                          : TRIAL_RIGHT_AUDIENCE;
}

/* Goes on from the outcome of the signature. */
static void try_claims(struct slice claims, struct identity_trial *trial)
{
    if (trial->outcome == OIDC_REFUSED) {
        trial->progress = TRIAL_NOT_SIGNED;
    } else if (trial->outcome != OIDC_TRUSTED) {
        bool is_right = match_claims(trial->identity, claims, ERROR_IGNORED) == TRIAL_RIGHT_CLAIMS;
        trial->progress = is_right ? TRIAL_RIGHT_CLAIMS : TRIAL_NO_KEYS;
    } else {
        trial->progress = match_claims(trial->identity, claims, &trial->error);
        trial->outcome = trial->progress == TRIAL_RIGHT_CLAIMS ? OIDC_TRUSTED : OIDC_REFUSED;
    }
}

static bool is_better(const struct identity_trial *trial, const struct identity_trial *best)
{
    if (!best->identity || trial->progress != best->progress)
        return trial->progress >= best->progress;
    return strcmp(trial->identity->record.name, best->identity->record.name) < 0;
}

/* The issuer that a token names only chooses among identities, so no other is ever fetched. */
static struct identity_trial try_all(struct oidc_verifier *verifier,
                                     const struct identity_records *identities,
                                     const struct oidc_token *token, int64_t now_ms)
{
    struct slice issuer = jose_member(token->claims, SLICE("iss"));
    struct identity_trial best = {0};
    struct identity_trial signature = {0};
    for (size_t i = 0; i < identities->count; i++) {
        const struct identity_record *identity = &identities->items[i];
        if (!jose_is(issuer, slice_of(identity->issuer)))
            continue;
        /* Many identities may have the same keys, and one check serves for a run of them. */
        bool is_checked =
            signature.identity && text_equal(signature.identity->jwks, identity->jwks);
        signature.identity = identity;
        if (!is_checked)
            try_signature(verifier, token, now_ms, &signature);
        struct identity_trial trial = signature;
        try_claims(token->claims, &trial);
        if (is_better(&trial, &best))
            best = trial;
    }
    if (!best.identity)
        claims_blame(SLICE("iss"), issuer, &best.error);
    return best;
}

enum oidc_outcome oidc_verify(struct oidc_verifier *verifier,
                              const struct identity_records *identities, struct slice token,
                              int64_t now_ms, struct oidc_verdict *verdict, struct error *error)
{
    *verdict = (struct oidc_verdict){0};
    key_cache_prune(verifier->cache, identities);
    SCOPED(oidc_token_release) struct oidc_token parsed = {0};
    struct oidc_verdict found = {0};
    if (!oidc_token_parse(token, &parsed, error) ||
        !oidc_token_check(&parsed, now_ms, found.subject, error)) {
        error_set(&verdict->advice, "%s", error->text);
        return OIDC_REFUSED;
    }

    const struct identity_trial best = try_all(verifier, identities, &parsed, now_ms);
    found.identity = best.identity;
    if (best.outcome == OIDC_REFUSED && best.progress >= TRIAL_SIGNED)
        verdict->advice = best.error;
    if (best.outcome == OIDC_TRUSTED)
        *verdict = found;
    else if (best.identity)
        error_set(error, "the identity %s: %s", best.identity->record.name, best.error.text);
    else
        error_set(error, "no identity has its issuer: %s", best.error.text);
    return best.outcome;
}

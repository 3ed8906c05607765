#include "proxy/policy/model/minted.h"

enum {
    /* Before the expiry. Each is cut to a share of a short lifetime. */
    RENEWAL_MARGIN_MS = 5 * 60 * 1000,
    TRAVEL_MARGIN_MS = 10 * 1000,
    /* An agent can bring about a 401 at will, and each renewal writes to the store. */
    DOUBTS_PER_LIFETIME = 8,
    DOUBT_PAUSE_MIN_MS = 5 * 1000,
    REST_MIN_MS = 2 * 1000,
    REST_MAX_MS = 5 * 60 * 1000,
};

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static int64_t most(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static int64_t lifetime_of(const struct minted *minted)
{
    return minted->expires_ms - minted->issued_ms;
}

/* A clock that was set back says nothing of a token's age. */
static bool lasts(const struct minted *minted, int64_t now_ms, int64_t margin_ms)
{
    return minted->expires_ms && now_ms >= minted->issued_ms &&
           now_ms < minted->expires_ms - margin_ms;
}

bool minted_is_usable(const struct minted *minted, int64_t now_ms)
{
    return lasts(minted, now_ms, least(TRAVEL_MARGIN_MS, lifetime_of(minted) / 10));
}

bool minted_is_resting(const struct minted *minted, int64_t now_ms)
{
    return now_ms >= minted->failed_ms && now_ms < minted->retry_ms;
}

bool minted_is_due(const struct minted *minted, int64_t now_ms)
{
    return !lasts(minted, now_ms, least(RENEWAL_MARGIN_MS, lifetime_of(minted) / 4)) &&
           !minted_is_resting(minted, now_ms);
}

bool minted_may_doubt(const struct minted *minted, int64_t now_ms)
{
    int64_t pause_ms = most(DOUBT_PAUSE_MIN_MS, lifetime_of(minted) / DOUBTS_PER_LIFETIME);
    return minted->expires_ms && !minted_is_resting(minted, now_ms) &&
           now_ms >= minted->doubted_ms + pause_ms;
}

void minted_void(struct minted *minted)
{
    minted->revision++;
    minted->expires_ms = minted->doubted_ms = minted->failed_ms = minted->retry_ms = 0;
}

const struct secret *minted_refresh_token(const struct minted *minted, const struct secret *root)
{
    bool descends = minted->refresh_tokens.count && secret_equal(minted->refresh_root, root);
    return descends ? minted->refresh_tokens.items[0] : root;
}

static void note_result(struct minted *minted, const struct minted_outcome *outcome, int64_t now_ms)
{
    if (outcome->doubted)
        minted->doubted_ms = now_ms;
    if (outcome->token) {
        minted->issued_ms = now_ms;
        minted->expires_ms = now_ms + outcome->lifetime_ms;
        minted->failed_ms = minted->retry_ms = 0;
        return;
    }
    int64_t doubled_ms = most(REST_MIN_MS, 2 * (minted->retry_ms - minted->failed_ms));
    minted->failed_ms = now_ms;
    minted->retry_ms = now_ms + least(REST_MAX_MS, most(doubled_ms, outcome->retry_after_ms));
}

bool minted_take_outcome(struct minted *minted, const struct minted_outcome *outcome,
                         int64_t now_ms, struct error *error)
{
    /* If the operator has changed the secret meanwhile, the token is only guarded. */
    if (minted->revision++ == outcome->revision)
        note_result(minted, outcome, now_ms);
    else
        minted->expires_ms = 0;

    if (outcome->token)
        secret_list_push(&minted->tokens, outcome->token);
    if (outcome->refresh_token) {
        secret_list_push(&minted->refresh_tokens, outcome->refresh_token);
        secret_free(&minted->refresh_root);
        minted->refresh_root = secret_retain(outcome->refresh_root);
    }
    return record_set_text(&minted->problem, outcome->token ? NULL : outcome->problem, error);
}

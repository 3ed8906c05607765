/* Gives a request the short-lived tokens that its placeholders stand for. */
#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/exchange/internal.h"

enum {
    /* Longer than a renewal can take, unless its process has been stopped. */
    WAIT_MAX_MS = 45 * 1000,
};

struct minting {
    int64_t issued_ms[SWAPS_MAX]; /* of each token that was taken, parallel to the injections */
    int64_t waiting_since_ms;     /* for a renewal; else 0 */
};

static struct minting *state_of(const struct exchange *exchange)
{
    return stage_state(exchange, STAGE_MINT);
}

/* Where the exchange keeps the token that it has taken. From there it is swapped in, and masked. */
static struct secret **token_of(struct exchange *exchange, const struct injection *injection)
{
    return &exchange->values[grant_find_secret(&exchange->decision.grant,
                                               injection->key->record->record.name)];
}

static const struct credential *present_tokens(const struct exchange *exchange,
                                               const struct injection *injection)
{
    const struct record *before = &injection->key->record->record;
    const struct credential *present =
        snapshot_credential(exchange_policy(exchange), slice_of(before->name));
    return present && present->key.kind->request_token &&
                   text_equal(present->record->record.uid, before->uid)
               ? present
               : NULL;
}

static bool ask(struct exchange *exchange, const struct credential *tokens, bool doubted,
                struct error *error)
{
    const struct renewal_need need = {tokens->record, exchange->request.agent_name,
                                      exchange->request.subject, doubted};
    return renewals_ask(&exchange->list->renewals, &need, error);
}

/* While this is true, each review wakes the exchange, and so does a new snapshot. */
static bool keep_waiting(struct minting *minting)
{
    if (!minting->waiting_since_ms)
        minting->waiting_since_ms = clock_steady_ms();
    return clock_steady_ms() - minting->waiting_since_ms < WAIT_MAX_MS;
}

static enum step stop_without_token(struct exchange *exchange, const struct credential *tokens,
                                    const char *problem)
{
    stop_because(exchange, REASON_CREDENTIAL_UNAVAILABLE,
                 "No token can be had for %s at present; the operator's log says why",
                 tokens->record->record.name);
    return stop_with_detail(exchange, "No token for %s: %s", tokens->record->record.name,
                            problem ? problem : "its renewal failed");
}

static enum step await_token(struct exchange *exchange, size_t index)
{
    struct minting *minting = state_of(exchange);
    const struct injection *injection = &exchange->decision.injections[index];
    const struct credential *tokens = present_tokens(exchange, injection);
    if (!tokens)
        return stop_because(exchange, REASON_SECRET_NOT_GRANTED, "The secret was removed");
    const struct minted *minted = &tokens->record->minted;
    int64_t now_ms = clock_wall_ms();
    /* However short its life, a token serves the requests that waited for it. */
    bool was_awaited = minting->waiting_since_ms && minted->expires_ms &&
                       minted->issued_ms > exchange->log.time_ms &&
                       now_ms - minted->issued_ms < WAIT_MAX_MS && !minted->failed_ms;
    struct error error;
    bool can_renew =
        was_awaited || !minted_is_due(minted, now_ms) || ask(exchange, tokens, false, &error);

    if (minted->tokens.items[0] && (was_awaited || minted_is_usable(minted, now_ms))) {
        *token_of(exchange, injection) = secret_retain(minted->tokens.items[0]);
        minting->issued_ms[index] = minted->issued_ms;
        return STEP_NEXT;
    }
    if (!can_renew)
        return stop_without_token(exchange, tokens, error.text);
    if (minted_is_backing_off(minted, now_ms))
        return stop_without_token(exchange, tokens, minted->problem);
    return keep_waiting(minting)
               ? STEP_WAIT
               : stop_without_token(exchange, tokens, "its renewal has not come to an end");
}

static enum step await_tokens(struct exchange *exchange)
{
    for (size_t i = 0; i < exchange->decision.injection_count; i++) {
        const struct injection *injection = &exchange->decision.injections[i];
        if (!injection->key->kind->request_token || *token_of(exchange, injection))
            continue;
        enum step step = await_token(exchange, i);
        if (step != STEP_NEXT)
            return step;
    }
    state_of(exchange)->waiting_since_ms = 0;
    return STEP_NEXT;
}

static enum step review(struct exchange *exchange)
{
    if (state_of(exchange)->waiting_since_ms)
        task_wake(&exchange->task);
    return STEP_NEXT;
}

const struct stage mint_stage = {await_tokens, .state_size = sizeof(struct minting),
                                 .review = review};

/* A 401 is held while its token is renewed, so that the client's retry will find the new one. */
static enum step renew_refused(struct exchange *exchange)
{
    struct minting *minting = state_of(exchange);
    const struct decision *decision = &exchange->decision;
    bool renewing = false;
    for (size_t i = 0; exchange->download.head->status == 401 && i < decision->injection_count;
         i++) {
        const struct injection *injection = &decision->injections[i];
        const struct credential *tokens =
            *token_of(exchange, injection) ? present_tokens(exchange, injection) : NULL;
        renewing |= tokens && tokens->record->minted.issued_ms == minting->issued_ms[i] &&
                    minted_may_doubt(&tokens->record->minted, clock_wall_ms()) &&
                    ask(exchange, tokens, true, ERROR_IGNORED);
    }
    if (renewing && keep_waiting(minting))
        return STEP_WAIT;
    minting->waiting_since_ms = 0;
    return STEP_NEXT;
}

const struct stage renew_stage = {.run = renew_refused};

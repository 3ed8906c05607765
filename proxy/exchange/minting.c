/* Gives a request the short-lived tokens that its placeholders stand for. */
#include <stdio.h>

#include "proxy/base/clock.h"
#include "proxy/exchange/internal.h"
#include "proxy/exchange/reply.h"
#include "proxy/policy/snapshot/tokens.h"

enum {
    /* Longer than a renewal can take, unless its process has been stopped. */
    WAIT_MAX_MS = 45 * 1000,
    STAND_IN_LIFETIME_S = 60 * 60,
};

/* As they are now: a renewal's outcome is in a later snapshot than the exchange's. */
static const struct tokens *present_tokens(const struct exchange *exchange, const struct join *join)
{
    return tokens_find(exchange->policy->snapshot, &join->key->record->record);
}

static bool ask(struct exchange *exchange, const struct tokens *tokens, bool doubted,
                struct error *error)
{
    const struct renewal_need need = {exchange->policy->snapshot, tokens->record,
                                      exchange->request.agent_name, doubted};
    return renewals_ask(exchange->renewals, &need, error);
}

/* While this is true, each review wakes the exchange, and so does a new snapshot. */
static bool keep_waiting(struct minting *minting)
{
    if (!minting->waiting_since_ms)
        minting->waiting_since_ms = clock_steady_ms();
    return clock_steady_ms() - minting->waiting_since_ms < WAIT_MAX_MS;
}

static enum stage stop_without_token(struct exchange *exchange, const struct tokens *tokens,
                                     const char *problem)
{
    stop_because(exchange, REASON_CREDENTIAL_UNAVAILABLE,
                 "No token can be had for %s at present; the operator's log says why",
                 tokens->record->record.name);
    char *detail = exchange->decision.detail;
    (void)snprintf(detail, sizeof exchange->decision.detail, "No token for %s: %s",
                   tokens->record->record.name, problem ? problem : "its renewal failed");
    exchange->refusal.detail = detail;
    return STAGE_STOPPED;
}

/* From here on the token is swapped in, and masked, as a static secret is. */
static enum stage take_token(struct exchange *exchange, size_t index, const struct tokens *tokens)
{
    struct decision *decision = &exchange->decision;
    const struct join *join = &decision->joins[index];
    struct secret *token = secret_retain(tokens->access_tokens[0]);
    exchange->minting.taken[index] = (struct taken_token){token, tokens->record->minted.issued_ms};
    if (!token)
        return stop_without_memory(exchange);

    struct swap *swap = &decision->plan.swaps[decision->plan.count++];
    *swap = join->at;
    swap->value = token;
    for (size_t i = 0; i < decision->secret_count; i++) {
        if (decision->secret_names[i] == join->key->record->record.name)
            decision->secrets[i].value = token;
    }
    return STAGE_DONE;
}

static enum stage await_token(struct exchange *exchange, size_t index)
{
    const struct tokens *tokens = present_tokens(exchange, &exchange->decision.joins[index]);
    if (!tokens)
        return stop_because(exchange, REASON_SECRET_NOT_GRANTED, "The secret was removed");
    const struct minted *minted = &tokens->record->minted;
    int64_t now_ms = clock_wall_ms();
    /* However short its life, a token serves the requests that waited for it. */
    bool was_awaited = exchange->minting.waiting_since_ms && minted->expires_ms &&
                       minted->issued_ms > exchange->trail.time_ms &&
                       now_ms - minted->issued_ms < WAIT_MAX_MS && !minted->failed_ms;
    struct error error;
    bool can_renew =
        was_awaited || !minted_is_due(minted, now_ms) || ask(exchange, tokens, false, &error);

    if (tokens->access_tokens[0] && (was_awaited || minted_is_usable(minted, now_ms)))
        return take_token(exchange, index, tokens);
    if (!can_renew)
        return stop_without_token(exchange, tokens, error.text);
    if (minted_is_resting(minted, now_ms))
        return stop_without_token(exchange, tokens, minted->problem);
    return keep_waiting(&exchange->minting)
               ? STAGE_WAITING
               : stop_without_token(exchange, tokens, "its renewal has not come to an end");
}

enum stage minting_await(struct exchange *exchange)
{
    struct minting *minting = &exchange->minting;
    for (size_t i = 0; i < exchange->decision.join_count; i++) {
        if (!exchange->decision.joins[i].key->kind->minter || minting->taken[i].token)
            continue;
        enum stage stage = await_token(exchange, i);
        if (stage != STAGE_DONE)
            return stage;
    }
    minting->waiting_since_ms = 0;
    return STAGE_DONE;
}

bool minting_holds_refusal(struct exchange *exchange)
{
    struct minting *minting = &exchange->minting;
    bool renewing = false;
    for (size_t i = 0; i < exchange->decision.join_count; i++) {
        const struct tokens *tokens =
            minting->taken[i].token ? present_tokens(exchange, &exchange->decision.joins[i]) : NULL;
        struct error ignored;
        renewing |= tokens && tokens->record->minted.issued_ms == minting->taken[i].issued_ms &&
                    minted_may_doubt(&tokens->record->minted, clock_wall_ms()) &&
                    ask(exchange, tokens, true, &ignored);
    }
    if (renewing && keep_waiting(minting))
        return true;
    minting->waiting_since_ms = 0;
    return false;
}

enum stage minting_stand_in(struct exchange *exchange)
{
    const struct secret_record *secret = exchange->decision.stands_in_for;
    SCOPED(buffer_release) struct buffer body = BUFFER_UP_TO(2 * (size_t)SECRET_LENGTH_MAX);
    buffer_printf(&body, "{\"access_token\":\"%s\",\"token_type\":\"Bearer\",\"expires_in\":%d}",
                  secret->placeholder, STAND_IN_LIFETIME_S);
    if (body.failed)
        return stop_without_memory(exchange);
    const struct reply reply = {
        .status = 200, .phrase = "OK", .type = "application/json", .body = buffer_view(&body)};
    reply_send(exchange->client_channel, exchange->request.head, &reply);
    exchange->trail.status = reply.status;
    exchange->upload.phase = UPLOAD_OVER;
    exchange->download.phase = DOWNLOAD_OVER;
    return STAGE_DONE;
}

void minting_release(struct minting *minting)
{
    for (size_t i = 0; i < COUNT_OF(minting->taken); i++)
        secret_free(&minting->taken[i].token);
}

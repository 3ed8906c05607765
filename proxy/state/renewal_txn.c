#include "proxy/state/renewal_txn.h"

#include <stdio.h>
#include <string.h>

#include "proxy/base/clock.h"
#include "proxy/base/file.h"
#include "proxy/policy/model/record_codec.h"

void trade_init(struct trade *trade, const struct home *home, const struct secret_record *secret)
{
    *trade = (struct trade){.home = home,
                            .revision = secret->minted.revision,
                            .lock = -1,
                            .request = token_request_empty()};
    (void)snprintf(trade->name, sizeof trade->name, "%s", secret->record.name);
    memcpy(trade->uid, secret->record.uid, sizeof trade->uid);
}

/* `*found` is false if the secret was removed, even if another has taken its name. */
static bool fetch(const struct trade *trade, struct store_txn *txn, struct secret_record *secret,
                  bool *found, struct error *error)
{
    struct slice stored = {0};
    if (!txn || !store_get(txn, STORE_SECRETS, slice_of(trade->name), &stored, error) ||
        (stored.data && !secret_record_get(txn, trade->name, secret, error)))
        return false;
    *found = stored.data && strcmp(secret->record.uid, trade->uid) == 0;
    return true;
}

static const struct secret *refresh_root(const struct trade *trade)
{
    const struct minter *minter = trade->key.kind->minter;
    return minter->refresh_token ? minter->refresh_token(&trade->key) : NULL;
}

static bool write_request(struct trade *trade, struct error *error)
{
    const struct master_key *master = home_master_key(trade->home);
    if (!kind_key_open(&trade->key, &trade->secret, 0, master, error))
        return false;
    const struct secret *root = refresh_root(trade);
    trade->refresh_token = root ? minted_refresh_token(&trade->secret, master, root, error) : NULL;
    if (root && !trade->refresh_token)
        return false;

    struct token_request *request = &trade->request;
    if (!trade->key.kind->minter->ask(&trade->key, trade->refresh_token, clock_wall_ms(), request,
                                      error))
        return false;
    return !(request->url.failed || request->authorization.failed || request->body.failed) ||
           error_set(error, "the token request is too long");
}

enum trade_start trade_begin(struct trade *trade, struct error *error)
{
    struct store *store = home_store(trade->home);
    if (!store_try_lock(store, slice_of(trade->uid), &trade->lock, error))
        return TRADE_FAILED;
    if (trade->lock < 0)
        return TRADE_NEEDLESS;

    bool found = false;
    SCOPED(store_abort) struct store_txn *txn = store_begin(store, STORE_READ, error);
    bool read = fetch(trade, txn, &trade->secret, &found, error);
    if (read && found && trade->secret.minted.revision == trade->revision)
        return write_request(trade, &trade->problem) ? TRADE_READY : TRADE_UNFIT;
    file_close(&trade->lock);
    return read ? TRADE_NEEDLESS : TRADE_FAILED;
}

static struct minted_outcome outcome_of(const struct trade *trade)
{
    struct minted_outcome outcome = {
        .revision = trade->revision,
        .doubted = trade->doubted,
        .token = trade->answer.token,
        .lifetime_ms = trade->answer.lifetime_ms,
        .problem = trade->problem.text,
        .retry_after_ms = trade->retry_after_ms,
    };
    const struct secret *given = trade->answer.refresh_token;
    if (given && trade->refresh_token && !secret_equal(given, trade->refresh_token)) {
        outcome.refresh_token = given;
        outcome.refresh_root = refresh_root(trade);
    }
    return outcome;
}

bool trade_end(struct trade *trade, struct error *error)
{
    const struct minted_outcome outcome = outcome_of(trade);
    bool found = false;
    SCOPED(secret_record_release) struct secret_record secret = {0};
    SCOPED(store_abort)
    struct store_txn *txn = store_begin(home_store(trade->home), STORE_WRITE, error);
    if (!fetch(trade, txn, &secret, &found, error))
        return false;
    if (found && !(minted_take_outcome(&secret, home_master_key(trade->home), &outcome,
                                       clock_wall_ms(), error) &&
                   record_write(&secret_record_type, txn, &secret.record, error) &&
                   store_commit(&txn, error)))
        return false;
    file_close(&trade->lock);
    return true;
}

void trade_release(struct trade *trade)
{
    file_close(&trade->lock);
    token_answer_release(&trade->answer);
    token_request_release(&trade->request);
    secret_free(&trade->refresh_token);
    kind_key_release(&trade->key);
    secret_record_release(&trade->secret);
}

/*
 * Storing the tokens of one response as secrets of one agent.
 *
 * The tokens of a response form a *session*. A request that carries one of them back to its
 * endpoint is a refresh: each new token then takes over the secret, and so the placeholder, that
 * its field has in that session.
 */
#pragma once

#include "proxy/policy/model/capture_record.h"
#include "proxy/policy/model/secret_record.h"
#include "tokenizer/scan/issued.h"

enum {
    CAPTURED_PER_AGENT_MAX = 100
};

struct deposit_token {
    const struct capture_record *capture;
    const char *field;
    const struct secret *value;
    const char *session; /* the one that is refreshed, or NULL */
    bool shows_claims;   /* a JWT whose header and claims the agent may see */

    /* Set by deposit_store; the caller frees both. */
    char *name, *placeholder;
};

struct deposit {
    const struct record *agent;
    const char *login_holder; /* see overlay.h; may be NULL */
    struct deposit_token tokens[ISSUED_FIELDS_MAX];
    size_t count;
};

/*
 * Also deletes the agent's captured secrets that have expired, and past the limit those that were
 * issued longest ago. Fails if the agent or a capture is gone.
 */
MUST_CHECK bool deposit_store(struct deposit *deposit, struct store_txn *txn,
                              const struct master_key *key, int64_t now_ms, struct error *error);

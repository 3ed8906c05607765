/* The minted tokens of a snapshot, opened. What is returned lives as long as the snapshot. */
#pragma once

#include "proxy/policy/snapshot/snapshot.h"

/* Of one secret whose kind mints. */
struct tokens {
    const struct secret_record *record;
    /* The latest first, and then NULL. */
    struct secret *access_tokens[MINTED_TOKENS_KEPT];
    struct secret *refresh_tokens[MINTED_REFRESH_TOKENS_KEPT];
    /* Where the proxy answers token requests itself. The port is 0 if nowhere. */
    struct destination stand_in;
    struct slice stand_in_path;
};

/* NULL unless the snapshot has this very secret, and it mints. */
const struct tokens *tokens_find(const struct snapshot *snapshot, const struct record *secret);

/* These are for snapshot.c. */
MUST_CHECK bool tokens_load(struct snapshot *snapshot, const struct master_key *key,
                            struct error *error);
void tokens_release(struct snapshot *snapshot);

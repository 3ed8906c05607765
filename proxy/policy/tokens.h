/* The minted tokens of a snapshot, opened. What is returned lives as long as the snapshot. */
#pragma once

#include "proxy/policy/snapshot.h"
#include "tokenizer/scan/watch.h"

/* Of one secret whose kind mints. */
struct tokens {
    const struct secret_record *record;
    struct secret *latest;       /* NULL before the first */
    struct watchlist *watchlist; /* all that are kept; likewise */
    struct secret *refresh_tokens[MINTED_REFRESH_TOKENS_KEPT];
    /* Where the proxy answers token requests itself. The port is 0 if nowhere. */
    struct destination stand_in;
    struct slice stand_in_path;
};

/* NULL unless the snapshot has this very secret, and it mints. */
const struct tokens *tokens_find(const struct snapshot *snapshot, const struct record *secret);
/*
 * Guards the tokens of those of the agent's secrets that were renewed after `*watched_ms`, which
 * starts as 0 and is moved on. False without memory.
 */
MUST_CHECK bool tokens_watch(const struct snapshot *snapshot, const struct agent *agent,
                             int64_t *watched_ms, struct watch *watch);

/* These are for snapshot.c. */
MUST_CHECK bool tokens_load(struct snapshot *snapshot, const struct master_key *key,
                            struct error *error);
/* A refresh token replaces a part of the value, so it is guarded like that. Returns the count. */
size_t tokens_list_shared(const struct snapshot *snapshot, struct matcher_entry *entries);
void tokens_release(struct snapshot *snapshot);

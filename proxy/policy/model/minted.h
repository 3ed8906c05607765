/*
 * What a secret has been traded for. It is a part of the secret's record, so every process of a
 * home has the same token, guards it, and observes the same pause after a failure.
 */
#pragma once

#include "proxy/policy/model/record.h"

struct minted {
    int64_t revision; /* rises with every change of this struct */
    struct secret_list tokens;
    int64_t issued_ms, expires_ms; /* of the latest; it is void if that is 0 */
    int64_t doubted_ms;            /* when a 401 last led to a renewal */

    struct secret_list refresh_tokens; /* those that the endpoint gave */
    struct secret *refresh_root;       /* the operator's, from which they descend */

    int64_t failed_ms, retry_ms; /* of the last renewal, if it failed */
    char *problem;               /* for the operator */
};

bool minted_is_usable(const struct minted *minted, int64_t now_ms);
/* Whether a renewal has failed too lately for another. */
bool minted_is_resting(const struct minted *minted, int64_t now_ms);
/* Whether it is time to renew, which comes while the token is still usable. */
bool minted_is_due(const struct minted *minted, int64_t now_ms);
/* Whether a 401 may lead to a renewal. An agent can provoke one at will. */
bool minted_may_doubt(const struct minted *minted, int64_t now_ms);

/* After a change of the value or the settings: the next request renews. */
void minted_void(struct minted *minted);

/* The latest refresh token that descends from `root`, or else that. */
const struct secret *minted_refresh_token(const struct minted *minted, const struct secret *root);

/* How a renewal ended. All of it is borrowed. */
struct minted_outcome {
    int64_t revision; /* that it began with */
    bool doubted;
    const struct secret *token; /* NULL after a failure */
    int64_t lifetime_ms;
    const struct secret *refresh_token, *refresh_root; /* if the endpoint gave a new one */
    const char *problem;
    int64_t retry_after_ms; /* as the endpoint asked, or 0 */
};

MUST_CHECK bool minted_take_outcome(struct minted *minted, const struct minted_outcome *outcome,
                                    int64_t now_ms, struct error *error);

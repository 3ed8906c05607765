/*
 * The answers to API requests that carried an Idempotency-Key, so that a repeat changes nothing.
 *
 * A key is claimed on the disk before its request runs, and settled afterwards. So no request runs
 * twice, even if the process dies in between. Writing here is no change of policy.
 */
#pragma once

#include "proxy/store/home.h"

enum {
    REPLY_DIGEST_SIZE = 32,
    REPLY_KEPT_MS = 24 * 60 * 60 * 1000,
    /* Past this, an owner's oldest makes way. Nobody can push out another's. */
    REPLIES_PER_OWNER_MAX = 10 * 1000,
    REPLY_ROW_SIZE = 80,
};

struct reply_claim {
    const char *owner, *key;                 /* borrowed */
    unsigned char digest[REPLY_DIGEST_SIZE]; /* of the request */

    enum reply_state {
        REPLY_CLAIMED,   /* the key is new: run the request, and then settle the claim */
        REPLY_UNSETTLED, /* the same request is running, or was cut short */
        REPLY_SETTLED,
        REPLY_MISMATCHED, /* the key is another request's */
    } state;
    char row[REPLY_ROW_SIZE];
};

/*
 * Sets the state. For REPLY_SETTLED it appends the reply. A new key fails on a full disk, since the
 * store's last room is for revoking.
 */
MUST_CHECK bool reply_claim(const struct home *home, struct reply_claim *claim, int64_t now_ms,
                            struct buffer *reply, struct error *error);
/* An empty reply gives the key up, for a request that changed nothing. */
MUST_CHECK bool reply_settle(const struct home *home, const struct reply_claim *claim,
                             struct slice reply, struct error *error);

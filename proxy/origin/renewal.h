/*
 * One worker's renewals of minted tokens. A renewal belongs to no exchange, so a client that leaves
 * cannot lose a refresh token. Its outcome goes into the store, and exchanges find it in the next
 * snapshot, whichever worker or process did the work.
 */
#pragma once

#include "proxy/audit/writer.h"
#include "proxy/ipc/peer.h"
#include "proxy/origin/pool.h"

/* Its owner fills in the first part, all of which must outlive it, and zeroes the rest. */
struct renewals {
    struct loop *loop;
    struct pool *pool;
    struct audit_writer *audit;
    struct ipc_peer *ipc;

    LIST_HEAD(, token_renewal) list;
};

struct renewal_need {
    const struct secret_record *secret;
    const char *agent, *subject; /* for the record; the second may be NULL */
    bool doubted;                /* a destination has refused the token */
};

/*
 * Starts a renewal, unless one is under way here or elsewhere. Ask again while the need lasts,
 * since another process may die at it. False if no outcome can be stored at present.
 */
MUST_CHECK bool renewals_ask(struct renewals *renewals, const struct renewal_need *need,
                             struct error *error);
/* Whether stopping now might lose what an endpoint has issued. */
bool renewals_are_busy(const struct renewals *renewals);
void renewals_release(struct renewals *renewals);

/*
 * Removes the agents of issuers and identities once they have expired, with all that was theirs.
 * An agent that a person added stays, since that person may want to renew it.
 *
 * It follows the store's changes, so a sweep costs what has changed, and nothing in a home that
 * has neither operators nor identities. It belongs to one thread.
 */
#pragma once

#include "proxy/admin/admin.h"

struct expiry;

/* The home must outlive it. NULL without memory. */
MUST_CHECK struct expiry *expiry_new(const struct home *home);
void expiry_free(struct expiry **expiry);

/* What goes wrong without stopping it is added to `warnings`. */
MUST_CHECK bool expiry_sweep(struct expiry *expiry, struct text_list *warnings,
                             struct error *error);

/* The thread on which keyd removes agents that have expired: see proxy/admin/expiry.h. */
#pragma once

#include "proxy/store/home.h"

struct sweeper;

/* The home must outlive it. */
MUST_CHECK struct sweeper *sweeper_start(const struct home *home, struct error *error);
/* It waits for a sweep that has begun. Accepts NULL. */
void sweeper_stop(struct sweeper **sweeper);

/*
 * The thread on which keyd removes agents that have expired, and looks for secrets that have gone
 * stale: see expiry.h and staleness.h in proxy/admin.
 */
#pragma once

#include "proxy/audit/metrics.h"
#include "proxy/store/home.h"

struct sweeper;

/* Both must outlive it. */
MUST_CHECK struct sweeper *sweeper_start(const struct home *home, struct metrics *metrics,
                                         struct error *error);
/* It waits for a sweep that has begun. Accepts NULL. */
void sweeper_stop(struct sweeper **sweeper);

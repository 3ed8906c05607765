/* Which of the host's files `run` shows to its command. All else is not there. */
#pragma once

#include "proxy/cli/run_plan.h"

/* Fills the plan's working folder, mounts and own home, and makes what they need on the host. */
MUST_CHECK bool run_mounts_plan(struct call *call, const struct home *home, struct run_plan *plan);

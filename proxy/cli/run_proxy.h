/* The process of `run` that holds the secrets: it prepares the command, and is its proxy. */
#pragma once

#include "proxy/cli/run_plan.h"

/* In the child of sandbox_fork. It returns when the command is gone, and closes `access`. */
MUST_CHECK bool run_proxy(struct call *call, struct run_plan *plan, struct sandbox_access *access);

/*
 * A command in a sandbox, with a proxy of its own as the only way out. The calling process stands
 * in for the command, and holds no secret. A child of it loads the secrets, prepares the command's
 * files and environment, and starts the proxy.
 */
#pragma once

#include "proxy/run/plan.h"
#include "proxy/run/record.h"

/*
 * It forks, so call it before there are threads or secrets. Both processes return once the command
 * is gone. The parent gets its wait status, and in the child `*status` stays as it is.
 */
MUST_CHECK bool run_execute(struct run_plan *plan, int *status, struct error *error);

/*
 * `--last-run`: the run that was started last on the home, whether or not it has ended. It is found
 * in the audit log, so there is no second account of it that could disagree.
 *
 * Both functions do nothing unless the call has the switch, and refuse it beside `agent_option`.
 * They open the home and close it again, so the caller must not have it open.
 */
#pragma once

#include "proxy/audit/files/query.h"
#include "proxy/cli/command.h"

extern const struct cli_option last_run_option;

/* Narrows the query to that run's requests and its own records. */
MUST_CHECK bool last_run_narrow(struct call *call, const struct cli_option *agent_option,
                                struct audit_query *query);
/* Gives `agent_option` the name of that run's agent. It is an error if that agent is gone. */
MUST_CHECK bool last_run_set_agent(struct call *call, const struct cli_option *agent_option);

/*
 * The options that narrow the log to some of its records. `--last-run` means the run that was
 * started last on the home, whether or not it has ended. That is found in the audit log, so there
 * is no second account of it that could disagree.
 */
#pragma once

#include "proxy/audit/files/query.h"
#include "proxy/cli/command.h"

extern const struct cli_option log_agent_option, last_run_option, log_host_option,
    log_secret_option, log_action_option, log_verdict_option, log_reason_option, log_method_option,
    log_status_option, log_since_option, log_until_option, log_limit_option;
/* For a command that shows changes too. */
extern const struct cli_option log_actor_option, log_name_option;

#define LOG_FILTER_OPTIONS                                                                         \
    &log_agent_option, &last_run_option, &log_host_option, &log_secret_option, &log_action_option, \
        &log_verdict_option, &log_reason_option, &log_method_option, &log_status_option,           \
        &log_since_option, &log_until_option, &log_limit_option

/*
 * Reads those of the options that the command has. The query borrows from the call. For --last-run
 * it opens the home, which must not be open yet.
 */
MUST_CHECK bool log_filter_parse(struct call *call, struct audit_query *query);
/*
 * With --last-run, gives `agent_option` the name of that run's agent. It is an error if that agent
 * is gone, or if the call has both options. It opens the home, which must not be open yet.
 */
MUST_CHECK bool last_run_set_agent(struct call *call, const struct cli_option *agent_option);
/* Warns on stderr, unless `lines` is 0. */
void log_report_damage(uint64_t lines);

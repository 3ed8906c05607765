/* The options that narrow the log to some of its records. */
#pragma once

#include "proxy/audit/json.h"
#include "proxy/cli/command.h"
#include "proxy/policy/pattern.h"

extern const struct cli_option log_agent_option, log_host_option, log_secret_option,
    log_verdict_option, log_since_option;

/* It borrows from the call. What is NULL was not asked for. */
struct log_filter {
    const char *agent, *secret, *verdict, *host;
    struct pattern pattern; /* of `host` */
    int64_t since_ms;
};

MUST_CHECK bool log_filter_parse(struct call *call, struct log_filter *filter);
/* Judges all but the time, which the reader does more cheaply. */
bool log_filter_accepts(const struct log_filter *filter, const cJSON *record);

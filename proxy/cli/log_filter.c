#include "proxy/cli/log_filter.h"

#include <inttypes.h>

#include "proxy/base/text.h"

const struct cli_option log_agent_option = {
    .name = "agent",
    .value = "NAME",
    .help = "Only this agent's requests and runs",
};
const struct cli_option log_host_option = {
    .name = "host",
    .value = "PATTERN",
    .help = "Only requests to these destinations",
};
const struct cli_option log_secret_option = {
    .name = "secret",
    .value = "NAME",
    .help = "Only requests that used this secret, or in which it was found",
};
const struct cli_option log_verdict_option = {
    .name = "verdict",
    .value = "VERDICT",
    .help = "Only allowed, refused, failed or incomplete requests",
};
const struct cli_option log_reason_option = {
    .name = "reason",
    .value = "REASON",
    .help = "Only requests refused or failed for this reason",
};
const struct cli_option log_method_option = {
    .name = "method",
    .value = "METHOD",
    .help = "Only requests with this method",
};
const struct cli_option log_status_option = {
    .name = "status",
    .value = "STATUS",
    .help = "Only requests answered with this status (403) or class (4xx)",
};
const struct cli_option log_since_option = {
    .name = "since",
    .value = "WHEN",
    .help = "From this long ago (15m), or this time (2026-01-31T09:30Z)",
};
const struct cli_option log_until_option = {
    .name = "until",
    .value = "WHEN",
    .help = "Before this long ago, or this time",
};
const struct cli_option log_limit_option = {
    .name = "limit",
    .value = "N",
    .help = "Only the newest N records",
};

static const struct cli_option *const filters[] = {LOG_FILTER_OPTIONS};

bool log_filter_parse(struct call *call, struct audit_query *query)
{
    *query = (struct audit_query){0};
    for (size_t i = 0; i < COUNT_OF(filters); i++) {
        const char *value = call_value(call, filters[i]);
        struct error error;
        if (value && !audit_query_set(query, filters[i]->name, value, &error))
            return call_misuse(call, "--%s %s", filters[i]->name, error.text);
    }
    return last_run_narrow(call, &log_agent_option, query);
}

void log_report_damage(uint64_t lines)
{
    if (lines)
        text_notice("damaged lines were passed over (%" PRIu64 "); run 'coatcheck log verify'",
                    lines);
}

#include "proxy/cli/log_filter.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "proxy/audit/files/reader.h"
#include "proxy/base/text.h"
#include "proxy/policy/model/agent_record.h"

const struct cli_option log_agent_option = {"agent", "NAME",
                                            .help = "Only this agent's requests and runs"};
const struct cli_option last_run_option = {
    "last-run", .help = "In place of --agent: the run that was started last"};
const struct cli_option log_host_option = {"host", "PATTERN",
                                           .help = "Only requests to these destinations"};
const struct cli_option log_secret_option = {
    "secret", "NAME", .help = "Only requests that used this secret, or in which it was found"};
const struct cli_option log_action_option = {
    "action", "GLOB", .repeats = true, .help = "Only requests with such an action ('push:*')"};
const struct cli_option log_verdict_option = {
    "verdict", "VERDICT", .help = "Only allowed, refused, failed or incomplete requests"};
const struct cli_option log_reason_option = {
    "reason", "REASON", .help = "Only requests refused or failed for this reason"};
const struct cli_option log_method_option = {"method", "METHOD",
                                             .help = "Only requests with this method"};
const struct cli_option log_status_option = {
    "status", "STATUS", .help = "Only requests answered with this status (403) or class (4xx)"};
const struct cli_option log_since_option = {
    "since", "WHEN", .help = "From this long ago (15m), or this time (2026-01-31T09:30Z)"};
const struct cli_option log_until_option = {"until", "WHEN",
                                            .help = "Before this long ago, or this time"};
const struct cli_option log_limit_option = {"limit", "N", .help = "Only the newest N records"};
const struct cli_option log_actor_option = {"actor", "ACTOR",
                                            .help = "Only this actor's changes and runs"};
const struct cli_option log_name_option = {
    "name", "NAME", .help = "Only changes that name this agent, secret or other record"};

static const struct cli_option *const filters[] = {LOG_FILTER_OPTIONS, &log_actor_option,
                                                   &log_name_option};

struct last_run {
    char id[AUDIT_ID_LENGTH + 1];
    char agent[RECORD_NAME_LENGTH_MAX + 1];
    int64_t started_ms;
};

static bool find(const struct home *home, struct last_run *run, struct error *error)
{
    const struct audit_query query = {.only_run_starts = true, .limit = 1};
    SCOPED(json_free) cJSON *record = NULL;
    if (!audit_first(home, query, &record, error))
        return false;
    if (!record)
        return error_set(error, "--last-run: the log of this home has no run yet");
    struct slice id = audit_json_text(record, "id");
    return (audit_id_time(id, &run->started_ms) && slice_to_string(id, run->id, sizeof run->id) &&
            slice_to_string(audit_json_text(record, "agent"), run->agent, sizeof run->agent)) ||
           error_set(error, "the last run's record is damaged; run 'coatcheck log verify'");
}

/* NULL if the home cannot be opened, or has no run. */
static struct home *open_and_find(struct call *call, const struct cli_option *agent_option,
                                  struct last_run *run)
{
    if (call_has(call, agent_option)) {
        call_misuse(call, "choose one of --agent and --last-run");
        return NULL;
    }
    struct home *home = call_open_home(call);
    if (home && !find(home, run, &call->error))
        home_close(&home);
    return home;
}

/* An agent that was added under the same name since is another one, and must not get its rules. */
static bool check_agent(struct store_txn *txn, const struct last_run *run, struct error *error)
{
    struct slice stored;
    SCOPED(agent_record_release) struct agent_record agent = {0};
    if (!store_get(txn, STORE_AGENTS, slice_of(run->agent), &stored, error) ||
        (stored.data && !agent_record_get(txn, run->agent, &agent, error)))
        return false;
    return (stored.data && agent.record.created_ms <= run->started_ms) ||
           error_set(error, "--last-run: the agent of that run, %s, is gone", run->agent);
}

bool last_run_set_agent(struct call *call, const struct cli_option *agent_option)
{
    if (!call_switch(call, &last_run_option, false))
        return true;
    struct last_run run = {0};
    SCOPED(home_close) struct home *home = open_and_find(call, agent_option, &run);
    SCOPED(store_abort) struct store_txn *txn = call_begin_reading(call, home);
    return txn && check_agent(txn, &run, &call->error) &&
           call_add_value(call, agent_option, slice_of(run.agent));
}

bool log_filter_parse(struct call *call, struct audit_query *query)
{
    *query = (struct audit_query){0};
    for (size_t i = 0; i < COUNT_OF(filters); i++) {
        const struct cli_option *filter = filters[i];
        for (size_t k = 0; filter->value && k < call_count(call, filter); k++) {
            struct error error;
            if (!audit_query_set(query, filter->name, call_value_at(call, filter, k), &error))
                return call_misuse(call, "--%s %s", filter->name, error.text);
        }
    }
    if (!call_switch(call, &last_run_option, false))
        return true;
    /* --last-run narrows the query to that run's requests and its own records. */
    struct last_run run = {0};
    SCOPED(home_close) struct home *home = open_and_find(call, &log_agent_option, &run);
    memcpy(query->run, run.id, sizeof query->run);
    /* The id alone selects the records. The time only saves reading the older files. */
    query->since_ms = MAX(query->since_ms, run.started_ms - AUDIT_CLOCK_STEP_MAX_MS);
    return home != NULL;
}

void log_report_damage(uint64_t lines)
{
    if (lines)
        text_notice("damaged lines were passed over (%" PRIu64 "); run 'coatcheck log verify'",
                    lines);
}

/* The audit log, and sums of it. */
#include <string.h>
#include <sys/param.h>

#include "proxy/api/call.h"
#include "proxy/audit/files/query.h"
#include "proxy/audit/files/reader.h"
#include "proxy/audit/files/sums.h"
#include "proxy/audit/files/verify.h"

enum {
    USE_ROWS_MAX = 200,
    PROBLEMS_MAX = 20,
};

/* All parameters but `except`, which may be NULL. The query borrows from the call. */
static bool read_filters(struct api_call *call, const char *except, struct audit_query *query)
{
    for (size_t i = 0; i < call->form.names.count; i++) {
        const char *name = call->form.names.items[i];
        if ((except && strcmp(name, except) == 0) ||
            audit_query_set(query, name, call->form.values.items[i], &call->error))
            continue;
        const struct error cause = call->error;
        error_set(&call->error, "%s %s", name, cause.text);
        return api_blame(call, PROBLEM_INVALID);
    }
    return true;
}

/* The newest records, oldest first. */
static bool list_records(struct api_call *call)
{
    struct audit_query query = {0};
    if (!read_filters(call, NULL, &query))
        return false;
    query.limit = query.limit ? MIN(query.limit, API_PAGE_MAX) : API_PAGE_USUAL;
    SCOPED(audit_reader_close)
    struct audit_reader *reader = audit_reader_open(call->home, query, &call->error);
    json_open(&call->json, NULL, '[');
    for (cJSON *record = NULL; reader && audit_reader_next(reader, &record, &call->error);) {
        if (!api_write_tree(call, NULL, record)) {
            json_close(&call->json, ']');
            return true;
        }
    }
    return false;
}

/* Groups that lack their first key are left out. */
static bool write_sums(struct api_call *call, struct audit_query query,
                       const struct audit_grouping *grouping, size_t limit)
{
    SCOPED(audit_sums_release) struct audit_sums sums = {0};
    if (!audit_sums_make(&sums, call->home, query, grouping, &call->error))
        return false;
    struct json_writer *json = &call->json;
    json_open(json, NULL, '[');
    for (size_t i = 0; limit && i < sums.count; i++) {
        const struct audit_sum *sum = sums.groups[i];
        if (grouping->field_count && !sum->keys[0][0])
            continue;
        json_open(json, NULL, '{');
        for (size_t k = 0; k < grouping->field_count; k++)
            json_string(json, audit_field_name(grouping->fields[k]), sum->keys[k]);
        if (grouping->bucket_ms)
            json_number(json, "start_ms", (uint64_t)sum->bucket_start_ms);
        json_number(json, "requests", sum->requests);
        json_number(json, "refused", sum->refused);
        json_number(json, "failed", sum->failed);
        json_number(json, "bytes_up", sum->bytes_up);
        json_number(json, "bytes_down", sum->bytes_down);
        json_string(json, "last", sum->last);
        json_close(json, '}');
        limit--;
    }
    json_close(json, ']');
    return true;
}

/* Sums for each period of `step` that has requests; with no step, one for all. */
static bool sum_traffic(struct api_call *call)
{
    struct audit_query query = {0};
    struct audit_grouping grouping = {0};
    return read_filters(call, "step", &query) &&
           api_read_duration(call, "step", query_form_value(&call->form, "step"),
                             &grouping.bucket_ms) &&
           write_sums(call, query, &grouping, AUDIT_GROUPS_MAX);
}

/* Sums for each secret, agent and host, the busiest first. */
static bool sum_usage(struct api_call *call)
{
    static const struct audit_grouping grouping = {
        {AUDIT_FIELD_SECRET, AUDIT_FIELD_AGENT, AUDIT_FIELD_HOST}, .field_count = 3};
    struct audit_query query = {0};
    return read_filters(call, NULL, &query) && write_sums(call, query, &grouping, USE_ROWS_MAX);
}

struct problem_list {
    struct api_call *call;
    size_t count;
};

/* Problems past the limit are not listed, but the totals count them. */
static void write_problem(void *context, const struct audit_remark *remark)
{
    struct problem_list *list = context;
    struct api_call *call = list->call;
    if (!remark->is_problem || list->count++ >= PROBLEMS_MAX)
        return;
    json_open(&call->json, NULL, '{');
    json_string(&call->json, "file", remark->file);
    json_number(&call->json, "line", remark->line);
    json_string(&call->json, "text", remark->text);
    json_close(&call->json, '}');
}

/* What `log verify` would say. */
static bool check_chain(struct api_call *call)
{
    struct json_writer *json = &call->json;
    struct audit_totals totals = {0};
    json_open(json, NULL, '{');
    json_open(json, "first_problems", '[');
    if (!audit_verify(call->home, write_problem, &(struct problem_list){.call = call}, &totals,
                      &call->error))
        return false;
    json_close(json, ']');
    json_number(json, "problems", totals.problems);
    json_number(json, "chains", totals.chains);
    json_number(json, "files", totals.files);
    json_number(json, "lines", totals.lines);
    json_number(json, "unsigned_lines", totals.unsigned_lines);
    json_close(json, '}');
    return true;
}

#define FILTERS                                                                        \
    {"agent", API_TEXT, .about = "Only this agent's"},                                 \
        {"host", API_TEXT, .about = "Only toward this pattern"},                       \
        {"secret", API_TEXT, .about = "Only with this secret"},                        \
        {"verdict", API_TEXT, .about = "Only with this verdict"},                      \
        {"reason", API_TEXT, .about = "Only with this reason"},                        \
        {"method", API_TEXT, .about = "Only with this method"},                        \
        {"status", API_TEXT, .about = "Only with this status, or class"},              \
        {"id", API_TEXT, .about = "Only this record"},                                 \
        {"action", API_TEXT, .about = "Only with a matching action", .is_list = true}, \
        {"since", API_TEXT, .about = "From this time"},                                \
        {"until", API_TEXT, .about = "Before this time"},                              \
    {                                                                                  \
        "limit", API_NUMBER, .about = "Only the newest so many"                        \
    }

const struct api_route log_routes[] = {
    {"GET", "/v1/log", PERMIT_READ, list_records, "Read the audit log", QUEUE_RECORDS,
     .parameters = MEMBERS(FILTERS)},
    {"GET", "/v1/log/traffic", PERMIT_READ, sum_traffic, "Add up requests by period", QUEUE_SUMS,
     .parameters = MEMBERS(FILTERS, {"step", API_DURATION, .about = "The length of a period"})},
    {"GET", "/v1/log/usage", PERMIT_READ, sum_usage, "Add up requests by secret, agent and host",
     QUEUE_SUMS, .parameters = MEMBERS(FILTERS)},
    {"GET", "/v1/log/verify", PERMIT_READ, check_chain, "Check that the log was not altered",
     .queue = QUEUE_CHAIN},
    {0},
};

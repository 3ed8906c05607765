/* The audit log, and sums of it. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#include "proxy/api/call.h"
#include "proxy/audit/files/query.h"
#include "proxy/audit/files/reader.h"
#include "proxy/audit/files/sums.h"
#include "proxy/audit/files/verify.h"
#include "proxy/base/text.h"

enum {
    /* A page ends early once it is so large, or once so much of the log has been read for it. */
    PAGE_SIZE_FULL = 16 << 20,
    PAGE_WORK_MAX = 32 << 20,
    USAGE_PAGE_USUAL = 200,
    PROBLEMS_MAX = 20,
};

/* The query borrows from the call. Here `limit` is the size of a page, so that filter is `last`. */
static bool read_filters(struct api_call *call, struct audit_query *query)
{
    for (size_t i = 0; i < call->form.names.count; i++) {
        const char *name = call->form.names.items[i];
        if (text_equal(name, "limit") || text_equal(name, "after") || text_equal(name, "step") ||
            audit_query_set(query, text_equal(name, "last") ? "limit" : name,
                            call->form.values.items[i], &call->error))
            continue;
        const struct error cause = call->error;
        return api_fail(call, PROBLEM_INVALID, "%s %s", name, cause.text);
    }
    return true;
}

/* The newest records, as the page shows them; or those from a time on; or those after a cursor. */
static struct audit_reader *open_reader(struct api_call *call, size_t *limit)
{
    struct audit_query query = {.wants_cursors = true, .work_max = PAGE_WORK_MAX};
    const char *after = query_form_value(&call->form, "after");
    if (!read_filters(call, &query) || !api_read_limit(call, limit))
        return NULL;
    if (query.limit && (after || query.limit > API_PAGE_MAX)) {
        api_fail(call, PROBLEM_INVALID, "last takes a number from 1 to %d, and no after",
                 API_PAGE_MAX);
        return NULL;
    }
    if (query.limit) {
        /* Such a page is read to its end, so that `next` is after all that the log has. */
        if (!query_form_value(&call->form, "limit"))
            *limit = SIZE_MAX;
        return audit_reader_open(call->home, query, &call->error);
    }
    if (!after && (query.since_ms || query.id)) {
        /* A listing goes straight to its period. From `start`, empty pages would lead up to it. */
        query.waits_for_ends = true;
        return audit_reader_open(call->home, query, &call->error);
    }
    bool is_refused = false;
    struct audit_reader *reader =
        audit_reader_resume(call->home, query, after ? after : "", &is_refused, &call->error);
    if (is_refused)
        api_blame(call, PROBLEM_INVALID);
    return reader;
}

static bool list_records(struct api_call *call)
{
    size_t limit = 0;
    SCOPED(audit_reader_close) struct audit_reader *reader = open_reader(call, &limit);
    if (!reader)
        return false;
    api_open_page(call);
    for (; limit && buffer_length(call->json.out) < PAGE_SIZE_FULL; limit--) {
        cJSON *record = NULL;
        if (!audit_reader_next(reader, &record, &call->error))
            return false;
        if (!api_write_tree(call, NULL, record))
            break;
    }
    const char *next = audit_reader_cursor(reader, &call->error);
    api_close_page(call, next);
    return next != NULL;
}

static void write_sum(struct json_writer *json, const struct audit_grouping *grouping,
                      const struct audit_sum *sum)
{
    json_open(json, NULL, '{');
    for (size_t i = 0; i < grouping->field_count; i++)
        json_string(json, audit_field_name(grouping->fields[i]), sum->keys[i]);
    if (grouping->bucket_ms)
        json_number(json, "start_ms", (uint64_t)sum->bucket_start_ms);
    json_number(json, "requests", sum->requests);
    json_number(json, "refused", sum->refused);
    json_number(json, "failed", sum->failed);
    json_number(json, "bytes_up", sum->bytes_up);
    json_number(json, "bytes_down", sum->bytes_down);
    json_string(json, "last", sum->last);
    json_close(json, '}');
}

/*
 * Groups that lack their first key are left out. Each page adds up anew, so a page is large unless
 * the caller says otherwise. The next begins at a period's start, or else at a rank.
 */
static bool write_sums(struct api_call *call, const struct audit_grouping *grouping, size_t limit)
{
    struct audit_query query = {0};
    const char *after = query_form_value(&call->form, "after");
    uint64_t first = 0;
    if (after && !slice_to_number(slice_of(after), INT64_MAX, &first))
        return api_fail(call, PROBLEM_INVALID, "after takes the \"next\" of an earlier page");
    SCOPED(audit_sums_release) struct audit_sums sums = {0};
    if ((query_form_value(&call->form, "limit") && !api_read_limit(call, &limit)) ||
        !read_filters(call, &query) ||
        !audit_sums_make(&sums, call->home, query, grouping, &call->error))
        return false;
    char next[sizeof "18446744073709551615"] = "";
    api_open_page(call);
    for (size_t i = 0; !*next && i < sums.count; i++) {
        const struct audit_sum *sum = sums.groups[i];
        uint64_t position = grouping->bucket_ms ? (uint64_t)sum->bucket_start_ms : i;
        if (position < first || (grouping->field_count && !sum->keys[0][0]))
            continue;
        if (limit--)
            write_sum(&call->json, grouping, sum);
        else
            (void)snprintf(next, sizeof next, "%" PRIu64, position);
    }
    api_close_page(call, *next ? next : NULL);
    return true;
}

/* Sums for each period of `step` that has requests; with no step, one for all. */
static bool sum_traffic(struct api_call *call)
{
    struct audit_grouping grouping = {0};
    return api_read_duration(call, "step", query_form_value(&call->form, "step"),
                             &grouping.bucket_ms) &&
           write_sums(call, &grouping, API_PAGE_MAX);
}

/* Sums for each secret, agent and host, the busiest first. */
static bool sum_usage(struct api_call *call)
{
    static const struct audit_grouping grouping = {
        {AUDIT_FIELD_SECRET, AUDIT_FIELD_AGENT, AUDIT_FIELD_HOST}, .field_count = 3};
    return write_sums(call, &grouping, USAGE_PAGE_USUAL);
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

/* clang-format off */
#define FILTERS                                                                    \
    {"agent", API_TEXT, .about = "Only this agent's"},                             \
    {"host", API_TEXT, .about = "Only toward this pattern"},                       \
    {"secret", API_TEXT, .about = "Only with this secret"},                        \
    {"verdict", API_TEXT, .about = "Only with this verdict"},                      \
    {"reason", API_TEXT, .about = "Only with this reason"},                        \
    {"method", API_TEXT, .about = "Only with this method"},                        \
    {"status", API_TEXT, .about = "Only with this status, or class"},              \
    {"id", API_TEXT, .about = "Only this record"},                                 \
    {"action", API_TEXT, .about = "Only with a matching action", .is_list = true}, \
    {"actor", API_TEXT, .about = "Only this actor's changes and runs"},            \
    {"name", API_TEXT, .about = "Only changes that name this record"},             \
    {"since", API_TEXT, .about = "From this time, or this long ago"},              \
    {"until", API_TEXT, .about = "Before this time, or this long ago"},            \
    {"last", API_NUMBER, .about = "Only the newest so many records"},              \
    {"limit", API_NUMBER, .about = "The most items that the page may have"},       \
    {"after", API_TEXT, .about = "The `next` of the page before"}

#define TOTALS                                                                     \
    {"requests", API_NUMBER, "How many requests", .is_required = true},            \
    {"refused", API_NUMBER, "How many of them were refused", .is_required = true}, \
    {"failed", API_NUMBER, "How many of them failed", .is_required = true},        \
    {"bytes_up", API_NUMBER, "Bytes from agents", .is_required = true},            \
    {"bytes_down", API_NUMBER, "Bytes to agents", .is_required = true},            \
    {"last", API_TIME, "When the newest arrived", .is_required = true}
/* clang-format on */

static const struct api_schema record_schema = {
    "LogRecord", .is_open = true,
    .members = MEMBERS(
        {"kind", API_TEXT, "request, change, run or gap", .is_required = true},
        {"id", API_TEXT, "A ULID in lower case", .is_required = true},
        {"time", API_TIME, "When it began", .is_required = true},
        {"cursor", API_TEXT, "As `after`, it gives every later record once", .is_required = true})};

static const struct api_schema traffic_schema = {
    "Traffic", .members = MEMBERS({"start_ms", API_NUMBER,
                                   .about = "With `step`: when the period starts, since 1970"},
                                  TOTALS)};

static const struct api_schema usage_schema = {
    "Usage", .members = MEMBERS({"secret", API_TEXT, "The secret's name", .is_required = true},
                                {"agent", API_TEXT, "The agent's name", .is_required = true},
                                {"host", API_TEXT, "Where it went", .is_required = true}, TOTALS)};

static const struct api_schema damage_schema = {
    .members = MEMBERS({"file", API_TEXT, "Its name", .is_required = true, .may_be_null = true},
                       {"line", API_NUMBER, "Its number, or 0", .is_required = true},
                       {"text", API_TEXT, "What is wrong", .is_required = true})};

static const struct api_schema verification_schema = {
    "Verification",
    .members = MEMBERS({"first_problems", API_OBJECT, "Up to 20 of the problems", .is_list = true,
                        .is_required = true, .schema = &damage_schema},
                       {"problems", API_NUMBER, "0 if the log is intact", .is_required = true},
                       {"chains", API_NUMBER, "How many chains were checked", .is_required = true},
                       {"files", API_NUMBER, "How many files", .is_required = true},
                       {"lines", API_NUMBER, "How many lines", .is_required = true},
                       {"unsigned_lines", API_NUMBER, "How many follow the last signatures",
                        .is_required = true})};

const struct api_route log_routes[] = {
    {"GET", "/v1/log", PERMIT_READ, list_records, "Read the audit log", QUEUE_RECORDS,
     .parameters = MEMBERS(FILTERS), .answer = &record_schema, .is_paged = true},
    {"GET", "/v1/log/traffic", PERMIT_READ, sum_traffic, "Add up requests by period", QUEUE_SUMS,
     .parameters = MEMBERS(FILTERS, {"step", API_DURATION, .about = "The length of a period"}),
     .answer = &traffic_schema, .is_paged = true},
    {"GET", "/v1/log/usage", PERMIT_READ, sum_usage, "Add up requests by secret, agent and host",
     QUEUE_SUMS, .parameters = MEMBERS(FILTERS), .answer = &usage_schema, .is_paged = true},
    {"GET", "/v1/log/verify", PERMIT_READ, check_chain, "Check that the log was not altered",
     QUEUE_CHAIN, .answer = &verification_schema},
    {0},
};

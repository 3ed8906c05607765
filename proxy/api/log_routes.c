/* The audit log, and sums of it. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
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

/* Those of the routes' parameters that are no filter of a query. */
static bool is_about_page(const char *name)
{
    static const char *const names[] = {"limit", "after", "first",     "through",
                                        "step",  "by",    "containing"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (text_equal(name, names[i]))
            return true;
    }
    return false;
}

static bool set_filter(struct audit_query *query, const char *name, const char *value,
                       struct error *error)
{
    if (!text_equal(name, "steps"))
        /* Here `limit` is the size of a page, so that filter is `last`. */
        return audit_query_set(query, text_equal(name, "last") ? "limit" : name, value, error);
    query->only_steps = text_equal(value, "true");
    return query->only_steps || text_equal(value, "false") ||
           error_set(error, "takes true or false");
}

/* The query borrows from the call. */
static bool read_filters(struct api_call *call, struct audit_query *query)
{
    for (size_t i = 0; i < call->form.names.count; i++) {
        const char *name = call->form.names.items[i];
        struct error cause;
        if (!is_about_page(name) && !set_filter(query, name, call->form.values.items[i], &cause))
            return api_fail(call, PROBLEM_INVALID, "%s %s", name, cause.text);
    }
    return true;
}

/* NULL on failure. `integrity` may be NULL. */
static cJSON *find_record(struct api_call *call, const char *id, enum audit_integrity *integrity)
{
    cJSON *record = NULL;
    bool has_looked = audit_find(call->home, id, &record, integrity, &call->error);
    if (has_looked && !record)
        api_fail(call, PROBLEM_NOT_FOUND, AUDIT_NOT_FOUND);
    else if (!audit_id_time(slice_of(id), &(int64_t){0}))
        api_blame(call, PROBLEM_NOT_FOUND);
    return record;
}

static bool show_record(struct api_call *call)
{
    enum audit_integrity integrity = AUDIT_ALTERED;
    SCOPED(json_free) cJSON *record = find_record(call, call->name, &integrity);
    if (!record)
        return false;
    /* An altered line may have brought a member of this name. */
    while (cJSON_GetObjectItemCaseSensitive(record, "integrity"))
        cJSON_DeleteItemFromObjectCaseSensitive(record, "integrity");
    if (!cJSON_AddStringToObject(record, "integrity", audit_integrity_names[integrity]))
        return error_no_memory(&call->error);
    json_tree(&call->json, NULL, record);
    return true;
}

/* Ends the query's period with the record that `through` names, if any. */
static bool read_through(struct api_call *call, struct audit_query *query)
{
    query->through_id = query_form_value(&call->form, "through");
    if (!query->through_id)
        return true;
    SCOPED(json_free) cJSON *record = find_record(call, query->through_id, NULL);
    int64_t time_ms = 0;
    if (record && audit_time_parse(audit_json_text(record, "time"), &time_ms))
        query->until_ms = MIN(query->until_ms ? query->until_ms : INT64_MAX, time_ms + 1);
    return record != NULL;
}

/* `first` and `last` each give a listing, which has running requests too. */
static struct audit_reader *open_listing(struct api_call *call, struct audit_query query,
                                         size_t *limit)
{
    const char *first_text = query_form_value(&call->form, "first");
    uint64_t size = query.limit;
    if (query_form_value(&call->form, "after") || (first_text && query.limit) ||
        (first_text && !slice_to_number(slice_of(first_text), API_PAGE_MAX, &size)) || !size ||
        size > API_PAGE_MAX) {
        api_fail(call, PROBLEM_INVALID,
                 "give first or last, with a number from 1 to %d, and no after", API_PAGE_MAX);
        return NULL;
    }
    /* A page of the last is read to its end, so that `next` is after all that the log has. */
    if (!query_form_value(&call->form, "limit"))
        *limit = SIZE_MAX;
    if (first_text)
        *limit = MIN(*limit, size);
    return read_through(call, &query) ? audit_reader_open(call->home, query, &call->error) : NULL;
}

/* A listing; or the finished records from a time on; or those after a cursor. */
static struct audit_reader *open_reader(struct api_call *call, size_t *limit)
{
    struct audit_query query = {.wants_cursors = true, .work_max = PAGE_WORK_MAX};
    const char *after = query_form_value(&call->form, "after");
    if (!read_filters(call, &query) || !api_read_limit(call, limit))
        return NULL;
    if (query.limit || query_form_value(&call->form, "first") ||
        query_form_value(&call->form, "through"))
        return open_listing(call, query, limit);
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
    audit_sum_write(json, sum);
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
    const char *part = query_form_value(&call->form, "containing");
    uint64_t first = 0;
    if (after && !slice_to_number(slice_of(after), INT64_MAX, &first))
        return api_fail(call, PROBLEM_INVALID, "after takes the \"next\" of an earlier page");
    SCOPED(audit_sums_release) struct audit_sums sums = {0};
    if ((query_form_value(&call->form, "limit") && !api_read_limit(call, &limit)) ||
        !read_filters(call, &query) ||
        !audit_sums_make(&sums, call->home, query, grouping, call->api->summaries, &call->error))
        return false;
    char next[sizeof "18446744073709551615"] = "";
    api_open_page(call);
    for (size_t i = 0; !*next && i < sums.count; i++) {
        const struct audit_sum *sum = sums.groups[i];
        uint64_t position = grouping->bucket_ms ? (uint64_t)sum->bucket_start_ms : i;
        if (position < first || (grouping->field_count && !sum->keys[0][0]) ||
            (part && !strcasestr(sum->keys[0], part)))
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

/* Sums for each combination of some fields, the busiest first. */
static bool sum_usage(struct api_call *call)
{
    const char *by = query_form_value(&call->form, "by");
    struct audit_grouping grouping = {0};
    struct error cause;
    if (!audit_grouping_add(&grouping, slice_of(by ? by : "secret,agent,host"), &cause))
        return api_fail(call, PROBLEM_INVALID, "by %s", cause.text);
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
    char id[AUDIT_ID_LENGTH + 1];
    if (audit_id_time(remark->id, &(int64_t){0}) && slice_to_string(remark->id, id, sizeof id))
        json_string(&call->json, "id", id);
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
    {"run", API_TEXT, .about = "Only this run's records"},                         \
    {"steps", API_FLAG, .about = "Only what `log steps` shows"},                   \
    {"action", API_TEXT, .about = "Only with a matching action", .is_list = true}, \
    {"actor", API_TEXT, .about = "Only this actor's changes and runs"},            \
    {"name", API_TEXT, .about = "Only changes that name this record"},             \
    {"since", API_TEXT, .about = "From this time, or this long ago"},              \
    {"until", API_TEXT, .about = "Before this time, or this long ago"},            \
    {"last", API_NUMBER, .about = "Only the newest so many records"},              \
    {"limit", API_NUMBER, .about = "The most items that the page may have"},       \
    {"after", API_TEXT, .about = "The `next` of the page before"}

#define COUNT(name, about) {name, API_NUMBER, about, .is_required = true}

#define TOTALS \
    COUNT("requests", "How many requests"), \
    COUNT("allowed", "How many of them were allowed"), \
    COUNT("refused", "How many were refused"), \
    COUNT("failed", "How many failed"), \
    COUNT("incomplete", "How many have no end"), \
    COUNT("bytes_up", "Bytes sent to origins"), \
    COUNT("bytes_down", "Bytes to agents"), \
    COUNT("model_calls", "How many were calls to models"), \
    COUNT("input_tokens", "Not from the cache"), \
    COUNT("output_tokens", "As providers reported them"), \
    COUNT("cache_read_tokens", "As providers reported them"), \
    COUNT("cache_write_tokens", "As providers reported them"), \
    COUNT("estimated_tokens", "Of the calls whose report was missing or not final"), \
    {"last", API_TIME, "When the newest arrived", .is_required = true}

#define RECORD \
    {"kind", API_TEXT, "request, change, run or gap", .is_required = true}, \
    {"id", API_TEXT, "A ULID in lower case", .is_required = true}, \
    {"time", API_TIME, "When it began", .is_required = true}

#define KEY(name) {name, API_TEXT, .about = "If `by` names it; empty for requests with none"}
/* clang-format on */

static const struct api_schema record_schema = {
    "LogRecord", .is_open = true,
    .members = MEMBERS(RECORD, {"cursor", API_TEXT, "As `after`, it gives every later record once",
                                .is_required = true})};

static const struct api_schema checked_schema = {
    "CheckedLogRecord", .is_open = true,
    .members = MEMBERS(RECORD, {"integrity", API_TEXT, "Whether a signature vouches for it",
                                .is_required = true, .choices = audit_integrity_names})};

static const struct api_schema traffic_schema = {
    "Traffic", .members = MEMBERS({"start_ms", API_NUMBER,
                                   .about = "With `step`: when the period starts, since 1970"},
                                  TOTALS)};

static const struct api_schema usage_schema = {
    "Usage", .members = MEMBERS(KEY("secret"), KEY("agent"), KEY("host"), KEY("reason"),
                                KEY("method"), KEY("rule"), KEY("model"), KEY("action"), TOTALS)};

static const struct api_schema damage_schema = {
    .members = MEMBERS({"file", API_TEXT, "Its name", .is_required = true, .may_be_null = true},
                       {"line", API_NUMBER, "Its number, or 0", .is_required = true},
                       {"text", API_TEXT, "What is wrong", .is_required = true},
                       {"id", API_TEXT, .about = "Of the record on that line, if it has one"})};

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

/* The first row that fits is taken, so `{id}` stands last. */
const struct api_route log_routes[] = {
    {"GET", "/v1/log", PERMIT_READ, list_records, "Read the audit log", QUEUE_RECORDS,
     .parameters =
         MEMBERS(FILTERS, {"first", API_NUMBER, .about = "Only the oldest so many records"},
                 {"through", API_TEXT, .about = "With first or last: none after this record"}),
     .answer = &record_schema, .is_paged = true},
    {"GET", "/v1/log/traffic", PERMIT_READ, sum_traffic, "Add up requests by period", QUEUE_SUMS,
     .parameters = MEMBERS(FILTERS, {"step", API_DURATION, .about = "The length of a period"}),
     .answer = &traffic_schema, .is_paged = true},
    {"GET", "/v1/log/usage", PERMIT_READ, sum_usage, "Add up requests by secret, agent and host",
     QUEUE_SUMS,
     .parameters =
         MEMBERS(FILTERS, {"by", API_TEXT, .about = "Other fields, as for `log stats`"},
                 {"containing", API_TEXT, .about = "Only groups with this in their first field"}),
     .answer = &usage_schema, .is_paged = true},
    {"GET", "/v1/log/verify", PERMIT_READ, check_chain, "Check that the log was not altered",
     QUEUE_CHAIN, .answer = &verification_schema},
    {"GET", "/v1/log/{id}", PERMIT_READ, show_record, "Show one record, and check it",
     QUEUE_RECORDS, .answer = &checked_schema},
    {0},
};

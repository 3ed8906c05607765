#include "proxy/console/report.h"

#include "proxy/audit/files/reader.h"
#include "proxy/audit/files/sums.h"
#include "proxy/audit/files/verify.h"

enum {
    RECORDS_USUAL = 100,
    RECORDS_MAX = 1000,
    USES_MAX = 200,
    PROBLEMS_MAX = 20,
};

static cJSON *unless_failed(cJSON *value, bool made, struct error *error)
{
    if (value && made)
        return value;
    error_set(error, "out of memory");
    cJSON_Delete(value);
    return NULL;
}

static bool add_count(cJSON *object, const char *key, uint64_t count)
{
    return cJSON_AddNumberToObject(object, key, (double)count);
}

static cJSON *add_object(cJSON *array)
{
    cJSON *object = array ? cJSON_CreateObject() : NULL;
    return cJSON_AddItemToArray(array, object) ? object : NULL;
}

cJSON *report_records(const struct home *home, struct audit_query query, struct error *error)
{
    if (!query.limit || query.limit > RECORDS_MAX)
        query.limit = query.limit ? RECORDS_MAX : RECORDS_USUAL;
    SCOPED(audit_reader_close) struct audit_reader *reader = audit_reader_open(home, query, error);
    cJSON *records = reader ? unless_failed(cJSON_CreateArray(), true, error) : NULL;
    for (cJSON *record = NULL; records;) {
        if (!audit_reader_next(reader, &record, error))
            json_free(&records);
        else if (!cJSON_AddItemToArray(records, record))
            break;
    }
    return records;
}

static bool add_sum(cJSON *array, const struct audit_sum *sum,
                    const struct audit_grouping *grouping)
{
    cJSON *row = add_object(array);
    for (size_t i = 0; i < grouping->field_count; i++) {
        if (!cJSON_AddStringToObject(row, audit_field_name(grouping->fields[i]), sum->keys[i]))
            return false;
    }
    return (!grouping->bucket_ms || add_count(row, "start_ms", (uint64_t)sum->bucket_start_ms)) &&
           add_count(row, "requests", sum->requests) && add_count(row, "refused", sum->refused) &&
           add_count(row, "failed", sum->failed) && add_count(row, "bytes_up", sum->bytes_up) &&
           add_count(row, "bytes_down", sum->bytes_down) &&
           cJSON_AddStringToObject(row, "last", sum->last);
}

/* Groups that lack their first key are left out. */
static cJSON *report_sums(const struct home *home, struct audit_query query,
                          const struct audit_grouping *grouping, size_t limit, struct error *error)
{
    SCOPED(audit_sums_release) struct audit_sums sums = {0};
    if (!audit_sums_make(&sums, home, query, grouping, error))
        return NULL;
    cJSON *rows = cJSON_CreateArray();
    bool made = true;
    for (size_t i = 0; made && limit && i < sums.count; i++) {
        if (grouping->field_count && !sums.groups[i]->keys[0][0])
            continue;
        made = add_sum(rows, sums.groups[i], grouping);
        limit--;
    }
    return unless_failed(rows, made, error);
}

cJSON *report_traffic(const struct home *home, struct audit_query query, int64_t step_ms,
                      struct error *error)
{
    const struct audit_grouping grouping = {.bucket_ms = step_ms};
    return report_sums(home, query, &grouping, AUDIT_GROUPS_MAX, error);
}

cJSON *report_usage(const struct home *home, struct audit_query query, struct error *error)
{
    static const struct audit_grouping grouping = {
        {AUDIT_FIELD_SECRET, AUDIT_FIELD_AGENT, AUDIT_FIELD_HOST}, .field_count = 3};
    return report_sums(home, query, &grouping, USES_MAX, error);
}

/* One that cannot be listed is still counted. */
static void note_problem(void *context, const struct audit_remark *remark)
{
    cJSON *problems = context;
    if (!remark->is_problem || cJSON_GetArraySize(problems) == PROBLEMS_MAX)
        return;
    cJSON *problem = add_object(problems);
    cJSON_AddStringToObject(problem, "file", remark->file);
    cJSON_AddNumberToObject(problem, "line", (double)remark->line);
    cJSON_AddStringToObject(problem, "text", remark->text);
}

cJSON *report_chain(const struct home *home, struct error *error)
{
    cJSON *chain = cJSON_CreateObject();
    cJSON *problems = cJSON_AddArrayToObject(chain, "first_problems");
    struct audit_totals totals = {0};
    if (problems && !audit_verify(home, note_problem, problems, &totals, error)) {
        cJSON_Delete(chain);
        return NULL;
    }
    bool made = problems && add_count(chain, "problems", totals.problems) &&
                add_count(chain, "chains", totals.chains) &&
                add_count(chain, "files", totals.files) &&
                add_count(chain, "lines", totals.lines) &&
                add_count(chain, "unsigned_lines", totals.unsigned_lines);
    return unless_failed(chain, made, error);
}

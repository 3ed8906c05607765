#include "proxy/keyd/console_routes.h"

#include <openssl/crypto.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "proxy/admin/admin.h"
#include "proxy/audit/files/query.h"
#include "proxy/audit/files/reader.h"
#include "proxy/audit/files/sums.h"
#include "proxy/audit/files/verify.h"
#include "proxy/base/json.h"
#include "proxy/base/text.h"
#include "proxy/state/approval.h"
#include "tokenizer/base/duration.h"

enum {
    RECORDS_USUAL = 100,
    RECORDS_MAX = 1000,
    USE_ROWS_MAX = 200,
    PROBLEMS_MAX = 20,
};

/* One request, while its route runs. */
struct console_job {
    const struct home *home;
    const struct metrics *metrics;
    const struct ipc_console *request;

    unsigned status; /* of a failure */
    struct buffer *answer;
    struct error error;

    struct query_form form;
    struct json_writer json;
    size_t problem_count;
};

#define JSON "application/json"

static bool bad_request(struct console_job *job)
{
    job->status = 400;
    return false;
}

static bool read_form(struct console_job *job)
{
    return query_form_parse(&job->form, slice_of(job->request->query), &job->error) ||
           bad_request(job);
}

/* All parameters but `except`, which may be NULL. The query borrows from the job. */
static bool read_filters(struct console_job *job, const char *except, struct audit_query *query)
{
    if (!read_form(job))
        return false;
    for (size_t i = 0; i < job->form.names.count; i++) {
        const char *name = job->form.names.items[i];
        if ((except && strcmp(name, except) == 0) ||
            audit_query_set(query, name, job->form.values.items[i], &job->error))
            continue;
        const struct error cause = job->error;
        error_set(&job->error, "%s %s", name, cause.text);
        return bad_request(job);
    }
    return true;
}

static bool read_duration(struct console_job *job, const char *name, int64_t *ms)
{
    const char *text = query_form_value(&job->form, name);
    return !text || duration_parse(slice_of(text), ms, &job->error) ||
           error_prefix(&job->error, "%s", name) || bad_request(job);
}

/* Takes `tree`, which is NULL after a failure. */
static bool write_tree(struct console_job *job, cJSON *tree)
{
    if (!tree)
        return false;
    json_tree(&job->json, NULL, tree);
    cJSON_Delete(tree);
    return true;
}

/* The newest records, oldest first. */
static bool list_records(struct console_job *job)
{
    struct audit_query query = {0};
    if (!read_filters(job, NULL, &query))
        return false;
    query.limit = query.limit ? MIN(query.limit, RECORDS_MAX) : RECORDS_USUAL;
    SCOPED(audit_reader_close)
    struct audit_reader *reader = audit_reader_open(job->home, query, &job->error);
    json_open(&job->json, NULL, '[');
    for (cJSON *record = NULL; reader && audit_reader_next(reader, &record, &job->error);) {
        if (!write_tree(job, record)) {
            json_close(&job->json, ']');
            return true;
        }
    }
    return false;
}

/* Groups that lack their first key are left out. */
static bool write_sums(struct console_job *job, struct audit_query query,
                       const struct audit_grouping *grouping, size_t limit)
{
    SCOPED(audit_sums_release) struct audit_sums sums = {0};
    if (!audit_sums_make(&sums, job->home, query, grouping, &job->error))
        return false;
    struct json_writer *json = &job->json;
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
static bool sum_traffic(struct console_job *job)
{
    struct audit_query query = {0};
    struct audit_grouping grouping = {0};
    return read_filters(job, "step", &query) && read_duration(job, "step", &grouping.bucket_ms) &&
           write_sums(job, query, &grouping, AUDIT_GROUPS_MAX);
}

/* Sums for each secret, agent and host, the busiest first. */
static bool sum_usage(struct console_job *job)
{
    static const struct audit_grouping grouping = {
        {AUDIT_FIELD_SECRET, AUDIT_FIELD_AGENT, AUDIT_FIELD_HOST}, .field_count = 3};
    struct audit_query query = {0};
    return read_filters(job, NULL, &query) && write_sums(job, query, &grouping, USE_ROWS_MAX);
}

/* Problems past the limit are not listed, but the totals count them. */
static void write_problem(void *context, const struct audit_remark *remark)
{
    struct console_job *job = context;
    if (!remark->is_problem || job->problem_count++ >= PROBLEMS_MAX)
        return;
    json_open(&job->json, NULL, '{');
    json_string(&job->json, "file", remark->file);
    json_number(&job->json, "line", remark->line);
    json_string(&job->json, "text", remark->text);
    json_close(&job->json, '}');
}

/* What `log verify` would say. */
static bool check_chain(struct console_job *job)
{
    struct json_writer *json = &job->json;
    struct audit_totals totals = {0};
    json_open(json, NULL, '{');
    json_open(json, "first_problems", '[');
    if (!audit_verify(job->home, write_problem, job, &totals, &job->error))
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

static bool list_approvals(struct console_job *job)
{
    return write_tree(job, approval_list(job->home, &job->error));
}

static const char *read_id(struct console_job *job)
{
    if (!read_form(job))
        return NULL;
    const char *id = query_form_value(&job->form, "id");
    job->status = id ? 409 : 400; /* should it fail from here on */
    if (!id)
        error_set(&job->error, "id is missing");
    return id;
}

static bool show_approval(struct console_job *job)
{
    const char *id = read_id(job);
    return id && write_tree(job, approval_find(job->home, id, &job->error));
}

/* Every route that changes anything ends here. */
static bool apply(struct console_job *job, const struct admin_op *op)
{
    char peer[IP_TEXT_SIZE];
    ip_format(&job->request->peer, peer);
    struct actor actor = {.via = VIA_CONSOLE};
    (void)snprintf(actor.name, sizeof actor.name, "console:%s", peer);
    const struct admin admin = {job->home};
    SCOPED(admin_result_release) struct admin_result result = {0};
    struct admin_error error;
    bool is_applied = admin_apply(&admin, &actor, op, 1, false, &result, &error);
    for (size_t i = 0; i < result.warnings.count; i++)
        text_notice("warning: %s", result.warnings.items[i]);
    json_open(&job->json, NULL, '{');
    json_close(&job->json, '}');
    return is_applied || error_set(&job->error, "%s", error.text.text);
}

static bool answer_approval(struct console_job *job, enum admin_verb verb)
{
    struct admin_op op = {verb, .name = read_id(job)};
    return op.name && (verb != ADMIN_ALLOW || read_duration(job, "for", &op.duration_ms)) &&
           apply(job, &op);
}

static bool allow_approval(struct console_job *job)
{
    return answer_approval(job, ADMIN_ALLOW);
}

static bool deny_approval(struct console_job *job)
{
    return answer_approval(job, ADMIN_DENY);
}

static bool write_metrics(struct console_job *job)
{
    /* /metrics needs no token, so the store's own error, which can name a path, is not shown. */
    struct error hidden;
    SCOPED(json_free)
    cJSON *waiting = approval_list(job->home, &hidden);
    metrics_write(job->metrics, (size_t)cJSON_GetArraySize(waiting), job->answer);
    return waiting || error_set(&job->error, "the store cannot be read");
}

#define METRICS "text/plain; version=0.0.4; charset=utf-8"

static const struct console_route routes[] = {
    {"GET", "/metrics", QUEUE_STORE, METRICS, write_metrics, ROUTE_IS_PUBLIC},
    {"GET", "/api/records", QUEUE_RECORDS, JSON, .run = list_records},
    {"GET", "/api/traffic", QUEUE_SUMS, JSON, .run = sum_traffic},
    {"GET", "/api/usage", QUEUE_SUMS, JSON, .run = sum_usage},
    {"GET", "/api/chain", QUEUE_CHAIN, JSON, .run = check_chain},
    {"GET", "/api/approvals", QUEUE_STORE, JSON, .run = list_approvals},
    {"GET", "/api/approval", QUEUE_STORE, JSON, .run = show_approval},
    {"POST", "/api/approval/allow", QUEUE_STORE, JSON, .run = allow_approval},
    {"POST", "/api/approval/deny", QUEUE_STORE, JSON, .run = deny_approval},
};

const struct console_route *console_route_find(struct slice path)
{
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        if (slice_equal(path, slice_of(routes[i].path)))
            return &routes[i];
    }
    return NULL;
}

bool console_token_digest(struct slice token, unsigned char digest[static SECRET_DIGEST_SIZE])
{
    SCOPED(secret_free) struct secret *held = secret_new(token);
    if (held)
        secret_digest(held, digest);
    return held != NULL;
}

static bool is_token(const struct console_link *link, struct slice text)
{
    return link->token[0] && text.length == sizeof link->token - 1 &&
           CRYPTO_memcmp(text.data, link->token, text.length) == 0;
}

static bool run_route(const struct keyd *keyd, struct console_job *job)
{
    const struct console_route *route = console_route_find(slice_of(job->request->path));
    job->status = route ? 401 : 404;
    if (!route ||
        (route->access != ROUTE_IS_PUBLIC && !is_token(&keyd->link, slice_of(job->request->token))))
        return error_set(&job->error, "keyd does not answer that.");
    job->status = 500;
    return route->run(job) &&
           (!job->answer->failed || error_set(&job->error, "the answer is too long"));
}

void console_route_run(const struct keyd *keyd, struct ipc_console *request)
{
    struct console_job job = {keyd->setup.home, keyd->setup.metrics, request,
                              .answer = &request->answer, .json.out = &request->answer};
    request->status = run_route(keyd, &job) ? 200 : job.status;
    query_form_release(&job.form);
    if (request->status == 200)
        return;
    buffer_clear(job.answer);
    buffer_printf(job.answer, "%s\n", job.error.text);
}

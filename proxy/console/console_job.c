#include "proxy/console/console_job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/base/duration.h"
#include "proxy/console/form.h"
#include "proxy/console/report.h"
#include "proxy/state/approval.h"

#define JSON "application/json"

enum {
    ANSWER_MAX = 64 * 1024 * 1024
};

/* Takes `value`, which is NULL after a failure. */
static bool answer_with(struct errand *errand, cJSON *value)
{
    if (!value)
        return false;
    char *text = cJSON_PrintUnformatted(value);
    cJSON_Delete(value);
    errand->answer.failed = !text;
    buffer_append(&errand->answer, slice_of(text));
    cJSON_free(text);
    return true;
}

static bool misuse(struct errand *errand)
{
    errand->status = 400;
    return false;
}

static bool read_form(struct errand *errand, struct form *form)
{
    return form_parse(form, buffer_view(&errand->query), &errand->error) || misuse(errand);
}

/* All of the form but `except`, which may be NULL. The query borrows from the form. */
static bool read_filters(struct errand *errand, struct form *form, const char *except,
                         struct audit_query *query)
{
    if (!read_form(errand, form))
        return false;
    for (size_t i = 0; i < form->names.count; i++) {
        const char *name = form->names.items[i];
        if ((except && strcmp(name, except) == 0) ||
            audit_query_set(query, name, form->values.items[i], &errand->error))
            continue;
        const struct error cause = errand->error;
        error_set(&errand->error, "%s %s", name, cause.text);
        return misuse(errand);
    }
    return true;
}

static bool read_duration(struct errand *errand, const struct form *form, const char *name,
                          int64_t *ms)
{
    const char *text = form_value(form, name);
    if (!text || duration_parse(slice_of(text), ms, &errand->error))
        return true;
    error_prefix(&errand->error, "%s", name);
    return misuse(errand);
}

static bool list_records(struct errand *errand)
{
    SCOPED(form_release) struct form form = {0};
    struct audit_query query = {0};
    return read_filters(errand, &form, NULL, &query) &&
           answer_with(errand, report_records(errand->sources.home, query, &errand->error));
}

static bool sum_traffic(struct errand *errand)
{
    SCOPED(form_release) struct form form = {0};
    struct audit_query query = {0};
    int64_t step_ms = 0;
    return read_filters(errand, &form, "step", &query) &&
           read_duration(errand, &form, "step", &step_ms) &&
           answer_with(errand,
                       report_traffic(errand->sources.home, query, step_ms, &errand->error));
}

static bool sum_usage(struct errand *errand)
{
    SCOPED(form_release) struct form form = {0};
    struct audit_query query = {0};
    return read_filters(errand, &form, NULL, &query) &&
           answer_with(errand, report_usage(errand->sources.home, query, &errand->error));
}

static bool check_chain(struct errand *errand)
{
    return answer_with(errand, report_chain(errand->sources.home, &errand->error));
}

static bool list_approvals(struct errand *errand)
{
    return answer_with(errand, approval_list(errand->sources.home, &errand->error));
}

static const char *read_id(struct errand *errand, struct form *form)
{
    if (!read_form(errand, form))
        return NULL;
    const char *id = form_value(form, "id");
    errand->status = id ? 409 : 400; /* should it fail from here on */
    if (!id)
        error_set(&errand->error, "id is missing");
    return id;
}

static bool show_approval(struct errand *errand)
{
    SCOPED(form_release) struct form form = {0};
    const char *id = read_id(errand, &form);
    return id && answer_with(errand, approval_find(errand->sources.home, id, &errand->error));
}

static bool decide_approval(struct errand *errand, struct approval_answer answer)
{
    char peer[IP_TEXT_SIZE];
    ip_format(&errand->peer.ip, peer);
    (void)snprintf(answer.person, sizeof answer.person, "console:%s", peer);
    SCOPED(form_release) struct form form = {0};
    const char *id = read_id(errand, &form);
    buffer_append_text(&errand->answer, "{}");
    return id &&
           (answer.outcome != APPROVAL_GIVEN ||
            read_duration(errand, &form, "for", &answer.pass_ms)) &&
           approval_decide(errand->sources.home, errand->sources.audit, id, &answer,
                           &errand->error);
}

static bool allow_approval(struct errand *errand)
{
    return decide_approval(errand, (struct approval_answer){.outcome = APPROVAL_GIVEN});
}

static bool deny_approval(struct errand *errand)
{
    return decide_approval(errand, (struct approval_answer){.outcome = APPROVAL_DENIED});
}

static bool write_metrics(struct errand *errand)
{
    struct error not_for_strangers;
    SCOPED(json_free)
    cJSON *waiting = approval_list(errand->sources.home, &not_for_strangers);
    metrics_write(errand->sources.metrics, (size_t)cJSON_GetArraySize(waiting), &errand->answer);
    return waiting || error_set(&errand->error, "the store cannot be read");
}

static const struct errand_route routes[] = {
    {"GET", "/metrics", LANE_STORE, "text/plain; version=0.0.4; charset=utf-8", write_metrics},
    {"GET", "/api/records", LANE_RECORDS, JSON, list_records},
    {"GET", "/api/traffic", LANE_SUMS, JSON, sum_traffic},
    {"GET", "/api/usage", LANE_SUMS, JSON, sum_usage},
    {"GET", "/api/chain", LANE_CHAIN, JSON, check_chain},
    {"GET", "/api/approvals", LANE_STORE, JSON, list_approvals},
    {"GET", "/api/approval", LANE_STORE, JSON, show_approval},
    {"POST", "/api/approval/allow", LANE_STORE, JSON, allow_approval},
    {"POST", "/api/approval/deny", LANE_STORE, JSON, deny_approval},
};

const struct errand_route *errand_route(struct slice path)
{
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        if (slice_equal(path, slice_of(routes[i].path)))
            return &routes[i];
    }
    return NULL;
}

static void run(void *context)
{
    struct errand *errand = context;
    errand->status = 500;
    if (errand->route->run(errand) &&
        (!errand->answer.failed || error_set(&errand->error, "the answer is too long"))) {
        errand->status = 200;
        return;
    }
    buffer_clear(&errand->answer);
    buffer_printf(&errand->answer, "%s\n", errand->error.text);
}

static void release(void *context)
{
    struct errand *errand = context;
    buffer_release(&errand->query);
    buffer_release(&errand->answer);
    free(errand);
}

const struct job_type errand_job = {run, release};

struct errand *errand_new(const struct errand_route *route, struct errand_sources sources,
                          const struct endpoint *peer, struct slice query)
{
    struct errand *errand = malloc(sizeof *errand);
    if (!errand)
        return NULL;
    *errand = (struct errand){route, sources, *peer, BUFFER_UP_TO(query.length),
                              .answer = BUFFER_UP_TO(ANSWER_MAX)};
    buffer_append(&errand->query, query);
    if (!errand->query.failed)
        return errand;
    release(errand);
    return NULL;
}

#include "proxy/console/api.h"

#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proxy/admin/admin.h"
#include "proxy/audit/files/query.h"
#include "proxy/audit/files/reader.h"
#include "proxy/audit/files/sums.h"
#include "proxy/audit/files/verify.h"
#include "proxy/base/json.h"
#include "proxy/base/text.h"
#include "proxy/exchange/reply.h"
#include "proxy/state/approval.h"
#include "tokenizer/base/duration.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/base/error.h"
#include "tokenizer/base/http_message.h"

enum {
    PARAMETERS_MAX = 32,

    ANSWER_MAX = 64 * 1024 * 1024,
    RECORDS_USUAL = 100,
    RECORDS_MAX = 1000,
    USE_ROWS_MAX = 200,
    PROBLEMS_MAX = 20,
};

static bool append_decoded(struct text_list *list, struct slice text, struct error *error)
{
    SCOPED(buffer_release) struct buffer decoded = BUFFER_UP_TO(text.length + 1);
    percent_decode(&decoded, text);
    const char *string = buffer_string(&decoded);
    if (!decoded.failed && strlen(string) != buffer_length(&decoded))
        return error_set(error, "a parameter holds a NUL");
    return (!decoded.failed && text_list_append(list, string)) || error_no_memory(error);
}

static bool form_parse(struct console_form *form, struct slice query, struct error *error)
{
    while (query.length) {
        struct slice value = slice_cut(&query, '&');
        struct slice name = slice_cut(&value, '=');
        if (form->names.count == PARAMETERS_MAX)
            return error_set(error, "there are more than %d parameters", PARAMETERS_MAX);
        if (name.length && (!append_decoded(&form->names, name, error) ||
                            !append_decoded(&form->values, value, error)))
            return false;
    }
    return true;
}

/* NULL if there is none. */
static const char *form_value(const struct console_form *form, const char *name)
{
    for (size_t i = 0; i < form->values.count; i++) {
        if (strcmp(form->names.items[i], name) == 0)
            return form->values.items[i];
    }
    return NULL;
}

static void form_release(struct console_form *form)
{
    text_list_clear(&form->names);
    text_list_clear(&form->values);
}

/* The answers that need the disk. */

#define JSON "application/json"

static bool bad_request(struct console_job *job)
{
    job->status = 400;
    return false;
}

static bool read_form(struct console_job *job)
{
    return form_parse(&job->form, buffer_view(&job->query), &job->error) || bad_request(job);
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
    const char *text = form_value(&job->form, name);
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
    struct audit_reader *reader = audit_reader_open(job->sources.home, query, &job->error);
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
    if (!audit_sums_make(&sums, job->sources.home, query, grouping, &job->error))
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
    if (!audit_verify(job->sources.home, write_problem, job, &totals, &job->error))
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
    return write_tree(job, approval_list(job->sources.home, &job->error));
}

static const char *read_id(struct console_job *job)
{
    if (!read_form(job))
        return NULL;
    const char *id = form_value(&job->form, "id");
    job->status = id ? 409 : 400; /* should it fail from here on */
    if (!id)
        error_set(&job->error, "id is missing");
    return id;
}

static bool show_approval(struct console_job *job)
{
    const char *id = read_id(job);
    return id && write_tree(job, approval_find(job->sources.home, id, &job->error));
}

/* Every route that changes anything ends here. */
static bool apply(struct console_job *job, const struct admin_op *op)
{
    char peer[IP_TEXT_SIZE];
    ip_format(&job->peer.ip, peer);
    struct actor actor = {.via = VIA_CONSOLE};
    (void)snprintf(actor.name, sizeof actor.name, "console:%s", peer);
    const struct admin admin = {job->sources.home, job->sources.audit};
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
    cJSON *waiting = approval_list(job->sources.home, &hidden);
    metrics_write(job->sources.metrics, (size_t)cJSON_GetArraySize(waiting), &job->answer);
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

const struct console_route *api_find_route(struct slice path)
{
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        if (slice_equal(path, slice_of(routes[i].path)))
            return &routes[i];
    }
    return NULL;
}

static void run(void *context)
{
    struct console_job *job = context;
    job->status = 500;
    job->json.out = &job->answer;
    if (job->route->run(job) &&
        (!job->answer.failed || error_set(&job->error, "the answer is too long"))) {
        job->status = 200;
        return;
    }
    buffer_clear(&job->answer);
    buffer_printf(&job->answer, "%s\n", job->error.text);
}

static void release(void *context)
{
    struct console_job *job = context;
    buffer_release(&job->query);
    form_release(&job->form);
    buffer_release(&job->answer);
    free(job);
}

const struct job_type api_job_type = {run, release};

struct console_job *api_job_new(const struct console_route *route, struct console_sources sources,
                                const struct endpoint *peer, struct slice query)
{
    struct console_job *job = malloc(sizeof *job);
    if (!job)
        return NULL;
    *job = (struct console_job){route, sources, *peer, BUFFER_UP_TO(query.length),
                                .answer = BUFFER_UP_TO(ANSWER_MAX)};
    buffer_append(&job->query, query);
    if (!job->query.failed)
        return job;
    release(job);
    return NULL;
}

/* Who may ask the console what. */

/*
 * This stops DNS rebinding. An attacker can make a name of theirs resolve to us, and a browser then
 * lets their page read our answers. They cannot do so with an address or `localhost`.
 */
static bool is_our_host(struct slice authority, const struct host *name)
{
    struct host host;
    uint16_t port = 0;
    return authority_parse(authority, &host, &port) &&
           (host.is_ip || slice_equal(slice_of(host.name), SLICE("localhost")) ||
            (name && host_equal(&host, name)));
}

static bool is_origin_of(struct slice origin, struct slice authority)
{
    struct destination destination;
    struct slice named;
    struct slice rest;
    return url_parse(origin, &destination, &named, &rest) && !rest.length &&
           slice_equal_nocase(named, authority);
}

/* Why a browser must have been misled into this request, or NULL. `name` may be NULL. */
static const char *find_forgery(const struct http_head *request, const struct host *name)
{
    struct slice authority = http_value(request, SLICE("Host"));
    if (http_count(request, SLICE("Host")) != 1 || !is_our_host(authority, name))
        return "The console is reached by its address, as localhost, or by its --console-host.\n";
    size_t origins = http_count(request, SLICE("Origin"));
    if (origins > 1 || (origins && !is_origin_of(http_value(request, SLICE("Origin")), authority)))
        return "The console does not answer other sites.\n";
    return NULL;
}

static bool is_token(const struct console_link *link, struct slice text)
{
    return text.length == sizeof link->token - 1 &&
           CRYPTO_memcmp(text.data, link->token, text.length) == 0;
}

/*
 * The token is not kept in a cookie, which browsers would also send to every other port of this
 * host.
 */
static bool has_bearer_token(const struct http_head *request, const struct console_link *link)
{
    struct slice token = http_value(request, SLICE("Authorization"));
    return slice_equal_nocase(slice_cut(&token, ' '), SLICE("Bearer")) && is_token(link, token);
}

static bool has_query_token(struct slice query, const struct console_link *link)
{
    SCOPED(form_release) struct console_form form = {0};
    return form_parse(&form, query, ERROR_IGNORED) &&
           is_token(link, slice_of(form_value(&form, "token")));
}

/* Choosing and sending a response. */

#define TEXT "text/plain; charset=utf-8"

/* With no policy for trusted types, the page cannot turn a string into markup even by mistake. */
#define CONTENT_POLICY                                                                  \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "         \
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " \
    "require-trusted-types-for 'script'; trusted-types 'none'"

static const struct {
    const char *ending, *type;
} types[] = {
    {".html", "text/html; charset=utf-8"},
    {".css", "text/css; charset=utf-8"},
    {".js", "text/javascript; charset=utf-8"},
    {".svg", "image/svg+xml"},
};

/* `extra` has no name if there is none. */
static void send_reply(struct channel *client, const struct http_head *request, struct reply reply,
                       struct field extra)
{
    const struct field fields[] = {
        {SLICE("Content-Security-Policy"), SLICE(CONTENT_POLICY)},
        {SLICE("X-Content-Type-Options"), SLICE("nosniff")},
        {SLICE("Referrer-Policy"), SLICE("no-referrer")},
        {SLICE("Cross-Origin-Resource-Policy"), SLICE("same-origin")},
        {SLICE("Cross-Origin-Opener-Policy"), SLICE("same-origin")},
        reply.status == 401 ? (struct field){SLICE("WWW-Authenticate"), SLICE("Bearer")} : extra,
    };
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        reply.fields[i] = fields[i];
    if (!reply.phrase)
        reply.phrase = http_status_phrase(reply.status);
    reply.ends_connection = !request;
    reply_send(client, request, &reply);
}

void api_send_text(struct channel *client, const struct http_head *request, unsigned status,
                   const char *text)
{
    send_reply(client, request, (struct reply){status, .type = TEXT, .body = slice_of(text)},
               (struct field){0});
}

void api_send_result(struct channel *client, const struct http_head *request,
                     const struct console_job *job)
{
    const struct reply reply = {job->status, .type = job->status == 200 ? job->route->type : TEXT,
                                .body = buffer_view(&job->answer)};
    send_reply(client, request, reply, (struct field){0});
}

static struct reply find_asset(struct slice name)
{
    const struct console_asset *asset = console_assets;
    while (asset->name && !slice_equal(name, slice_of(asset->name)))
        asset++;
    for (size_t i = 0; asset->name && i < COUNT_OF(types); i++) {
        if (slice_ends_with(name, slice_of(types[i].ending)))
            return (struct reply){200, .type = types[i].type, .body = slice_of(asset->text)};
    }
    return (struct reply){404, .type = TEXT, .body = SLICE("There is no such page.\n")};
}

/* The files hold no data. The page comes with a 401 too, as its tab may remember the token. */
static void send_asset(const struct console_api *api, struct channel *client,
                       const struct http_head *request)
{
    struct slice query = request->target;
    struct slice path = slice_cut(&query, '?');
    bool is_page = slice_equal(path, SLICE("/")) || slice_equal(path, SLICE("/index.html"));
    struct reply reply = find_asset(is_page ? SLICE("index.html") : slice_drop(path, 1));
    if (is_page && !has_query_token(query, &api->link) && !has_bearer_token(request, &api->link))
        reply.status = 401;
    send_reply(client, request, reply, (struct field){0});
}

static bool check_method(struct channel *client, const struct http_head *request,
                         const char *method)
{
    bool is_head = slice_equal(request->method, SLICE("HEAD"));
    if (slice_equal(is_head ? SLICE("GET") : request->method, slice_of(method)))
        return true;
    const struct reply reply = {405, "Method Not Allowed", .type = TEXT,
                                .body = SLICE("That method is not for here.\n")};
    send_reply(client, request, reply, (struct field){SLICE("Allow"), slice_of(method)});
    return false;
}

const struct console_route *api_answer(const struct console_api *api, struct channel *client,
                                       const struct http_head *request)
{
    struct slice query = request->target;
    struct slice path = slice_cut(&query, '?');
    const struct console_route *route = api_find_route(path);
    const char *forgery = find_forgery(request, api->name);
    bool needs_token =
        route ? route->access == ROUTE_NEEDS_TOKEN : slice_starts_with(path, SLICE("/api/"));
    if (slice_equal(path, SLICE("/healthz")))
        api_send_text(client, request, api->is_draining ? 503 : 200,
                      api->is_draining ? "stopping\n" : "ok\n");
    else if (forgery)
        api_send_text(client, request, 403, forgery);
    else if (needs_token && !has_bearer_token(request, &api->link))
        api_send_text(client, request, 401, "This needs the token of 'coatcheck console url'.\n");
    else if (http_has_content(request))
        api_send_text(client, request, 400, "The console takes no request with a body.\n");
    else if (!check_method(client, request, route ? route->method : "GET"))
        return NULL;
    else if (route)
        return route;
    else
        send_asset(api, client, request);
    return NULL;
}

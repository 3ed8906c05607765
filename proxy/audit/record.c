#include "proxy/audit/record.h"

#include "proxy/audit/stamp.h"
#include "proxy/audit/target.h"
#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "tokenizer/base/json_writer.h"
#include "tokenizer/scan/finding.h"

enum {
    NAME_LENGTH_MAX = 256,
    DETAIL_LENGTH_MAX = 4096,
    SECRETS_MAX = 256,
    /* Real names never come near this. It leaves room for one more finding, and the detail. */
    FINDINGS_END = AUDIT_LINE_MAX - 64 * 1024,
};

#define KEY(name) SLICE(",\"" name "\":")

static const char *const VERDICT_NAMES[] = {
    [VERDICT_INCOMPLETE] = "incomplete",
    [VERDICT_ALLOWED] = "allowed",
    [VERDICT_REFUSED] = "refused",
    [VERDICT_FAILED] = "failed",
};

_Static_assert((int)AUDIT_ID_LENGTH < (int)AUDIT_ID_SIZE, "an id and its terminator must fit");

void audit_new_id(char id[static AUDIT_ID_SIZE])
{
    audit_stamp_id(clock_wall_ms(), id);
}

static const struct audit_finding *find_kind(const struct audit_request *request,
                                             enum finding_kind kind)
{
    for (size_t i = 0; i < request->finding_count; i++) {
        if (text_equal(request->findings[i].kind, finding_kind_name(kind)))
            return &request->findings[i];
    }
    return NULL;
}

const struct audit_finding *audit_request_leak(const struct audit_request *request)
{
    const struct audit_finding *secret = find_kind(request, FINDING_SECRET);
    return secret ? secret : find_kind(request, FINDING_CREDENTIAL);
}

/* Many readers end a string at \u0000, which would hide the rest; it becomes U+FFFD instead. */
static void append_string(struct buffer *body, struct slice text)
{
    if (slice_find_byte(text, '\0') == text.length) {
        json_append_string(body, text);
        return;
    }
    SCOPED(buffer_release) struct buffer copy = BUFFER_UP_TO(text.length);
    for (size_t i = 0; i < text.length; i++)
        buffer_append(&copy, text.data[i] ? (struct slice){text.data + i, 1} : SLICE("\xff"));
    json_append_string(body, buffer_view(&copy));
}

static void add_text(struct buffer *body, struct slice key, struct slice text)
{
    buffer_append(body, key);
    if (text.length)
        append_string(body, text);
    else
        buffer_append(body, SLICE("null"));
}

static void add_name(struct buffer *body, struct slice key, const char *name)
{
    add_text(body, key, slice_take(slice_of(name), NAME_LENGTH_MAX));
}

static void add_number(struct buffer *body, struct slice key, uint64_t number)
{
    buffer_append(body, key);
    buffer_append_number(body, number);
}

static void add_known_number(struct buffer *body, struct slice key, uint64_t number)
{
    if (number)
        add_number(body, key, number);
    else
        add_name(body, key, NULL);
}

static void add_detail(struct buffer *body, const char *detail)
{
    if (detail && *detail)
        add_text(body, KEY("detail"), slice_take(slice_of(detail), DETAIL_LENGTH_MAX));
}

/* Readers rely on finding these first, in this order. */
static void start(struct buffer *body, enum audit_kind kind, const char *id, int64_t time_ms)
{
    char time[AUDIT_TIME_SIZE];
    audit_stamp_time(time_ms, time);
    audit_body_start(body, kind);
    add_name(body, KEY("id"), id);
    add_name(body, KEY("time"), time);
}

static void start_with_new_id(struct buffer *body, enum audit_kind kind, int64_t time_ms)
{
    char id[AUDIT_ID_LENGTH + 1];
    audit_stamp_id(time_ms, id);
    start(body, kind, id, time_ms);
}

static void add_path(struct buffer *body, struct slice path)
{
    SCOPED(buffer_release) struct buffer masked = BUFFER_UP_TO(AUDIT_PATH_MAX);
    bool whole = audit_target_mask(&masked, path);
    body->failed |= masked.failed;
    add_text(body, KEY("path"), buffer_view(&masked));
    if (!whole)
        buffer_append(body, SLICE(",\"path_truncated\":true"));
}

static void add_question(struct buffer *body, const struct audit_request *request)
{
    const struct destination *to = request->destination;
    if (to && !*to->host.name)
        to = NULL;
    char client[AUTHORITY_TEXT_SIZE];
    endpoint_format(&request->client, client);
    add_name(body, KEY("agent"), request->agent);
    add_name(body, KEY("client"), request->client.port ? client : NULL);
    add_text(body, KEY("method"), slice_take(request->method, NAME_LENGTH_MAX));
    add_name(body, KEY("scheme"), to && to->port ? scheme_name(to->scheme) : NULL);
    add_name(body, KEY("host"), to ? to->host.name : NULL);
    add_known_number(body, KEY("port"), to ? to->port : 0);
    add_path(body, request->path);
    add_name(body, KEY("protocol"), request->protocol);
    if (request->other_methods && request->other_methods[0])
        add_text(body, KEY("other_methods"), slice_of(request->other_methods));
    if (request->uninspected)
        buffer_append_text(body, ",\"inspected\":false");
    add_name(body, KEY("rule"), request->rule);
    if (request->decided_by)
        add_name(body, KEY("decided_by"), request->decided_by);
    if (request->run)
        add_name(body, KEY("run"), request->run);
}

static void add_secrets_and_findings(struct buffer *body, const struct audit_request *request)
{
    buffer_append(body, SLICE(",\"secrets\":["));
    for (size_t i = 0; i < request->secret_count && i < SECRETS_MAX; i++)
        add_name(body, i ? SLICE(",") : SLICE(""), request->secrets[i]);
    buffer_append(body, SLICE("],\"findings\":["));
    for (size_t i = 0; i < request->finding_count && i < AUDIT_FINDINGS_MAX; i++) {
        if (buffer_length(body) > FINDINGS_END)
            break;
        const struct audit_finding *finding = &request->findings[i];
        add_name(body, i ? SLICE(",{\"kind\":") : SLICE("{\"kind\":"), finding->kind);
        add_name(body, KEY("secret"), finding->secret);
        add_name(body, KEY("where"), finding->where);
        add_name(body, KEY("encoding"), finding->encoding);
        buffer_append_byte(body, '}');
    }
    buffer_append_byte(body, ']');
}

static void add_outcome(struct buffer *body, const struct audit_request *request)
{
    add_name(body, KEY("verdict"), VERDICT_NAMES[request->verdict]);
    add_name(body, KEY("reason"), reason_name(request->reason));
    add_known_number(body, KEY("status"), request->status);
    add_secrets_and_findings(body, request);
    add_number(body, KEY("bytes_up"), request->bytes_up);
    add_number(body, KEY("bytes_down"), request->bytes_down);
    add_number(body, KEY("duration_ms"), request->duration_ms);
    add_detail(body, request->detail);
}

void audit_record_begin(struct buffer *body, const struct audit_request *request)
{
    start(body, AUDIT_KIND_BEGIN, request->id, request->time_ms);
    add_question(body, request);
    add_secrets_and_findings(body, request);
}

void audit_record_end(struct buffer *body, const struct audit_request *request)
{
    audit_body_start(body, AUDIT_KIND_END);
    add_name(body, KEY("id"), request->id);
    add_outcome(body, request);
}

void audit_record_request(struct buffer *body, const struct audit_request *request)
{
    start(body, AUDIT_KIND_REQUEST, request->id, request->time_ms);
    add_question(body, request);
    add_outcome(body, request);
}

void audit_record_change(struct buffer *body, const struct audit_change *change, int64_t time_ms)
{
    start_with_new_id(body, AUDIT_KIND_CHANGE, time_ms);
    add_name(body, KEY("action"), change->action);
    add_name(body, KEY("object"), change->object);
    add_name(body, KEY("name"), change->name);
    add_detail(body, change->detail);
}

static void add_run(struct buffer *body, const char *action, const struct audit_run *run)
{
    add_name(body, KEY("action"), action);
    add_name(body, KEY("run"), run->id);
    add_name(body, KEY("agent"), run->agent);
    add_text(body, KEY("command"), slice_take(slice_of(run->command), DETAIL_LENGTH_MAX));
    add_text(body, KEY("folder"), slice_take(slice_of(run->folder), DETAIL_LENGTH_MAX));
    add_name(body, KEY("preset"), run->preset);
    add_detail(body, run->detail);
}

void audit_record_run_start(struct buffer *body, const struct audit_run *run, int64_t time_ms)
{
    start(body, AUDIT_KIND_RUN, run->id, time_ms);
    add_run(body, "start", run);
}

void audit_record_run_end(struct buffer *body, const struct audit_run *run, int64_t time_ms)
{
    start_with_new_id(body, AUDIT_KIND_RUN, time_ms);
    add_run(body, "end", run);
    if (run->exit_status < 0)
        add_name(body, KEY("exit_status"), NULL);
    else
        add_number(body, KEY("exit_status"), (uint64_t)run->exit_status);
}

void audit_record_gap(struct buffer *body, uint64_t count, int64_t time_ms)
{
    start_with_new_id(body, AUDIT_KIND_GAP, time_ms);
    add_number(body, KEY("count"), count);
}

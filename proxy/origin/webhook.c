#include "proxy/origin/webhook.h"

#include <stdlib.h>

#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "tokenizer/base/json_writer.h"

enum {
    DEADLINE_MS = 10 * 1000,
    TEXT_MAX = 64 * 1024,
};

struct webhook {
    struct webhook_setup setup;
    struct task task;
    int64_t started_ms;
    struct slice authority;
    struct buffer target, body;
    struct pool_request connection;
    struct channel *channel;

    struct audit_request record;
    char id[AUDIT_ID_SIZE];
    bool is_recorded; /* as begun, and not yet as ended */
};

static struct slice member(const cJSON *approval, const char *key)
{
    return slice_take(audit_json_text(approval, key), AUDIT_PATH_MAX);
}

/* Chat services read markup in `text`, so it has nothing that an agent is free to choose. */
static void write_body(struct buffer *body, const cJSON *approval)
{
    static const char *const keys[] = {"id", "time", "expires", "agent", "method", "url", "rule"};
    struct slice id = member(approval, "id");
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(TEXT_MAX);
    buffer_printf(&text, "A request of %.*s waits for approval: coatcheck approval show %.*s",
                  SLICE_ARGS(member(approval, "agent")), SLICE_ARGS(id));
    struct json_writer json = {.out = body};
    json_open(&json, NULL, '{');
    json_string(&json, "event", "approval_waiting");
    json_slice(&json, "text", buffer_view(&text));
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        json_slice(&json, keys[i], member(approval, keys[i]));
    json_open(&json, "secrets", '[');
    const cJSON *name = NULL;
    cJSON_ArrayForEach (name, cJSON_GetObjectItemCaseSensitive(approval, "secrets"))
        json_slice(&json, NULL, slice_of(cJSON_GetStringValue(name)));
    json_close(&json, ']');
    json_close(&json, '}');
}

/* The operator chose the address, so it may be a private one. */
static bool set_destination(struct webhook *webhook)
{
    webhook->connection = (struct pool_request){
        .order = {.protocol = DIAL_HTTP1,
                  .permit.allow_private = true,
                  .asker = webhook->setup.url},
        .agent_uid = "webhook", /* so no agent's request shares the connection */
        .owner = &webhook->task,
        .wants_new = true,
    };
    struct slice target;
    if (!url_parse(slice_of(webhook->setup.url), &webhook->connection.order.destination,
                   &webhook->authority, &target))
        return false;
    buffer_append_text(&webhook->target, slice_starts_with(target, SLICE("/")) ? "" : "/");
    buffer_append(&webhook->target, target);
    return !webhook->target.failed;
}

static bool begin_record(struct webhook *webhook)
{
    audit_new_id(webhook->id);
    webhook->record = (struct audit_request){
        .id = webhook->id,
        .time_ms = clock_wall_ms(),
        .method = SLICE("POST"),
        .destination = &webhook->connection.order.destination,
        .protocol = http_version_name(HTTP_1_1),
        .rule = "webhook",
    };
    webhook->is_recorded = audit_begin(webhook->setup.audit, &webhook->record);
    return webhook->is_recorded;
}

static void conclude(struct webhook *webhook, enum reason reason, const char *problem)
{
    struct audit_request *record = &webhook->record;
    record->verdict = reason ? VERDICT_FAILED : VERDICT_ALLOWED;
    record->reason = reason;
    record->detail = problem;
    record->duration_ms = (uint64_t)(clock_steady_ms() - webhook->started_ms);
    if (webhook->is_recorded)
        audit_end(webhook->setup.audit, record);
    webhook->is_recorded = false;
    if (reason_status(reason))
        text_notice("warning: the webhook at %.*s failed: %s", SLICE_ARGS(webhook->authority),
                    problem);
    pool_cancel(webhook->setup.pool, &webhook->connection);
    channel_close(&webhook->channel);
    task_cancel(&webhook->task);
}

static void send_request(struct webhook *webhook)
{
    struct field fields[] = {
        {SLICE("Host"), webhook->authority},
        {SLICE("User-Agent"), SLICE("coatcheck")},
        {SLICE("Content-Type"), SLICE("application/json")},
    };
    const struct http_head head = {
        .version = HTTP_1_1,
        .method = SLICE("POST"),
        .target = buffer_view(&webhook->target),
        .fields = fields,
        .field_count = COUNT_OF(fields),
        .body = HTTP_BODY_SIZED,
        .length = buffer_length(&webhook->body),
    };
    channel_send_head(webhook->channel, &head);
    channel_send_data(webhook->channel, buffer_view(&webhook->body));
    channel_send_end(webhook->channel, NULL);
    webhook->record.bytes_up = head.length;
}

static void advance(struct task *task)
{
    struct webhook *webhook = CONTAINER_OF(task, struct webhook, task);
    struct pool_result result = {0};
    enum io state = webhook->channel
                        ? IO_WAIT
                        : pool_acquire(webhook->setup.pool, &webhook->connection, &result);
    if (state == IO_OK) {
        webhook->channel = result.channel;
        send_request(webhook);
    }
    struct channel_event event =
        webhook->channel ? channel_peek(webhook->channel) : (struct channel_event){0};
    int64_t left_ms = webhook->started_ms + DEADLINE_MS - clock_steady_ms();
    if (event.kind == CHANNEL_HEAD)
        webhook->record.status = event.head->status;

    if (state != IO_OK && state != IO_WAIT)
        conclude(webhook, result.reason, result.problem);
    else if (event.kind == CHANNEL_FAILED)
        conclude(webhook, REASON_ORIGIN_PROTOCOL, event.problem);
    else if (webhook->record.status >= 300)
        conclude(webhook, REASON_ORIGIN_PROTOCOL, "it did not answer with a success");
    else if (webhook->record.status)
        conclude(webhook, REASON_NONE, NULL);
    else if (left_ms <= 0)
        conclude(webhook, REASON_ORIGIN_TIMEOUT, "it took too long");
    else
        task_wake_after(task, left_ms);
}

struct webhook *webhook_start(const struct webhook_setup *setup, const cJSON *approval)
{
    struct webhook *webhook = malloc(sizeof *webhook);
    if (!webhook)
        return NULL;
    *webhook = (struct webhook){.setup = *setup,
                                .started_ms = clock_steady_ms(),
                                .target = BUFFER_UP_TO(TEXT_MAX),
                                .body = BUFFER_UP_TO(TEXT_MAX)};
    task_init(&webhook->task, setup->loop, advance);
    write_body(&webhook->body, approval);
    if (set_destination(webhook) && !webhook->body.failed && begin_record(webhook)) {
        task_wake(&webhook->task);
        return webhook;
    }
    conclude(webhook, REASON_AUDIT_UNAVAILABLE, "its request could not be made or recorded");
    webhook_free(&webhook);
    return NULL;
}

void webhook_free(struct webhook **webhook)
{
    struct webhook *self = *webhook;
    if (!self)
        return;
    if (self->is_recorded)
        conclude(self, REASON_CLIENT_GONE, "the request that it announced has ended");
    buffer_release(&self->target);
    buffer_release(&self->body);
    free(self);
    *webhook = NULL;
}

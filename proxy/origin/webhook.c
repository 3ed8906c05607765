#include "proxy/origin/webhook.h"

#include <stdlib.h>

#include "proxy/base/text.h"
#include "proxy/origin/own_request.h"
#include "tokenizer/base/json_writer.h"

enum {
    DEADLINE_MS = 10 * 1000,
    TEXT_MAX = 64 * 1024,
    ACTIONS_SENT_MAX = 32,
};

struct webhook {
    struct task task;
    struct buffer body;
    struct own_request request;
};

static struct slice member(const cJSON *approval, const char *key)
{
    return slice_take(audit_json_text(approval, key), AUDIT_PATH_MAX);
}

static void write_actions(struct json_writer *json, const cJSON *approval)
{
    size_t sent = 0;
    uint64_t omitted = audit_json_number(approval, "actions_omitted");
    json_open(json, "actions", '[');
    const cJSON *action = NULL;
    cJSON_ArrayForEach (action, cJSON_GetObjectItemCaseSensitive(approval, "actions")) {
        if (sent++ < ACTIONS_SENT_MAX)
            json_string(json, NULL, cJSON_GetStringValue(action));
        else
            omitted++;
    }
    json_close(json, ']');
    if (omitted)
        json_number(json, "actions_omitted", omitted);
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
    write_actions(&json, approval);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        json_slice(&json, keys[i], member(approval, keys[i]));
    json_open(&json, "secrets", '[');
    const cJSON *name = NULL;
    cJSON_ArrayForEach (name, cJSON_GetObjectItemCaseSensitive(approval, "secrets"))
        json_slice(&json, NULL, slice_of(cJSON_GetStringValue(name)));
    json_close(&json, ']');
    json_close(&json, '}');
}

static void conclude(struct webhook *webhook, enum reason reason, const char *problem)
{
    if (reason_status(reason))
        text_notice("warning: the webhook at %.*s failed: %s",
                    SLICE_ARGS(webhook->request.authority), problem);
    own_request_end(&webhook->request, reason, problem);
    task_cancel(&webhook->task);
}

static void advance(struct task *task)
{
    struct webhook *webhook = CONTAINER_OF(task, struct webhook, task);
    struct own_request *request = &webhook->request;
    enum io state = own_request_advance(request);
    if (state == IO_OK && request->record.status >= 300)
        conclude(webhook, REASON_ORIGIN_PROTOCOL, "it did not answer with a success");
    else if (state != IO_WAIT)
        conclude(webhook, request->record.reason, request->problem);
}

struct webhook *webhook_start(const struct webhook_setup *setup, const cJSON *approval)
{
    struct webhook *webhook = malloc(sizeof *webhook);
    if (!webhook)
        return NULL;
    task_init(&webhook->task, setup->loop, advance);
    webhook->body = BUFFER_UP_TO(TEXT_MAX);
    write_body(&webhook->body, approval);
    webhook->request = (struct own_request){
        .pool = setup->pool,
        .audit = setup->audit,
        /* The operator chose the address, so it may be a private one. */
        .connection = {.order = {.permit.allow_private = true, .asker = setup->url},
                       .agent_uid = "webhook",
                       .owner = &webhook->task},
        .record.rule = "webhook",
        .timeout_ms = DEADLINE_MS,
        .type = SLICE("application/json"),
        .body = buffer_view(&webhook->body),
    };
    struct error error;
    if ((!webhook->body.failed || error_no_memory(&error)) &&
        own_request_start(&webhook->request, slice_of(setup->url), &error)) {
        task_wake(&webhook->task);
        return webhook;
    }
    conclude(webhook, REASON_AUDIT_UNAVAILABLE, error.text);
    webhook_free(&webhook);
    return NULL;
}

void webhook_free(struct webhook **webhook)
{
    struct webhook *self = *webhook;
    if (!self)
        return;
    conclude(self, REASON_CLIENT_GONE, "the request that it announced has ended");
    buffer_release(&self->body);
    free(self);
    *webhook = NULL;
}

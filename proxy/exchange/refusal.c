#include "proxy/exchange/refusal.h"

#include <stdio.h>

#include "proxy/exchange/git_push.h"
#include "proxy/exchange/reply.h"
#include "proxy/http/websocket.h"
#include "proxy/inspect/framer_grpc.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/base/json_writer.h"

enum {
    EXPLANATION_MAX = 4096,
    BODY_MAX = 16 * EXPLANATION_MAX
};

static bool has_remedy(const struct refusal *refusal)
{
    return refusal->remedy && refusal->remedy[0];
}

void refusal_explain(const struct refusal *refusal, const char *id, struct buffer *out)
{
    buffer_printf(out, "coatcheck: %s: %s", reason_name(refusal->reason), refusal->message);
    if (!slice_ends_with(buffer_view(out), SLICE(".")))
        buffer_append_byte(out, '.');
    if (id[0])
        buffer_printf(out, " Request %s.", id);
    if (has_remedy(refusal))
        buffer_printf(out, " To allow this, the operator can run: %s", refusal->remedy);
}

static bool is_for_s3(const struct http_head *request)
{
    return http_find(request, SLICE("X-Amz-Content-Sha256")) ||
           slice_starts_with(http_value(request, SLICE("Authorization")), SLICE("AWS"));
}

/*
 * `gh api` and a publishing npm accept anything, but can show only JSON. To S3, a request's type is
 * that of the object.
 */
static bool expects_json(const struct http_head *request)
{
    bool sends_json = slice_contains(http_value(request, SLICE("Content-Type")), SLICE("json"));
    return slice_contains(http_value(request, SLICE("Accept")), SLICE("json")) ||
           http_find(request, SLICE("Npm-Command")) || (sends_json && !is_for_s3(request));
}

static bool is_grpc(const struct http_head *head)
{
    return slice_starts_with_nocase(http_value(head, SLICE("Content-Type")),
                                    SLICE("application/grpc"));
}

static struct slice grpc_status_for(unsigned status)
{
    const struct slice invalid_argument = SLICE("3");
    const struct slice permission_denied = SLICE("7");
    const struct slice resource_exhausted = SLICE("8");
    const struct slice unavailable = SLICE("14");
    if (status >= 500)
        return unavailable;
    if (status == 403 || status == 407)
        return permission_denied;
    return status == 400 || status == 421 ? invalid_argument : resource_exhausted;
}

/* `space` keeps the message's text. */
static void set_grpc_status(struct field fields[static 2], const struct refusal *refusal,
                            struct slice explanation, struct buffer *space)
{
    percent_encode(space, explanation, " :/,'()*");
    fields[0] =
        (struct field){SLICE("grpc-status"), grpc_status_for(reason_status(refusal->reason))};
    fields[1] = (struct field){SLICE("grpc-message"), buffer_view(space)};
}

static void append_member(struct buffer *body, const char *key, struct slice value)
{
    buffer_printf(body, "%c\"%s\":", buffer_length(body) ? ',' : '{', key);
    json_append_string(body, value);
}

/* Clients differ in which member they show: npm and the OpenAI SDKs `error`, gh `message`. */
static void append_json(struct buffer *body, const struct refusal *refusal, const char *id,
                        struct slice explanation)
{
    append_member(body, "error", explanation);
    append_member(body, "message", explanation);
    append_member(body, "reason", slice_of(reason_name(refusal->reason)));
    append_member(body, "id", slice_of(id));
    if (has_remedy(refusal))
        append_member(body, "remedy", slice_of(refusal->remedy));
    buffer_append_text(body, "}\n");
}

static void append_xml(struct buffer *body, const struct refusal *refusal, const char *id,
                       struct slice explanation)
{
    buffer_printf(body,
                  "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<Error><Code>%s</Code><Message>",
                  reason_name(refusal->reason));
    for (size_t i = 0; i < explanation.length; i++) {
        char c = explanation.data[i];
        if (c == '<' || c == '>' || c == '&')
            buffer_printf(body, "&#%d;", c);
        else
            buffer_append_byte(body, c);
    }
    buffer_printf(body, "</Message><RequestId>%s</RequestId></Error>\n", id);
}

void refusal_send(const struct refusal *refusal, const char *id, const struct http_head *request,
                  struct channel *client)
{
    const char *name = reason_name(refusal->reason);
    struct reply reply = {
        .status = reason_status(refusal->reason),
        .phrase = name,
        .ends_connection = refusal->reason == REASON_BAD_REQUEST,
    };
    struct field *field = reply.fields;
    *field++ = (struct field){SLICE("Coatcheck-Reason"), slice_of(name)};
    if (id[0])
        *field++ = (struct field){SLICE("Coatcheck-Id"), slice_of(id)};
    char seconds[sizeof "4294967295"];
    if (refusal->retry_after_s) {
        (void)snprintf(seconds, sizeof seconds, "%u", refusal->retry_after_s);
        *field++ = (struct field){SLICE("Retry-After"), slice_of(seconds)};
    }
    if (reply.status == 407)
        *field++ = (struct field){SLICE("Proxy-Authenticate"), SLICE("Basic realm=\"coatcheck\"")};

    SCOPED(buffer_release) struct buffer explanation = BUFFER_UP_TO(EXPLANATION_MAX);
    SCOPED(buffer_release) struct buffer body = BUFFER_UP_TO(BODY_MAX);
    refusal_explain(refusal, id, &explanation);
    if (request && is_grpc(request) && reply.status != 407) {
        set_grpc_status(field, refusal, buffer_view(&explanation), &body);
        reply.status = 200;
        reply.type = "application/grpc";
        reply_send(client, request, &reply);
        return;
    }
    if (request && git_push_is(request) && reply.status != 407) {
        reply.status = 200;
        reply.type = GIT_PUSH_RESULT_TYPE;
        git_push_append_error(&body, buffer_view(&explanation));
    } else if (request && git_fetch_is(request) &&
               (refusal->reason == REASON_SECRET_LEAK || refusal->reason == REASON_UNSCANNABLE)) {
        reply.status = 200;
        reply.type = GIT_FETCH_RESULT_TYPE;
        git_fetch_append_error(&body, buffer_view(&explanation));
    } else if (request && expects_json(request)) {
        reply.type = "application/json";
        append_json(&body, refusal, id, buffer_view(&explanation));
    } else if (request && is_for_s3(request)) {
        reply.type = "application/xml";
        append_xml(&body, refusal, id, buffer_view(&explanation));
    } else {
        reply.type = "text/plain; charset=utf-8";
        buffer_printf(&body, "%s\n", buffer_string(&explanation));
    }
    reply.body = buffer_view(&body);
    reply_send(client, request, &reply);
}

static void close_websocket(enum reason reason, struct slice explanation, struct channel *client)
{
    /* RFC 6455 section 7.4.1. Clients try again after the first, and not after the second. */
    const struct slice internal_error = SLICE("\x03\xf3");
    const struct slice policy_violation = SLICE("\x03\xf0");
    SCOPED(buffer_release) struct buffer payload = BUFFER_UP_TO(WEBSOCKET_CONTROL_MAX);
    buffer_append(&payload, reason_status(reason) >= 500 ? internal_error : policy_violation);
    buffer_append(&payload,
                  slice_take(explanation, WEBSOCKET_CONTROL_MAX - buffer_length(&payload)));
    SCOPED(buffer_release)
    struct buffer frame = BUFFER_UP_TO(WEBSOCKET_HEADER_MAX + WEBSOCKET_CONTROL_MAX);
    websocket_write(&frame, (struct websocket_frame){.opcode = WEBSOCKET_CLOSE, .final = true},
                    buffer_view(&payload));
    channel_send_data(client, buffer_view(&frame));
    channel_send_end(client, NULL);
}

void refusal_interrupt(const struct refusal *refusal, const char *id,
                       const struct http_head *response, const struct git_fetch *git,
                       struct channel *client)
{
    SCOPED(buffer_release) struct buffer explanation = BUFFER_UP_TO(EXPLANATION_MAX);
    SCOPED(buffer_release) struct buffer space = BUFFER_UP_TO(BODY_MAX);
    refusal_explain(refusal, id, &explanation);
    if (response && response->status == 101) {
        close_websocket(refusal->reason, buffer_view(&explanation), client);
    } else if (response && response->version == HTTP_2 && response->body == HTTP_BODY_STREAMED &&
               grpc_is_body_of(response)) {
        struct field fields[2];
        set_grpc_status(fields, refusal, buffer_view(&explanation), &space);
        channel_send_end(client,
                         &(struct http_head){.fields = fields, .field_count = COUNT_OF(fields)});
    } else {
        git_fetch_interrupt(git, buffer_view(&explanation), client);
    }
}

#include "proxy/exchange/refusal.h"

#include "proxy/exchange/git_push.h"
#include "proxy/exchange/reply.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/base/json_text.h"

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

/* When it publishes, npm accepts anything but shows only JSON. */
static bool accepts_json(const struct http_head *request)
{
    return slice_contains(http_value(request, SLICE("Accept")), SLICE("json")) ||
           http_find(request, SLICE("Npm-Command"));
}

static bool is_for_s3(const struct http_head *request)
{
    return http_find(request, SLICE("X-Amz-Content-Sha256")) ||
           slice_starts_with(http_value(request, SLICE("Authorization")), SLICE("AWS"));
}

static bool is_grpc(const struct http_head *request)
{
    return slice_starts_with_nocase(http_value(request, SLICE("Content-Type")),
                                    SLICE("application/grpc"));
}

static struct slice grpc_status_for(unsigned status)
{
    if (status >= 500)
        return SLICE("14"); /* UNAVAILABLE */
    if (status == 403)
        return SLICE("7");                             /* PERMISSION_DENIED */
    return status == 400 || status == 421 ? SLICE("3") /* INVALID_ARGUMENT */
                                          : SLICE("8") /* RESOURCE_EXHAUSTED */;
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
    if (reply.status == 407)
        *field++ = (struct field){SLICE("Proxy-Authenticate"), SLICE("Basic realm=\"coatcheck\"")};

    SCOPED(buffer_release) struct buffer explanation = BUFFER_UP_TO(EXPLANATION_MAX);
    SCOPED(buffer_release) struct buffer body = BUFFER_UP_TO(BODY_MAX);
    refusal_explain(refusal, id, &explanation);
    if (request && is_grpc(request) && reply.status != 407) {
        percent_encode(&body, buffer_view(&explanation), " :/,'()*");
        *field++ = (struct field){SLICE("grpc-status"), grpc_status_for(reply.status)};
        *field = (struct field){SLICE("grpc-message"), buffer_view(&body)};
        reply.status = 200;
        reply.type = "application/grpc";
        reply_send(client, request, &reply);
        return;
    }
    if (request && git_push_is(request) && reply.status != 407) {
        reply.status = 200;
        reply.type = GIT_PUSH_RESULT_TYPE;
        git_push_append_error(&body, buffer_view(&explanation));
    } else if (request && accepts_json(request)) {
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

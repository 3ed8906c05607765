#include "proxy/action/rpc_body.h"

#include <string.h>

enum {
    PEEK_MAX = 128
};

bool rpc_body_start(struct rpc_body *body, const struct inspector_input *input,
                    const struct json_node *root, json_stream_visitor *visit, void *context)
{
    *body = (struct rpc_body){
        .stream = json_stream_new(root, visit, context, input->request->budget),
        .actions = input->actions,
    };
    input->actions->failed |= !body->stream;
    return body->stream != NULL;
}

void rpc_body_release(struct rpc_body *body)
{
    json_stream_free(&body->stream);
}

static enum rpc_body_state settle(struct rpc_body *body, enum json_stream_state state)
{
    body->actions->failed |= state == JSON_STREAM_NO_MEMORY;
    if (body->likeness.verdict == JSON_LIKENESS_YES)
        body->state = state == JSON_STREAM_OPEN       ? RPC_BODY_OPEN
                      : state == JSON_STREAM_COMPLETE ? RPC_BODY_COMPLETE
                                                      : RPC_BODY_UNREADABLE;
    return body->state;
}

enum rpc_body_state rpc_body_feed(struct rpc_body *body, struct slice bytes)
{
    json_likeness_feed(&body->likeness, bytes);
    if (body->likeness.verdict == JSON_LIKENESS_NO)
        return body->state = RPC_BODY_NO_JSON;
    return settle(body, json_stream_feed(body->stream, bytes));
}

enum rpc_body_state rpc_body_finish(struct rpc_body *body)
{
    return settle(body, json_stream_finish(body->stream));
}

bool rpc_body_may_be_form(const struct inspector_input *input)
{
    return !input->type.length ||
           slice_starts_with_nocase(input->type, SLICE("application/x-www-form-urlencoded"));
}

struct slice rpc_body_peek_after(const struct inspector_input *input, struct slice text)
{
    struct slice start = slice_take(input->request->start, PEEK_MAX);
    size_t at = slice_find(start, text);
    return at < start.length ? slice_drop(start, at + text.length) : SLICE("");
}

struct slice rpc_endpoint(const struct inspector_input *input)
{
    const struct slice route = input->route;
    const char *slash = route.length ? memrchr(route.data, '/', route.length) : NULL;
    return slash ? slice_drop(route, (size_t)(slash - route.data) + 1) : route;
}

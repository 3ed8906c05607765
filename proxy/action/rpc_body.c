#include "proxy/action/rpc_body.h"

#include <string.h>

#include "tokenizer/base/ascii.h"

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
    state = body->likeness.is_quoted ? JSON_STREAM_INVALID : state;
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

bool rpc_body_may_be(const struct inspector_input *input, const struct json_node *node)
{
    struct slice rest = slice_take(input->request->start, PEEK_MAX);
    while (rest.length && ascii_is_one_of(rest.data[0], " \t\r\n[{"))
        rest = slice_drop(rest, 1);
    if (rest.length && rest.data[0] != '"')
        return false;
    /* Any API has an id, so the next key must tell. */
    if (slice_starts_with(rest, SLICE("\"id\"")) && slice_contains(rest, SLICE(","))) {
        slice_cut(&rest, ',');
        rest = slice_trim_space(rest);
    }
    rest = slice_drop(rest, 1);
    const struct slice key = slice_take(rest, slice_find_byte(rest, '"'));
    if (key.length == rest.length)
        return !input->request->is_coded && inspector_may_be(input, "POST") &&
               (inspector_type_is_json(input) || rpc_body_may_be_form(input));
    for (node = node->members; node->key; node++) {
        if (slice_equal(key, slice_of(node->key)))
            return true;
    }
    return false;
}

struct slice rpc_endpoint(const struct inspector_input *input)
{
    const struct slice route = input->route;
    const char *slash = route.length ? memrchr(route.data, '/', route.length) : NULL;
    return slash ? slice_drop(route, (size_t)(slash - route.data) + 1) : route;
}

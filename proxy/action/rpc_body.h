/*
 * For GraphQL and MCP, whose calls may come to any path and under any type: reads a body that may
 * or may not be JSON, and tells which.
 */
#pragma once

#include "proxy/action/inspector.h"
#include "tokenizer/base/json_stream.h"

enum rpc_body_state {
    RPC_BODY_BLANK, /* so far */
    RPC_BODY_OPEN,
    RPC_BODY_COMPLETE,
    RPC_BODY_UNREADABLE, /* by us, though some server may take it for JSON */
    RPC_BODY_NO_JSON,
};

/* Safe to release as {0}. */
struct rpc_body {
    enum rpc_body_state state;
    struct json_stream *stream;
    struct json_likeness likeness;
    struct actions *actions; /* which fail if memory does */
};

MUST_CHECK bool rpc_body_start(struct rpc_body *body, const struct inspector_input *input,
                               const struct json_node *root, json_stream_visitor *visit,
                               void *context);
void rpc_body_release(struct rpc_body *body);

enum rpc_body_state rpc_body_feed(struct rpc_body *body, struct slice bytes);
/* The result is not RPC_BODY_OPEN. */
enum rpc_body_state rpc_body_finish(struct rpc_body *body);

/* By its type. Rack takes a body with none for a form. */
bool rpc_body_may_be_form(const struct inspector_input *input);
/*
 * Whether a body at no particular route is worth reading for the record. It is if its first key,
 * after any `id`, is one of the node's members, or if that key has yet to come.
 */
bool rpc_body_may_be(const struct inspector_input *input, const struct json_node *node);
/* The last segment of the route. */
struct slice rpc_endpoint(const struct inspector_input *input);

#include "proxy/action/mcp.h"

#include "proxy/action/rpc_body.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/base/json_writer.h"
#include "tokenizer/unpack/decoder.h"

#define CALL SLICE("tools/call")

enum {
    ID_MAX = 256,
    REQUESTS_MAX = 64, /* of a batch that can be answered */
    /* JSON-RPC 2.0 leaves this code to servers, and MCP gives it no meaning. */
    SERVER_ERROR = -32099,
};

enum mcp_part {
    MCP_MESSAGE,
    MCP_METHOD,
    MCP_ID,
    MCP_PARAMS,
    MCP_NAME,
    MCP_USUAL,
    MCP_FOREIGN,
};

static const struct json_node params_members[] = {{"name", .id = MCP_NAME}, {0}};
static const struct json_node message_members[] = {
    {"method", .id = MCP_METHOD},
    {"params", .id = MCP_PARAMS, .members = params_members},
    {"id", .id = MCP_ID, .take = JSON_TAKE_RAW, .keep = ID_MAX},
    {"jsonrpc", .id = MCP_USUAL},
    {JSON_ANY_KEY, .id = MCP_FOREIGN},
    {0},
};
static const struct json_node message_node = {.id = MCP_MESSAGE, .members = message_members};

struct mcp_reader {
    struct actions *actions;
    struct budget *budget;
    struct rpc_body body;
    bool is_bound;
    bool is_declared; /* the head says that this is MCP */
    bool has_call;    /* in the head or the body */
    bool is_foreign;  /* to MCP, and so of no more interest for the record */
    bool is_batch;
    bool is_unanswerable;

    struct mcp_message {
        bool has_method, is_call, has_name, is_doubtful;
        size_t name_length, id_length;
        char name[ACTION_NAME_MAX + 1]; /* so that one that was cut is too long */
        char id[ID_MAX];
    } message;

    /* For each request, a byte that tells whether it is a call, its id as written, and a NUL. */
    struct buffer requests;
    size_t request_count, charged;
};

/* Traffic that only resembles MCP leaves no mark in the record, unless a rule bears on it. */
static void add_unknown(struct mcp_reader *self)
{
    if (self->is_bound || self->has_call)
        actions_add_unknown(self->actions, ACTION_TOOL);
}

/* As the most lenient server compares it. */
static bool may_mean_call(struct slice method)
{
    return slice_equal_nocase(slice_trim_space(slice_cut(&method, '\0')), CALL);
}

static void read_method(struct mcp_reader *self, const struct json_event *event)
{
    struct mcp_message *message = &self->message;
    message->has_method = true;
    if (event->kind != JSON_STRING ||
        (event->length == event->text.length && !may_mean_call(event->text)))
        return;
    message->is_call = self->has_call = true;
    message->is_doubtful |= !slice_equal(event->text, CALL);
}

static void read_name(struct mcp_message *message, const struct json_event *event)
{
    struct slice name = slice_take(event->text, sizeof message->name);
    message->has_name = event->kind == JSON_STRING;
    message->name_length = name.length;
    slice_copy(message->name, name);
}

/* Only a string or a number is an id, and only a whole one can be given back. */
static void read_id(struct mcp_reader *self, const struct json_event *event)
{
    const struct slice id = event->text;
    if (event->kind == JSON_DOUBTFUL_KEY || id.length < event->length ||
        !ascii_is_one_of(id.data[0], "\"-0123456789")) {
        self->is_unanswerable = true;
        return;
    }
    self->message.id_length = id.length;
    slice_copy(self->message.id, id);
}

static void note_request(struct mcp_reader *self)
{
    const struct mcp_message *message = &self->message;
    self->is_unanswerable |= ++self->request_count > REQUESTS_MAX;
    if (self->is_unanswerable)
        return;
    buffer_append_byte(&self->requests, (char)message->is_call);
    buffer_append(&self->requests, (struct slice){message->id, message->id_length});
    buffer_append_byte(&self->requests, '\0');
    self->actions->failed |=
        self->requests.failed ||
        !budget_charge_up_to(self->budget, &self->charged, buffer_length(&self->requests));
}

/* A name that is told before long arguments can be put to a person before anything is sent. */
static void add_name(struct mcp_reader *self)
{
    const struct mcp_message *message = &self->message;
    if (message->is_call && message->has_name && !message->is_doubtful)
        actions_add(self->actions, ACTION_TOOL,
                    (struct slice){message->name, message->name_length});
}

static void end_message(struct mcp_reader *self)
{
    const struct mcp_message *message = &self->message;
    if (message->is_call && (!message->has_name || message->is_doubtful))
        add_unknown(self);
    if (message->has_method && message->id_length)
        note_request(self);
    self->message = (struct mcp_message){0};
}

static void note_foreign(struct mcp_reader *self)
{
    self->is_foreign = !self->is_bound && !self->is_declared && !self->has_call;
}

static void visit(void *context, const struct json_event *event)
{
    struct mcp_reader *self = context;
    enum mcp_part part = (enum mcp_part)event->node->id;
    if (self->is_foreign)
        return;
    /* JavaScript takes ["a"] for "a" wherever it wants a string. */
    if (part == MCP_METHOD || part == MCP_PARAMS || part == MCP_NAME)
        self->message.is_doubtful |= event->kind == JSON_DOUBTFUL_KEY || event->arrays;
    switch (part) {
    case MCP_MESSAGE:
        self->is_batch |= event->kind == JSON_ARRAY_START;
        if (event->kind == JSON_OBJECT_END)
            end_message(self);
        else if (json_event_is_scalar(event))
            note_foreign(self);
        break;
    case MCP_METHOD:
        read_method(self, event);
        add_name(self);
        if (!self->is_batch)
            note_foreign(self);
        break;
    case MCP_NAME:
        read_name(&self->message, event);
        add_name(self);
        break;
    case MCP_ID:
        read_id(self, event);
        break;
    case MCP_FOREIGN:
        note_foreign(self);
        break;
    default:
        break;
    }
}

static bool follow_body(struct mcp_reader *self, enum rpc_body_state state)
{
    if (self->is_foreign)
        return false;
    if (state == RPC_BODY_UNREADABLE || (state == RPC_BODY_NO_JSON && self->is_declared))
        add_unknown(self);
    return state < RPC_BODY_UNREADABLE;
}

static bool feed(void *state, struct slice bytes)
{
    struct mcp_reader *self = state;
    return follow_body(self, rpc_body_feed(&self->body, bytes));
}

static void finish(void *state, bool is_whole)
{
    struct mcp_reader *self = state;
    follow_body(self, is_whole ? rpc_body_finish(&self->body) : RPC_BODY_UNREADABLE);
}

static bool may_answer(const void *state)
{
    const struct mcp_reader *self = state;
    return self->has_call && !self->is_unanswerable && self->body.state < RPC_BODY_UNREADABLE;
}

static void write_answer(struct json_writer *json, bool is_call, struct slice id,
                         struct slice explanation)
{
    json_open(json, NULL, '{');
    json_string(json, "jsonrpc", "2.0");
    buffer_append(json_value(json, "id"), id);
    json_open(json, is_call ? "result" : "error", '{');
    if (is_call) {
        json_string(json, "resultType", "complete");
        json_bool(json, "isError", true);
        json_open(json, "content", '[');
        json_open(json, NULL, '{');
        json_string(json, "type", "text");
        json_slice(json, "text", explanation);
        json_close(json, '}');
        json_close(json, ']');
    } else {
        buffer_printf(json_value(json, "code"), "%d", SERVER_ERROR);
        json_slice(json, "message", explanation);
    }
    json_close(json, '}');
    json_close(json, '}');
}

/* No part of a refused batch is sent, so its other requests get an error. */
static const char *answer(const void *state, struct slice explanation, struct buffer *body)
{
    const struct mcp_reader *self = state;
    if (self->body.state != RPC_BODY_COMPLETE || !self->request_count)
        return NULL;
    struct json_writer json = {.out = body};
    if (self->is_batch)
        json_open(&json, NULL, '[');
    for (struct slice rest = buffer_view(&self->requests); rest.length;) {
        bool is_call = rest.data[0];
        rest = slice_drop(rest, 1);
        write_answer(&json, is_call, slice_cut(&rest, '\0'), explanation);
    }
    if (self->is_batch)
        json_close(&json, ']');
    return "application/json";
}

static void close_reader(void *state)
{
    struct mcp_reader *self = state;
    rpc_body_release(&self->body);
    buffer_release(&self->requests);
    budget_return(self->budget, self->charged);
    unpack_free(self->budget, self);
}

static bool has_mcp_field(const struct http_head *head)
{
    for (size_t i = 0; i < head->field_count; i++) {
        struct slice name = head->fields[i].name;
        if (name.length > 4 && name.data[3] == '-' && slice_starts_with_nocase(name, SLICE("Mcp-")))
            return true;
    }
    return false;
}

/* A name that is not plain ASCII comes as =?base64?...?=. */
static void add_header_name(struct actions *actions, struct slice name)
{
    const struct slice before = SLICE("=?base64?");
    const struct slice after = SLICE("?=");
    struct slice wrapped = slice_drop(name, before.length);
    SCOPED(buffer_release) struct buffer decoded = BUFFER_UP_TO(name.length);
    if (!slice_starts_with_nocase(name, before) || !slice_ends_with(wrapped, after))
        actions_add(actions, ACTION_TOOL, name);
    else if (base64_decode(&decoded, slice_take(wrapped, wrapped.length - after.length)))
        actions_add(actions, ACTION_TOOL, buffer_view(&decoded));
    else
        actions_add_unknown(actions, ACTION_TOOL);
}

/* A gateway may go by the headers alone. With another Mcp-Method, they name no tool. */
static bool read_header_names(const struct inspector_input *input)
{
    const struct http_head *head = input->request->head;
    if (http_find(head, SLICE("Mcp-Method")) && !http_lists(head, SLICE("Mcp-Method"), CALL))
        return false;
    bool has_name = false;
    for (size_t i = 0; i < head->field_count; i++) {
        if (slice_equal_nocase(head->fields[i].name, SLICE("Mcp-Name"))) {
            add_header_name(input->actions, head->fields[i].value);
            has_name = true;
        }
    }
    return has_name;
}

/*
 * In the transport of 2024, the URL names a session, and answers come on that session's stream.
 * Its clients ignore the body of a 200 and would wait for ever, but they report a 403.
 */
static bool answers_elsewhere(struct slice query)
{
    while (query.length) {
        struct slice parameter = slice_cut(&query, '&');
        if (slice_starts_with_nocase(parameter, SLICE("sessionId=")) ||
            slice_starts_with_nocase(parameter, SLICE("session_id=")))
            return true;
    }
    return false;
}

/* Express may parse it as a form, for a server that only looks for JSON's name in the type. */
static bool is_form_named_json(const struct inspector_input *input)
{
    return rpc_body_may_be_form(input) &&
           slice_contains(http_value(input->request->head, SLICE("Content-Type")), SLICE("json"));
}

static void *open_reader(const struct inspector_input *input)
{
    const struct inspected *request = input->request;
    bool is_bound = request->bound & FAMILY_MCP;
    bool has_field = has_mcp_field(request->head);
    bool is_declared =
        has_field || (slice_ends_with(input->route, SLICE("/mcp")) &&
                      (request->form == INSPECTED_HANDSHAKE || inspector_may_be(input, "POST")));
    bool has_call = has_field && read_header_names(input);
    /* Only the messages of a model's WebSocket are read. */
    if (request->form == INSPECTED_HANDSHAKE && !input->call->has_turns &&
        (is_bound || is_declared ||
         http_lists(request->head, SLICE("Sec-WebSocket-Protocol"), SLICE("mcp"))))
        actions_add_unknown(input->actions, ACTION_TOOL);
    if (!request->has_body ||
        !(is_bound || is_declared || slice_contains(input->route, SLICE("mcp")) ||
          rpc_body_may_be(input, &message_node)))
        return NULL;
    if (input->type_is_doubtful || is_form_named_json(input)) {
        if (is_bound || has_field)
            actions_add_unknown(input->actions, ACTION_TOOL);
        return NULL;
    }
    struct mcp_reader *self = inspector_allocate(input, sizeof *self);
    if (!self)
        return NULL;
    *self = (struct mcp_reader){.actions = input->actions,
                                .budget = request->budget,
                                .is_bound = is_bound,
                                .is_declared = is_declared,
                                .has_call = has_call,
                                .is_unanswerable = answers_elsewhere(input->query),
                                .requests = BUFFER_UP_TO((size_t)REQUESTS_MAX * (ID_MAX + 2))};
    if (rpc_body_start(&self->body, input, &message_node, visit, self))
        return self;
    close_reader(self);
    return NULL;
}

const struct inspector mcp_inspector = {.families = FAMILY_MCP,
                                        .open = open_reader,
                                        .feed = feed,
                                        .finish = finish,
                                        .may_answer = may_answer,
                                        .answer = answer,
                                        .close = close_reader};

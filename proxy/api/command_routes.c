/*
 * The command line, for an operator who is elsewhere. keyd judges the role by the command's name,
 * and parses no argument: a fresh process runs the same code as on the server's own machine.
 */
#include "proxy/api/call.h"
#include "proxy/api/command_order.h"

enum {
    ARGUMENTS_MAX = 16 * 1024
};

void command_order_wire(struct wire *wire, struct command_order *order)
{
    wire_trusted(wire, &order->actor, sizeof order->actor);
    wire_borrowed_text(wire, &order->name, COMMAND_BODY_MAX);
    wire_list(wire, &order->arguments, ARGUMENTS_MAX, COMMAND_BODY_MAX);
    WIRE_NUMBER(wire, order->columns, UINT16_MAX);
    wire_slice(wire, &order->inputs, COMMAND_BODY_MAX);
    wire_borrowed_text(wire, &order->unread, COMMAND_BODY_MAX);
}

void command_order_release(struct command_order *order)
{
    text_list_clear(&order->arguments);
}

static bool read_order(struct api_call *call, struct command_order *order)
{
    const cJSON *columns = cJSON_GetObjectItemCaseSensitive(call->body, "columns");
    if (columns && (columns->valuedouble < 0 || columns->valuedouble > UINT16_MAX))
        return api_fail(call, PROBLEM_INVALID, "\"columns\" must be from 0 to %d", UINT16_MAX);
    *order = (struct command_order){
        .actor = call->actor,
        .name = api_body_text(call, "command"),
        .columns = columns ? (uint16_t)columns->valuedouble : 0,
        .inputs = buffer_view(&call->secret),
        .unread = api_body_text(call, "unread"),
    };
    const cJSON *arguments = cJSON_GetObjectItemCaseSensitive(call->body, "arguments");
    for (const cJSON *word = arguments ? arguments->child : NULL; word; word = word->next) {
        if (order->arguments.count == ARGUMENTS_MAX)
            return api_fail(call, PROBLEM_TOO_LARGE, "there are over %d arguments", ARGUMENTS_MAX);
        if (!text_list_append(&order->arguments, word->valuestring))
            return error_no_memory(&call->error);
    }
    return true;
}

static bool admit(struct api_call *call)
{
    enum permission needs = PERMIT_ADMIN;
    if (!call->api->start_subprocess)
        return error_set(&call->error, "this proxy runs no commands");
    if (!call->api->look_up_command(api_body_text(call, "command"), &needs, &call->error))
        return api_blame(call, PROBLEM_INVALID);
    return actor_may(&call->actor, needs, &call->error) || api_blame(call, PROBLEM_FORBIDDEN);
}

static bool run_command(struct api_call *call)
{
    static const enum subprocess_kind kinds[] = {
        [OPERATOR_AUDITOR] = SUBPROCESS_AUDITOR_COMMAND,
        [OPERATOR_APPROVER] = SUBPROCESS_APPROVER_COMMAND,
        [OPERATOR_ISSUER] = SUBPROCESS_ISSUER_COMMAND,
        [OPERATOR_ADMIN] = SUBPROCESS_ADMIN_COMMAND,
    };
    SCOPED(command_order_release) struct command_order order = {0};
    SCOPED(buffer_release) struct buffer message = BUFFER_UP_TO(COMMAND_ORDER_MAX);
    struct wire wire = {.out = &message};
    if (!admit(call) || !read_order(call, &order))
        return false;
    command_order_wire(&wire, &order);
    if (!wire_is_sound(&wire))
        return error_no_memory(&call->error);
    enum subprocess_kind kind = kinds[call->actor.role];
    int output = call->api->start_subprocess(kind, buffer_view(&message), &call->error);
    if (output >= 0)
        call->request->fds = (struct ipc_fds){1, {output}};
    return output >= 0;
}

static const struct api_schema command_schema = {
    "Command",
    .members = MEMBERS(
        {"command", API_TEXT, .about = "Its name, as in \"agent list\"", .is_required = true},
        {"arguments", API_TEXT, .about = "The words after its name", .is_list = true},
        {"columns", API_NUMBER, .about = "The width of the terminal that shows the output"},
        {"inputs", API_SECRET,
         .about = "What it reads in place of a file, a variable or stdin: words of the form "
                  "NAME:BASE64, with a space between them"},
        {"unread", API_TEXT,
         .about = "The command's error, if it needs an input that is missing"})};

const struct api_route command_routes[] = {
    {"POST", "/v1/commands", PERMIT_ANY_ROLE, run_command,
     "Run a command, if the role may. Lines with \"stdout\" or \"stderr\" in base64 are followed "
     "by one with its \"exit\" status, or with the name of an input that it \"wants\"",
     .body = &command_schema, .body_max = COMMAND_BODY_MAX, .media_type = "application/x-ndjson",
     .is_streamed = true},
    {0},
};

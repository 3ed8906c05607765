#include "proxy/cli/check_actions.h"

#include "proxy/action/inspection.h"

const struct cli_option check_action_option = {
    "action", "KIND:NAME", true, .help = "The request does this, as in push:main; NAME may be ?"};

static void add_given(struct actions *actions, enum action_kind kind, struct slice name)
{
    if (action_family_of(kind) == FAMILY_REFS) {
        SCOPED(buffer_release) struct buffer ref = BUFFER_UP_TO(OUTPUT_MAX);
        buffer_printf(&ref, "%s%.*s", slice_starts_with(name, SLICE("refs/")) ? "" : "refs/heads/",
                      SLICE_ARGS(name));
        actions->failed |= ref.failed;
        actions_add_ref(actions, kind, buffer_view(&ref));
    } else if (kind != ACTION_FETCH) {
        actions_add(actions, kind, name);
    } else if (slice_contains(name, SLICE("://"))) {
        actions_add_fetch(actions, name, FETCH_READS);
    } else {
        actions_add_fetch_host(actions, name, FETCH_READS);
    }
}

/* A slip must not be answered as if it were KIND:?. */
static bool read_action(const char *text, struct actions *actions, struct error *error)
{
    struct slice name = slice_of(text);
    enum action_kind kind = action_cut_kind(&name);
    if (kind == ACTION_KINDS)
        return action_glob_check(text, error);
    if (!name.length || slice_contains(name, SLICE("*")))
        return error_set(error, "name one action, as in push:main, and no glob");
    SCOPED(actions_release) struct actions alone = {0};
    add_given(&alone, kind, name);
    add_given(actions, kind, name);
    if (alone.failed || actions->failed)
        return error_no_memory(error);
    return !action_is_unknown(alone.items) || slice_equal(name, SLICE("?")) ||
           error_set(error, "no action has that name; %s:? stands for one that cannot be told",
                     action_kind_name(kind));
}

bool check_actions_read(struct call *call, struct actions *actions)
{
    const char *text = NULL;
    for (size_t i = 0; (text = call_value_at(call, &check_action_option, i)); i++) {
        if (!read_action(text, actions, &call->error))
            return call_blame(call, &check_action_option);
    }
    return true;
}

unsigned check_actions_add_from_url(struct actions *actions, const struct policy_request *request,
                                    unsigned bound)
{
    bool is_handshake = request->kind == REQUEST_WEBSOCKET;
    bool is_bare =
        methods_only_reads(request->method) || slice_equal(request->method, SLICE("DELETE"));
    struct field type = {SLICE("Content-Type"), SLICE("application/json")};
    const bool has_body = !is_handshake && (request->has_content || !is_bare);
    const struct http_head head = {.method = request->method,
                                   .target = request->message.target,
                                   .fields = &type,
                                   .field_count = has_body};
    /* The body never comes and never ends, so that no action is unknown for want of it. */
    SCOPED(inspection_release) struct inspection inspection = {0};
    inspection_start(&inspection,
                     &(struct inspected){
                         .form = is_handshake ? INSPECTED_HANDSHAKE : INSPECTED_REQUEST,
                         .head = &head,
                         .target = head.target,
                         .destination = request->destination,
                         .methods.own = request->method,
                         .has_body = has_body,
                         .bound = bound,
                     });
    actions->failed |= inspection.actions.failed;
    for (size_t i = 0; i < inspection.actions.count; i++) {
        const struct action *action = &inspection.actions.items[i];
        actions_add(actions, action->kind, action_name(action));
    }
    return inspection.call.has_turns ? FAMILY_MODELS | FAMILY_FETCHES
                                     : inspection_unread(&inspection);
}

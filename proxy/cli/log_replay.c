#include "proxy/cli/log_replay.h"

#include "proxy/audit/files/reader.h"

static bool read_request(const cJSON *record, struct past_request *request)
{
    *request = (struct past_request){
        .record = record,
        .agent = audit_json_text(record, "agent"),
        .method = audit_json_text(record, "method"),
        .target = audit_json_text(record, "path"),
        .destination.port = (uint16_t)audit_json_number(record, "port"),
        .is_lookup = slice_equal(audit_json_text(record, "protocol"), SLICE("DNS")),
    };
    bool is_plain = slice_equal(audit_json_text(record, "scheme"), SLICE("http"));
    request->destination.scheme = is_plain ? SCHEME_HTTP : SCHEME_HTTPS;
    if (request->is_lookup) {
        request->method = SLICE("GET");
        request->target = SLICE("/");
        request->destination.port = scheme_default_port(SCHEME_HTTPS);
    }
    request->methods.own = request->method;
    methods_add_overrides(&request->methods, audit_json_text(record, "other_methods"));
    /* Content shows in its size, a 101 or a turn too, also where no rule had a use for that. */
    if (methods_only_reads(request->method) &&
        (audit_json_number(record, "bytes_up") || audit_json_number(record, "status") == 101 ||
         audit_json_text(record, "turn_of").length))
        methods_add_overrides(&request->methods, SLICE("POST"));
    return request->agent.length && request->method.length && request->destination.port &&
           host_parse(audit_json_text(record, "host"), &request->destination.host);
}

/* A kind that only a later release knows is left out, since no rule here can name it. */
static void read_actions(const cJSON *record, struct actions *actions)
{
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, cJSON_GetObjectItemCaseSensitive(record, "actions"))
        (void)!actions_add_text(actions, slice_of(cJSON_GetStringValue(item)));
}

static bool read_secrets(const struct past_request *request, struct text_list *names)
{
    /* A refusal's record may list no secrets, but its rule names the one that it was about. */
    struct slice rule = audit_json_text(request->record, "rule");
    if (slice_equal(slice_cut(&rule, ':'), SLICE("secret")) && rule.length &&
        (past_has_reason(request, REASON_SECRET_NOT_GRANTED) ||
         past_has_reason(request, REASON_BODY_NOT_ALLOWED) ||
         past_has_reason(request, REASON_ACTION_NOT_ALLOWED) ||
         past_has_reason(request, REASON_PLACEHOLDER_MISDIRECTED)) &&
        !text_list_add(names, rule.data))
        return false;
    /* A held request that never left has put in none, but would have. */
    const cJSON *secrets = cJSON_GetObjectItemCaseSensitive(request->record, "secrets");
    if (!cJSON_GetArraySize(secrets))
        secrets = cJSON_GetObjectItemCaseSensitive(request->record, "held_secrets");
    const cJSON *name = NULL;
    cJSON_ArrayForEach (name, secrets) {
        if (cJSON_IsString(name) && !text_list_add(names, name->valuestring))
            return false;
    }
    return true;
}

bool past_each(const struct home *home, struct audit_query query, past_visitor *visit,
               void *context, struct error *error)
{
    SCOPED(audit_reader_close) struct audit_reader *reader = audit_reader_open(home, query, error);
    while (reader) {
        SCOPED(json_free) cJSON *record = NULL;
        if (!audit_reader_next(reader, &record, error))
            return false;
        if (!record)
            return true;
        struct past_request request;
        if (!read_request(record, &request))
            continue;
        SCOPED(actions_release) struct actions actions = {0};
        read_actions(record, &actions);
        request.actions = actions_view(&actions);
        SCOPED(text_list_clear) struct text_list secrets = {0};
        request.secrets = &secrets;
        if (actions.failed || !read_secrets(&request, &secrets))
            return error_no_memory(error);
        if (!visit(context, &request, error))
            return false;
    }
    return false;
}

struct policy_request past_question(const struct past_request *request)
{
    return (struct policy_request){
        .method = request->method,
        .destination = &request->destination,
        .message = {.target = request->target},
        .body = BODY_UNREAD,
        .body_overrides = request->methods.overrides,
        .actions = request->actions,
    };
}

bool past_has_reason(const struct past_request *request, enum reason reason)
{
    return slice_equal(audit_json_text(request->record, "reason"), slice_of(reason_name(reason)));
}

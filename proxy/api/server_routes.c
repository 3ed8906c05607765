/* What the API says of the server, and of whoever asks. */
#include "proxy/api/call.h"
#include "proxy/state/approval.h"

static bool show_actor(struct api_call *call)
{
    json_open(&call->json, NULL, '{');
    json_string(&call->json, "name", call->actor.name);
    json_string(&call->json, "role", operator_role_name(call->actor.role));
    json_close(&call->json, '}');
    return true;
}

static const struct api_schema actor_schema = {
    "Actor",
    .members = MEMBERS({"name", API_TEXT, .about = "As the log shows it", .is_required = true},
                       {"role", API_TEXT, .about = "What it may do", .is_required = true,
                        .choices = operator_role_names})};

static bool write_metrics(struct api_call *call)
{
    /* A store that cannot be read must not hide the gauge that tells of it. */
    SCOPED(json_free) cJSON *waiting = approval_list(call->home, ERROR_IGNORED);
    size_t count = (size_t)cJSON_GetArraySize(waiting);
    metrics_write(call->api->metrics, waiting ? &count : NULL, call->json.out);
    return true;
}

const struct api_route server_routes[] = {
    {"GET", "/v1/whoami", PERMIT_ANY_ROLE, show_actor, "Show whose token this is",
     .answer = &actor_schema},
    {"GET", "/metrics", PERMIT_PUBLIC, write_metrics, "Read the counters, for Prometheus",
     .media_type = "text/plain; version=0.0.4; charset=utf-8"},
    {0},
};

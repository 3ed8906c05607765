/* Requests that wait for a person. */
#include "proxy/api/call.h"
#include "proxy/state/approval.h"

static const struct api_schema approval_schema = {"Approval", .is_open = true};

static bool list_approvals(struct api_call *call)
{
    json_open(&call->json, NULL, '{');
    bool is_listed = api_write_tree(call, "items", approval_list(call->home, &call->error));
    json_string(&call->json, "next", NULL);
    json_close(&call->json, '}');
    return is_listed;
}

static bool show_approval(struct api_call *call)
{
    return api_write_tree(call, NULL, approval_find(call->home, call->name, &call->error)) ||
           api_blame(call, PROBLEM_NOT_FOUND);
}

static bool answer_approval(struct api_call *call)
{
    struct admin_op op = {call->route->verb, .name = call->name};
    return api_read_duration(call, "for", api_body_text(call, "for"), &op.duration_ms) &&
           api_apply(call, &op, 1, NULL);
}

static const struct api_schema allowance_schema = {
    .members =
        MEMBERS({"for", API_DURATION, .about = "Do not ask again for this agent, rule and host"})};

const struct api_route approval_routes[] = {
    {"GET", "/v1/approvals", PERMIT_READ, list_approvals, "List the requests that wait",
     .answer = &approval_schema, .is_paged = true},
    {"GET", "/v1/approvals/{id}", PERMIT_READ, show_approval,
     "Show a waiting request, with its body", .answer = &approval_schema},
    {"POST", "/v1/approvals/{id}/allow", PERMIT_DECIDE, answer_approval,
     "Let a waiting request go on", .body = &allowance_schema, .status = 204, .verb = ADMIN_ALLOW},
    {"POST", "/v1/approvals/{id}/deny", PERMIT_DECIDE, answer_approval, "Refuse a waiting request",
     .status = 204, .verb = ADMIN_DENY},
    {0},
};

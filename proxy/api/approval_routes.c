/* Requests that wait for a person. */
#include <string.h>

#include "proxy/api/call.h"
#include "proxy/state/approval.h"

static const struct api_schema approval_schema = {"Approval", .is_open = true};

/* `all` is in the order of its items' ids, so a page does not shift when an earlier item goes. */
static bool write_page(struct api_call *call, const cJSON *all)
{
    size_t limit = 0;
    if (!all || !api_read_limit(call, &limit))
        return false;
    const char *after = query_form_value(&call->form, "after");
    const cJSON *item = all->child;
    while (item && after && strcmp(approval_text(item, "id"), after) <= 0)
        item = item->next;
    json_open(&call->json, NULL, '{');
    json_open(&call->json, "items", '[');
    for (; item && limit--; item = item->next) {
        json_tree(&call->json, NULL, item);
        after = approval_text(item, "id");
    }
    json_close(&call->json, ']');
    json_string(&call->json, "next", item ? after : NULL);
    json_close(&call->json, '}');
    return true;
}

static bool list_approvals(struct api_call *call)
{
    SCOPED(json_free) cJSON *waiting = approval_list(call->home, &call->error);
    return write_page(call, waiting);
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

static const struct api_member paging[] = {
    {"limit", API_NUMBER, .about = "The most items that the page may have"},
    {"after", API_TEXT, .about = "The `next` of the page before"},
    {0},
};

const struct api_route approval_routes[] = {
    {"GET", "/v1/approvals", PERMIT_READ, list_approvals, "List the requests that wait",
     .parameters = paging, .answer = &approval_schema, .is_paged = true},
    {"GET", "/v1/approvals/{id}", PERMIT_READ, show_approval,
     "Show a waiting request, with its body", .answer = &approval_schema},
    {"POST", "/v1/approvals/{id}/allow", PERMIT_DECIDE, answer_approval,
     "Let a waiting request go on", .body = &allowance_schema, .status = 204, .verb = ADMIN_ALLOW},
    {"POST", "/v1/approvals/{id}/deny", PERMIT_DECIDE, answer_approval, "Refuse a waiting request",
     .status = 204, .verb = ADMIN_DENY},
    {0},
};

/* Requests that wait for a person, and the timed approvals that spare others the wait. */
#include <string.h>

#include "proxy/admin/timed_approvals.h"
#include "proxy/api/call.h"
#include "proxy/state/approval.h"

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
    api_open_page(call);
    for (; item && limit--; item = item->next) {
        json_tree(&call->json, NULL, item);
        after = approval_text(item, "id");
    }
    api_close_page(call, item ? after : NULL);
    return true;
}

static bool list_approvals(struct api_call *call)
{
    SCOPED(json_free) cJSON *waiting = approval_list(call->home, &call->error);
    return write_page(call, waiting);
}

static bool list_grants(struct api_call *call)
{
    SCOPED(json_free) cJSON *grants = timed_approvals_list(call->home, &call->error);
    return write_page(call, grants);
}

static bool show_approval(struct api_call *call)
{
    bool is_gone = false;
    cJSON *shown = approval_find(call->home, call->name, &is_gone, &call->error);
    return is_gone ? api_blame(call, PROBLEM_NOT_FOUND) : api_write_tree(call, NULL, shown);
}

static bool decide(struct api_call *call)
{
    struct admin_op op = {call->route->verb, .name = call->name};
    return api_read_duration(call, "for", api_body_text(call, "for"), &op.duration_ms) &&
           api_apply(call, &op, 1, NULL);
}

/* clang-format off */
#define ONE(name, kind, about) {name, kind, about, .is_required = true}
#define TEXTS(name, about) {name, API_TEXT, about, .is_list = true, .is_required = true}

#define SCOPE \
    ONE("agent", API_TEXT, "The agent's name"), \
    ONE("rule", API_TEXT, "The id of the rule that asks, or ask-unlisted"), \
    ONE("pattern", API_TEXT, "That rule's pattern, or else the host"), \
    ONE("host", API_TEXT, "The scheme, host and port that a timed approval covers")

#define REQUEST \
    ONE("id", API_TEXT, "Also that of its record in the log"), \
    ONE("time", API_TIME, "When it arrived"), \
    ONE("expires", API_TIME, "When it stops waiting"), \
    SCOPE, \
    ONE("agent_uid", API_TEXT, "Tells the agent from an earlier one of its name"), \
    {"subject", API_TEXT, .about = "Of the token that enrolled the agent, if one did"}, \
    ONE("client", API_TEXT, "The address and port that it came from"), \
    TEXTS("actions", "What it does"), \
    TEXTS("fetch_urls", "What a model's provider is asked to fetch"), \
    ONE("actions_omitted", API_NUMBER, "How many more actions it has"), \
    ONE("method", API_TEXT, "Its method"), \
    ONE("url", API_TEXT, "Its URL, masked"), \
    TEXTS("headers", "Each as a line, masked"), \
    TEXTS("trailers", "Each as a line, masked"), \
    TEXTS("secrets", "The names of those that would be sent"), \
    ONE("body_bytes", API_NUMBER, "The size, as sent, of what is shown of the body"), \
    ONE("head_only", API_FLAG, "Whether more follows than is held"), \
    ONE("partial", API_FLAG, "Whether the shown body lacks its end"), \
    {"note", API_TEXT, "A warning to whoever decides", .is_required = true, .may_be_null = true}

static const struct api_schema head_schema = {"ApprovalHead", .members = MEMBERS(REQUEST)};

static const struct api_schema approval_schema = {"Approval", .members = MEMBERS(REQUEST,
    ONE("body", API_TEXT, "Decoded and masked, with \\xNN for what is unprintable"))};

static const struct api_schema allowance_schema = {"Allowance", .members = MEMBERS(
    {"for", API_DURATION, .about = "Do not ask again for this agent, rule and host"})};

static const struct api_schema grant_schema = {"Grant", .members = MEMBERS(
    ONE("id", API_TEXT, "It stays the same while the approval lasts"),
    SCOPE,
    ONE("decided_by", API_TEXT, "Who gave it"),
    ONE("expires", API_TIME, "When it ends"))};
/* clang-format on */

/* The first row that fits is taken, so `grants` stands before `{id}`. */
const struct api_route approval_routes[] = {
    {"GET", "/v1/approvals", PERMIT_READ, list_approvals, "List the requests that wait",
     .parameters = api_page_parameters, .answer = &head_schema, .is_paged = true},
    {"GET", "/v1/approvals/grants", PERMIT_READ, list_grants, "List the timed approvals in force",
     .parameters = api_page_parameters, .answer = &grant_schema, .is_paged = true},
    {"DELETE", "/v1/approvals/grants/{id}", PERMIT_DECIDE, decide, "End a timed approval",
     .status = 204, .verb = ADMIN_REVOKE},
    {"GET", "/v1/approvals/{id}", PERMIT_READ, show_approval,
     "Show a waiting request, with its body", .answer = &approval_schema},
    {"POST", "/v1/approvals/{id}/allow", PERMIT_DECIDE, decide, "Let a waiting request go on",
     .body = &allowance_schema, .status = 204, .verb = ADMIN_ALLOW},
    {"POST", "/v1/approvals/{id}/deny", PERMIT_DECIDE, decide, "Refuse a waiting request",
     .status = 204, .verb = ADMIN_DENY},
    {0},
};

#include "proxy/action/model_tools.h"

#include "proxy/action/model_providers.h"

_Static_assert(KEY_RESULT_URL < 32, "each role has a bit in `given`");

static uint32_t bit_of(enum key_role role)
{
    return UINT32_C(1) << role;
}

static bool reaches_unnamed_hosts(const struct open_tool *tool, enum key_role role)
{
    if (role == KEY_SERVER)
        return !(tool->given & bit_of(KEY_SERVER_URL));
    if (!tool->has_type)
        return tool->has_unknown_key && !tool->has_name;
    return !tool->type ||
           (tool->type->hosts != KEY_PLAIN && !(tool->given & bit_of(tool->type->hosts)));
}

/* The domains of a search only filter its results, and a URI in free JSON is only text. */
static bool reaches_named_hosts(const struct open_tool *tool, enum key_role role)
{
    return role == KEY_RESULT ? tool->is_medium : !tool->type || tool->type->hosts != KEY_PLAIN;
}

static void judge(struct model_tools *tools, const struct open_tool *tool, enum key_role role,
                  struct actions *actions)
{
    /*
     * The outermost tool settles the hosts of all within it. An inner one must not drop them, and
     * to copy them for each would let a small request cost much time.
     */
    tools->reaches_hosts |= reaches_named_hosts(tool, role);
    if (!tools->depth) {
        if (tools->reaches_hosts)
            actions_add_all(actions, &tools->hosts);
        actions_release(&tools->hosts);
        tools->reaches_hosts = false;
    }
    if (reaches_unnamed_hosts(tool, role))
        actions_add_unknown(actions, ACTION_FETCH);
    if (tool->type && tool->type->chooses_model)
        actions_add_unknown(actions, ACTION_MODEL);
}

static const struct tool_type *find_type(const struct json_event *event)
{
    return event->kind == JSON_STRING && event->length == event->text.length
               ? model_tool_type_find(event->text)
               : NULL;
}

static void visit_tool(struct model_tools *tools, const struct json_event *event,
                       struct actions *actions)
{
    const enum key_role role = key_role_of(event->node);
    if (event->kind == JSON_OBJECT_START) {
        if (tools->depth < TOOLS_DEPTH_MAX)
            tools->open[tools->depth] = (struct open_tool){0};
        else
            actions_add_unknown(actions, ACTION_FETCH);
        tools->depth++;
    } else if (event->kind == JSON_OBJECT_END) {
        if (--tools->depth < TOOLS_DEPTH_MAX)
            judge(tools, &tools->open[tools->depth], role, actions);
    } else if (event->kind == JSON_STRING && role != KEY_RESULT) {
        /* Some servers take a type alone for a tool. */
        judge(tools, &(struct open_tool){find_type(event), .has_type = true}, role, actions);
    }
}

static void add_host(struct model_tools *tools, struct open_tool *tool,
                     const struct json_event *event, const struct model_url *url)
{
    const enum key_role role = key_role_of(event->node);
    struct slice domain = event->text;
    if (event->kind != JSON_STRING)
        return;
    tool->given |= bit_of(role);
    if (role == KEY_SERVER_URL || role == KEY_RESULT_URL)
        model_url_add_fetch(url, role == KEY_SERVER_URL ? FETCH_CALLS : FETCH_READS, &tools->hosts);
    else /* A path may follow the domain. A sandbox can send whatever it likes there. */
        actions_add_fetch_host(&tools->hosts, slice_cut(&domain, '/'),
                               role == KEY_SANDBOX_DOMAIN ? FETCH_CALLS : FETCH_READS);
}

static void visit_member(struct model_tools *tools, struct open_tool *tool,
                         const struct json_event *event, const struct model_url *url)
{
    static const char *const media[] = {"image", "audio", "video", "document", NULL};
    switch (key_role_of(event->node)) {
    case KEY_TOOL_TYPE:
        tool->type = tool->has_type ? NULL : find_type(event);
        tool->has_type = true;
        break;
    case KEY_TOOL_NAME:
        tool->has_name = true;
        break;
    case KEY_TOOL_OTHER:
        if (event->key.length && !tool->has_type && !tool->has_name) {
            const struct tool_type *type = model_tool_type_find(event->key);
            tool->has_unknown_key |= !type || type->hosts != KEY_PLAIN;
        }
        break;
    case KEY_RESULT_TYPE:
        tool->is_medium |= slice_is_among_nocase(event->text, media);
        break;
    default:
        add_host(tools, tool, event, url);
    }
}

void model_tools_visit(struct model_tools *tools, const struct json_event *event,
                       const struct model_url *url, struct actions *actions)
{
    const enum key_role role = key_role_of(event->node);
    if (role == KEY_TOOL || role == KEY_SERVER || role == KEY_RESULT)
        visit_tool(tools, event, actions);
    else if (tools->depth && tools->depth <= TOOLS_DEPTH_MAX)
        visit_member(tools, &tools->open[tools->depth - 1], event, url);
}

void model_tools_release(struct model_tools *tools)
{
    actions_release(&tools->hosts);
}

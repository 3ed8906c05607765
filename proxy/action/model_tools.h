/*
 * Finds the hosts that the tools of a model's request may reach. What a list of domains means
 * depends on its tool's type, which may follow it, so the hosts are held until the tool ends.
 */
#pragma once

#include "proxy/action/model_schema.h"
#include "proxy/action/model_url.h"

enum {
    TOOLS_DEPTH_MAX = 8
};

/* Start it as {0}, with a budget in `hosts`. */
struct model_tools {
    struct actions hosts;
    bool reaches_hosts;
    size_t depth;
    struct open_tool {
        const struct tool_type *type; /* NULL if it has none, or one that is not known */
        bool has_type, has_name, has_unknown_key, is_medium;
        uint32_t given; /* a bit for the role of each key that has named a host */
    } open[TOOLS_DEPTH_MAX];
};

/* Takes the events of KEY_TOOL and the roles after it. `url` is the string that has just ended. */
void model_tools_visit(struct model_tools *tools, const struct json_event *event,
                       const struct model_url *url, struct actions *actions);
void model_tools_release(struct model_tools *tools);

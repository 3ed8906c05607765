// FORWARD: all of this file. Use proxy/admin/ephemeral_agent.h, and print its warnings.
#pragma once

#include "proxy/admin/ephemeral_agent.h"
#include "proxy/cli/command.h"

#define visitor ephemeral_agent
#define visitor_has_name agent_name_is_ephemeral
#define visitor_abandon ephemeral_agent_abandon

static inline bool visitor_arrive(struct visitor *agent, struct call *call, struct home *home)
{
    SCOPED(warnings_print) struct text_list warnings = {0};
    return ephemeral_agent_add(agent, home, &warnings, &call->error);
}

static inline void visitor_leave(struct visitor *agent)
{
    SCOPED(warnings_print) struct text_list warnings = {0};
    ephemeral_agent_remove(agent, &warnings);
}

static inline void visitors_sweep(struct call *call, struct home *home)
{
    (void)call;
    SCOPED(warnings_print) struct text_list warnings = {0};
    ephemeral_agents_sweep(home, &warnings);
}

/* What `run` decides from its command line, before it forks and before it reads any secret. */
#pragma once

#include "proxy/cli/command.h"
#include "proxy/cli/run_agent.h"
#include "proxy/preset/preset_list.h"
#include "proxy/sandbox/private_home.h"
#include "proxy/sandbox/sandbox.h"
#include "proxy/server/server.h"

extern const struct cli_option run_agent_option, run_secret_option, run_allow_option,
    run_preset_option, run_watch_option, run_strict_option, run_ask_unlisted_option,
    run_quiet_option, read_option, show_option, hide_option, keep_env_option, publish_option,
    no_isolate_option;

/* Start it as {0}. It must not move, since its parts point to each other. */
struct run_plan {
    const char *agent; /* of --agent, or NULL for a visitor */
    struct visitor visitor;
    struct preset_list preset_list;
    const struct preset *preset; /* NULL if there is none */
    struct text_list kept_variables;
    struct server_options options;
    char trust_folder[PATH_MAX];

    struct sandbox_plan sandbox;
    /* These are unused unless that is isolated. */
    struct private_home private_home;
    char overmounts_folder[PATH_MAX];
};

/* It opens the home, and closes it again. Release the plan whether or not this succeeds. */
MUST_CHECK bool run_plan_make(struct call *call, struct run_plan *plan);
void run_plan_release(struct run_plan *plan);

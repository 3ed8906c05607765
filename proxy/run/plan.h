/*
 * All that a `run` is to do. It is settled before the process forks, and before it reads any
 * secret.
 */
#pragma once

#include "proxy/admin/ephemeral_agent.h"
#include "proxy/node/settings.h"
#include "proxy/preset/preset.h"
#include "proxy/sandbox/private_home.h"
#include "proxy/sandbox/sandbox.h"

/*
 * Start it as {0}. It owns its lists and borrows its strings. It must not move, since its parts
 * point to each other.
 */
struct run_plan {
    /* A front end fills these. */
    const char *const *command; /* NULL ends it */
    const char *home_path;      /* NULL for the usual one */
    const char *agent;          /* a stored one, or NULL for the next */
    struct ephemeral_agent ephemeral;
    struct preset_list preset_list;
    const struct preset *preset; /* one of that list, or NULL */
    struct overlay overlay;      /* only its advice; the proxy's process adds the rest */
    struct text_list kept_variables;
    struct text_list read, show, hide; /* paths, as they were typed */
    bool quiet;
    struct node_settings settings; /* only those for origins and approvals */
    struct sandbox_plan sandbox;   /* only `isolated` and `ports` */

    /* run_plan_complete fills these, and the rest of `sandbox`. The last two need isolation. */
    bool is_misuse; /* it failed for what the user asked, and not for what it found */
    char trust_folder[PATH_MAX];
    struct private_home private_home;
    char overmounts_folder[PATH_MAX];
};

/* Plans the mounts, and makes what they need on the host. Close the home before the run begins. */
MUST_CHECK bool run_plan_complete(struct run_plan *plan, const struct home *home,
                                  struct error *error);
/* Whether or not that succeeded. */
void run_plan_release(struct run_plan *plan);

/*
 * The identity of a `run` without --agent. It is an ordinary agent, so that other commands can see,
 * widen and revoke it. Its run holds a lock on a file of its name in the home. An agent whose file
 * is not locked was left by a run that was killed, and the next sweep removes it.
 *
 * The actor is the user who runs this process, but for a sweep, which that user did not ask for.
 * What goes wrong without stopping anything is added to `warnings`.
 */
#pragma once

#include "proxy/admin/admin.h"

/* Start it as {0}, and fill in the settings. */
struct ephemeral_agent {
    struct text_list secrets;
    struct text_list patterns; /* of its allow rules */
    bool watch, strict, ask_unlisted;
    struct agent_record limits; /* only its actions, its budget and what it records */

    char name[sizeof EPHEMERAL_PREFIX "01234567"];
    const struct home *home; /* set while there is something to remove */
    int lock;
};

/* The home must outlive the agent. Call ephemeral_agent_remove whether or not this succeeds. */
MUST_CHECK bool ephemeral_agent_add(struct ephemeral_agent *agent, const struct home *home,
                                    struct text_list *warnings, struct error *error);
/* Removes the agent and its rules, and releases the lists. */
void ephemeral_agent_remove(struct ephemeral_agent *agent, struct text_list *warnings);
/* Before that: leaves the agent to the next sweep. */
void ephemeral_agent_abandon(struct ephemeral_agent *agent);

/* Removes those of killed runs. */
void ephemeral_agents_sweep(const struct home *home, struct text_list *warnings);

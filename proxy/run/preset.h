/* What a coding agent's preset adds to the policy of one `run`, and to its environment. */
#pragma once

#include "proxy/environment/environment.h"
#include "proxy/run/plan.h"

/* Start it with only its overlay set. */
struct run_preset {
    struct overlay *overlay; /* the plan's */
    /* For each of the preset's keys, the name of the secret that serves as it, or "". */
    struct text_list key_secrets;
    struct text_list gateway_variables; /* that a key from the environment follows */
};

void run_preset_release(struct run_preset *run);

/*
 * Finds the model's keys, for an agent that has the secrets `held` already. Those that it lacks go
 * into the overlay's grants, or, from the environment, into its secrets.
 */
MUST_CHECK bool run_preset_find_keys(struct run_preset *run, const struct run_plan *plan,
                                     const struct home *home, const struct text_list *held,
                                     struct error *error);
/* Once the overlay has its agent. */
MUST_CHECK bool run_preset_add_rules(struct run_preset *run, const struct run_plan *plan,
                                     struct error *error);
/* Gives each key's placeholder to the variable that the agent reads, and to the key's files. */
MUST_CHECK bool run_preset_give_keys(const struct run_preset *run, const struct run_plan *plan,
                                     const struct snapshot *snapshot,
                                     struct environment *environment, struct error *error);

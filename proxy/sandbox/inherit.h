/* The variables and arguments that a command gets from `coatcheck run`, rid of secrets. */
#pragma once

#include "proxy/environment/environment.h"
#include "proxy/sandbox/overmounts.h"
#include "proxy/sandbox/redact.h"

/* All of it is borrowed. */
struct inheritance {
    const struct snapshot *snapshot;
    const struct agent *agent;
    const struct preset_list *preset_list;
    const struct text_list *kept;  /* the names of variables that may look secret */
    const struct text_list *moved; /* of those that would move a coding agent's state */
    /* Both are NULL if the command is not isolated. */
    const struct mounts *mounts;
    struct overmounts *overmounts;
};

/*
 * Adds those of this process, or joins them to ours where both have one. A registered secret in
 * one, granted or not, becomes its placeholder. One that looks secret otherwise is withheld, and
 * named.
 */
MUST_CHECK bool inherit_variables(struct environment *environment, const struct inheritance *from,
                                  struct error *error);
/*
 * For registered secrets in arguments, where a shell may have expanded "$KEY". NULL ends `given`.
 */
MUST_CHECK bool inherit_arguments(struct text_list *arguments, const char *const *given,
                                  const struct snapshot *snapshot, struct error *error);

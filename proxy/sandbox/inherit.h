/* The variables and arguments that a command gets from `coatcheck run`, rid of real secrets. */
#pragma once

#include "proxy/policy/snapshot.h"
#include "proxy/sandbox/environment.h"
#include "proxy/sandbox/veil.h"

/*
 * Adds those of this process that are not set yet. A secret in one, granted or not, becomes its
 * placeholder, or a mask where it is encoded or out of date. `veil` is NULL if nothing is hidden.
 */
MUST_CHECK bool inherit_variables(struct environment *environment, const struct snapshot *snapshot,
                                  const struct veil *veil, struct error *error);
/* The same for arguments, where the user's shell may have expanded "$KEY". NULL ends `given`. */
MUST_CHECK bool inherit_arguments(struct text_list *arguments, const char *const *given,
                                  const struct snapshot *snapshot, struct error *error);

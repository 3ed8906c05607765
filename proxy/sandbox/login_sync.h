/*
 * Carries a coding agent's login between the homes of its runs. The tokens are in the store, and
 * what is carried has only their placeholders.
 *
 * Only the members that the preset lists are carried, never a whole file: an agent's other settings
 * can name programs to run, and what is planted in one project must reach no other.
 */
#pragma once

#include "proxy/policy/snapshot/snapshot.h"
#include "proxy/preset/preset.h"
#include "proxy/sandbox/private_home.h"
#include "proxy/store/home.h"

/*
 * Before a run and after it. A member that the command has changed since the last time goes to the
 * preset's file in coatcheck's home. Any other is taken from there.
 */
MUST_CHECK bool login_sync(const struct private_home *own, const struct home *home,
                           const struct preset *preset, const struct snapshot *snapshot,
                           struct error *error);

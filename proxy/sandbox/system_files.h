/* The few files of the system that must read otherwise inside a sandbox. */
#pragma once

#include "proxy/sandbox/covers.h"
#include "proxy/sandbox/environment.h"
#include "proxy/sandbox/own_home.h"

/*
 * Who root is inside. Without capabilities, user 0 can map itself into no further namespace, so an
 * agent's own sandbox would fail; and programs such as tar would try what only root may do.
 */
#define ROOT_STAND_IN "65533"

/* The resolver's settings, the computer's own name, and for root its account. */
MUST_CHECK bool system_files_cover(int root, struct covers *covers, const struct own_home *home,
                                   struct error *error);
/* A login shell, as Codex starts for each command, would lose the PATH to /etc/profile. */
MUST_CHECK bool system_files_keep_path(struct covers *covers, const struct own_home *home,
                                       const struct environment *environment, struct error *error);

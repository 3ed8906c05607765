/* What `env` shares with `run`. */
#pragma once

#include <limits.h>

#include "proxy/cli/command.h"
#include "proxy/sandbox/environment.h"

/* Writes the files of trust.h, and says in which folder. */
MUST_CHECK bool env_write_trust(struct call *call, const struct home *home,
                                char folder[static PATH_MAX]);

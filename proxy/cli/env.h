/* What `env` shares with `run`. */
#pragma once

#include <limits.h>

#include "proxy/cli/command.h"
#include "proxy/policy/agent_record.h"
#include "proxy/sandbox/environment.h"

/* Writes the files of trust.h, and says in which folder. */
MUST_CHECK bool env_write_trust(struct call *call, const struct home *home,
                                char folder[static PATH_MAX]);
/* The agent's placeholders and logins. Their files go into that same folder. */
MUST_CHECK bool env_add_secrets(struct call *call, const struct home *home,
                                const struct agent_record *agent, const char *folder,
                                struct environment *environment);

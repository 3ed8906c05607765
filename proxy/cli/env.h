/* What `enrol` shares with `env`, so that the two print the same. */
#pragma once

#include "proxy/cli/command.h"
#include "proxy/environment/formats.h"

extern const struct cli_option env_dir_option, env_format_option;

MUST_CHECK bool env_read_proxy(struct call *call, const char *given, struct destination *proxy);
MUST_CHECK bool env_read_format(struct call *call, enum environment_format *format);
/* The query that tells a server where the agent finds the proxy. */
void env_append_query(struct buffer *target, const struct destination *proxy);
/*
 * Writes the files of an agent's credentials, which are `text`, and prints their warnings and
 * variables. `home` is the path of the call's home, or NULL if it has none.
 */
MUST_CHECK bool env_print(struct call *call, struct slice text, enum environment_format format,
                          const char *home);

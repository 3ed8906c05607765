/* The options of `serve` that turn the console on. */
#pragma once

#include "proxy/cli/command.h"
#include "proxy/server/server.h"

extern const struct cli_option console_option, console_host_option;

#define CONSOLE_OPTIONS &console_option, &console_host_option

MUST_CHECK bool console_options_read(struct call *call, struct server_options *options);
/* On stdout, with no token: a service's output ends up in logs. */
MUST_CHECK bool console_announce(const struct server_options *options, struct error *error);

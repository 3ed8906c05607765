/* The options that say how requests wait for a person, for `serve` and `run`. */
#pragma once

#include "proxy/cli/command.h"
#include "proxy/server/server.h"

extern const struct cli_option approval_timeout_option, approval_webhook_option;

#define APPROVAL_OPTIONS &approval_timeout_option, &approval_webhook_option

MUST_CHECK bool approval_options_read(struct call *call, struct server_options *options);

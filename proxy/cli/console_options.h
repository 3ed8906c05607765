/* The options of `serve` that set up its console. */
#pragma once

#include "proxy/cli/command.h"
#include "proxy/node/settings.h"

extern const struct cli_option console_option, console_host_option, console_cert_option,
    console_key_option;

#define CONSOLE_OPTIONS \
    &console_option, &console_host_option, &console_cert_option, &console_key_option

MUST_CHECK bool console_options_read(struct call *call, struct node_settings *settings);

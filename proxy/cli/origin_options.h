/* The options that say how origins are reached, for `serve` and `run`. */
#pragma once

#include "proxy/cli/command.h"
#include "proxy/server/server.h"

extern const struct cli_option upstream_ca_option, connect_to_option, parent_option,
    parent_secret_option, parent_dns_option, silence_option;

#define ORIGIN_OPTIONS                                                              \
    &upstream_ca_option, &connect_to_option, &parent_option, &parent_secret_option, \
        &parent_dns_option, &silence_option

/* Free `options->redirects` whether or not this succeeds. */
MUST_CHECK bool origin_options_read(struct call *call, struct server_options *options);

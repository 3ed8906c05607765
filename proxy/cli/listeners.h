/* The options that say where a server listens. */
#pragma once

#include "proxy/cli/command.h"
#include "proxy/server/server.h"

extern const struct cli_option listen_option, listen_tls_option, transparent_option, dns_option;

#define LISTENER_OPTIONS &listen_option, &listen_tls_option, &transparent_option, &dns_option

/* Fills in the listeners, with those that a service manager handed down. */
MUST_CHECK bool listeners_read(struct call *call, struct server_options *options);
MUST_CHECK bool listeners_announce(const struct server_options *options, struct error *error);

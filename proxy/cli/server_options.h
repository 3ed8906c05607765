/* The options of a server that `serve` shares with `run` or `doctor`. */
#pragma once

#include "proxy/cli/command.h"
#include "proxy/node/settings.h"

/* How origins are reached. */
extern const struct cli_option upstream_ca_option, connect_to_option, parent_option,
    parent_secret_option, parent_dns_option, silence_option;

#define ORIGIN_OPTIONS                                                              \
    &upstream_ca_option, &connect_to_option, &parent_option, &parent_secret_option, \
        &parent_dns_option, &silence_option

/* Release the settings whether or not this succeeds. */
MUST_CHECK bool origin_options_read(struct call *call, struct node_settings *settings);

/* How requests wait for a person. */
extern const struct cli_option approval_timeout_option, approval_webhook_option;

#define APPROVAL_OPTIONS &approval_timeout_option, &approval_webhook_option

MUST_CHECK bool approval_options_read(struct call *call, struct node_settings *settings);

/* Where it listens. */
extern const struct cli_option listen_option, listen_tls_option, transparent_option, dns_option;

#define LISTENER_OPTIONS &listen_option, &listen_tls_option, &transparent_option, &dns_option

/* Fills in the listeners, with those that a service manager handed down. */
MUST_CHECK bool listeners_read(struct call *call, struct server_options *options);
MUST_CHECK bool listeners_announce(const struct server_options *options, struct error *error);
/* For an option that repeats, with names or addresses of this server. Each gets one spelling. */
MUST_CHECK bool own_hosts_read(struct call *call, const struct cli_option *option,
                               struct text_list *hosts);

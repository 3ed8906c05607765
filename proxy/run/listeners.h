/* The proxy's listeners inside a sandbox. Only the command can reach them, so none asks for a key.
 */
#pragma once

#include "proxy/policy/snapshot/snapshot.h"
#include "proxy/sandbox/netns_helper.h"
#include "proxy/server/server.h"

/*
 * Fills the options' listeners, of which the first is the proxy proper. The others are for clients
 * that go round it: a resolver, ports 80 and 443, and each port that a rule or a grant names. One
 * that it names on localhost leads to the host's, unless it is published.
 */
MUST_CHECK bool run_listeners_open(struct server_options *options, int helper,
                                   const struct snapshot *snapshot, const struct agent *agent,
                                   const struct published_ports *published, struct error *error);
/* The server works on duplicates of their sockets. Safe after a failure. */
void run_listeners_close(struct server_options *options);

/* A whole running proxy: the privileged side, the server that faces agents, and the console. */
#pragma once

#include "proxy/server/server.h"
#include "proxy/store/home.h"

struct node;

/*
 * Once this returns, clients can connect, and `options` has the ports that were chosen. The home
 * and the options must outlive the node. SIGTERM and SIGINT are blocked from here on.
 */
MUST_CHECK struct node *node_start(struct home *home, struct server_options *options,
                                   struct error *error);
void node_free(struct node **node);

/* Both belong to the node. No request is recorded before server_run. */
struct server *node_server(const struct node *node);
struct audit_writer *node_audit(const struct node *node);

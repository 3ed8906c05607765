#include "proxy/node/node.h"

#include <stdlib.h>

#include "proxy/console/console.h"
#include "proxy/keyd/keyd.h"

struct node {
    struct keyd *keyd;
    struct server *server;
    struct console *console;
};

static void admit(void *console, int fd, const struct endpoint *peer)
{
    console_admit(console, fd, peer);
}

static void drain(void *console)
{
    console_drain(console);
}

static bool start_console(struct node *node, const struct home *home,
                          const struct server_options *options, struct error *error)
{
    const struct console_setup setup = {
        server_loop(node->server), home, node->keyd->audit, &options->console.address,
        options->console_host.name[0] ? &options->console_host : NULL};
    node->console = console_new(&setup, error);
    server_set_console(node->server, (struct server_console){admit, drain, node->console});
    return node->console != NULL;
}

static bool start(struct node *node, struct home *home, struct server_options *options,
                  struct error *error)
{
    if (!options->leaves_signals && !server_block_signals(error))
        return false;
    struct keyd *keyd = node->keyd =
        keyd_start(home, options->overlay, options->first_policy, error);
    if (!keyd)
        return false;
    if (options->log_file_size)
        audit_rotate_at(keyd->audit, options->log_file_size);
    audit_observe(keyd->audit, options->observer);
    const struct server_backend backend = {&keyd->peer, keyd->signer, keyd->audit};
    return server_start(&node->server, &backend, options, error) &&
           (!options->has_console || start_console(node, home, options, error));
}

struct node *node_start(struct home *home, struct server_options *options, struct error *error)
{
    struct node *node = calloc(1, sizeof *node);
    if (!node)
        error_no_memory(error);
    else if (!start(node, home, options, error))
        node_free(&node);
    return node;
}

void node_free(struct node **node)
{
    struct node *self = *node;
    if (!self)
        return;
    server_close(self->server);
    console_free(&self->console);
    keyd_free(&self->keyd);
    server_free(&self->server);
    free(self);
    *node = NULL;
}

struct server *node_server(const struct node *node)
{
    return node->server;
}

struct audit_writer *node_audit(const struct node *node)
{
    return node->keyd->audit;
}

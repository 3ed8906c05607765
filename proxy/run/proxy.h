/*
 * The proxy of a run. The process that prepares the command has the store open, so it cannot be the
 * supervisor. It starts one afresh, which dies with it.
 */
#pragma once

#include "proxy/node/control.h"
#include "proxy/node/settings.h"

/* Start it as {0}. Once it is ready, `supervisor.control` is readable only if it has ended. */
struct run_proxy {
    struct child supervisor;
    struct buffer receipt; /* printable; filled by run_proxy_stop */
};

/* It does not wait. The listeners pass to the supervisor, and their addresses stay in `settings`.
 */
MUST_CHECK bool run_proxy_start(struct run_proxy *proxy, struct node_settings *settings,
                                struct error *error);
MUST_CHECK bool run_proxy_await(struct run_proxy *proxy, struct error *error);
/* Cuts what is running, and waits until all is recorded. False if the proxy had failed. */
MUST_CHECK bool run_proxy_stop(struct run_proxy *proxy, struct error *error);
/* It stops the proxy if that is still to do. */
void run_proxy_release(struct run_proxy *proxy);

/*
 * The process that starts a proxy's other processes, and starts them again when they die. It holds
 * the listeners, so that clients only wait meanwhile. It opens neither the home nor any key, and
 * reads nothing from the network.
 */
#pragma once

#include "proxy/node/control.h"
#include "proxy/node/settings.h"

/*
 * For `serve`: makes this process the supervisor, until it has been stopped by a signal. `announce`
 * is called once clients are being served, unless this is a part of an upgrade.
 */
typedef bool supervisor_announcer(const struct node_settings *settings, struct error *error);
MUST_CHECK bool supervise(struct node_settings *settings, supervisor_announcer *announce,
                          struct error *error);

/* The main function of the supervisor that proxy/run/proxy.h starts. `kinds` has a digit for each
 * listener.
 */
MUST_CHECK bool supervise_for_parent(const char *kinds, struct error *error);

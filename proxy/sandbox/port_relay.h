/* Joins clients to a port on loopback. The caller is in the sandbox's network namespace. */
#pragma once

#include "proxy/base/address.h"

struct port_relay {
    uint16_t port;
    /* If these are set, the port is the proxy's, which is first asked for this tunnel. */
    struct host tunnel_host;
    uint16_t tunnel_port;
};

/* Takes a client that waits at `listener`, and serves it on threads of its own. */
void port_relay_accept(int listener, const struct port_relay *relay);

/*
 * A process in the sandbox's network and mount namespaces, with the capabilities there that the
 * command lacks. It binds sockets and makes mounts when the proxy asks, and relays the ports that
 * cross the fence. It holds no secret, and the command cannot see it.
 *
 * The proxy's listeners and those relays are the only ways through the network namespace.
 */
#pragma once

#include <sys/types.h>

#include "proxy/base/address.h"
#include "tokenizer/base/error.h"

enum {
    PUBLISHED_PORTS_MAX = 64
};

struct published_ports {
    uint16_t items[PUBLISHED_PORTS_MAX];
    size_t count;
};

bool published_ports_have(const struct published_ports *ports, uint16_t port);

struct netns_helper {
    pid_t pid;
    int socket; /* the helper ends when this is closed everywhere */
};

/*
 * Forks, so call it before there are threads or secrets. The descriptors are the namespaces'. Set
 * the helper's socket to -1 first: it needs closing, and its process a wait, also after a failure.
 */
MUST_CHECK bool netns_helper_start(struct netns_helper *helper, int network, int mounts,
                                   const struct published_ports *ports, struct error *error);

/* The rest take the helper's socket, and leave errno set after a failure. */

/* A non-blocking socket of a `type` that is bound inside, or -1. */
MUST_CHECK int netns_helper_listen(int helper, const struct endpoint *address, int type);
/* Each client at `address` inside is joined to a tunnel to `host` and that port, by the proxy. */
MUST_CHECK bool netns_helper_tunnel(int helper, const struct endpoint *address,
                                    const struct host *host, uint16_t proxy_port);
/* Mounts `source`, with the mounts below it, on `target`. Both were opened inside, with O_PATH. */
MUST_CHECK bool netns_helper_bind(int helper, int source, int target, bool read_only);
/* A read-only folder inside, as a descriptor through which it can be written; or -1. */
MUST_CHECK int netns_helper_open_for_writing(int helper, int folder);

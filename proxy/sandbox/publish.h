/* Relays the clients of a published port. The caller is in the sandbox's network namespace. */
#pragma once

#include <stdint.h>

/* Joins a client that waits at `listener` to `port` on loopback, on threads of its own. */
void publish_accept(int listener, uint16_t port);

/* Bytes that are relayed unread, except that a TLS client's first words must name the right host.
 */
#pragma once

#include "proxy/base/address.h"
#include "proxy/inspect/framer.h"

/* `host` must outlive it, and is NULL for the origin's direction. NULL without memory. */
MUST_CHECK struct framer *framer_tunnel_new(const struct host *host);

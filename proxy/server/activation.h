/*
 * Sockets that a service manager bound and handed down: sd_listen_fds(3). It keeps them open while
 * the server restarts, so clients wait and are not refused.
 */
#pragma once

#include "proxy/server/server.h"

size_t activation_count(void);
/* Each goes to the listener with its address. One that none has becomes a proxy listener. */
MUST_CHECK bool activation_adopt(size_t count, struct server_options *options, struct error *error);

/*
 * Answers agents' lookups, over UDP and TCP, and forwards none. Every name has the same address, so
 * a host that is not allowed is refused later, in HTTP, where the agent can be told why.
 */
#pragma once

#include "proxy/server/listener.h"
#include "proxy/server/reloader.h"

/* Reserved for benchmarks (RFC 2544), so it is nobody's, and leaves by the default route. */
#define DNS_ANSWER "198.18.0.1"

struct dns;

/* It runs on `loop`. All that it is given must outlive it. */
MUST_CHECK struct dns *dns_open(struct listener_plan *plan, struct loop *loop,
                                struct audit_writer *audit, struct reloader *reloader,
                                struct error *error);
void dns_close(struct dns **dns);

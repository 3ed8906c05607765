/*
 * The API for operators. The console's process speaks HTTP and TLS, and passes each request on.
 * All else happens here, in keyd: the token and the role are checked before any more is parsed.
 */
#pragma once

#include "proxy/api/command_order.h"
#include "proxy/api/throttle.h"
#include "proxy/audit/files/summary_cache.h"
#include "proxy/audit/metrics.h"
#include "proxy/ipc/subprocess.h"
#include "proxy/state/console_link.h"

/* What is the same for every request. All of it is borrowed. */
struct api {
    const struct home *home;
    const struct metrics *metrics;
    const struct console_link *link;
    subprocess_start *start_subprocess;    /* may be NULL */
    command_lookup *look_up_command;       /* likewise, but only with that */
    struct throttle *throttle;             /* NULL for no limits */
    struct audit_summary_cache *summaries; /* may be NULL */
};

/* Fills in the answer. Several threads may call it at once. */
void api_serve(const struct api *api, struct ipc_request *request);

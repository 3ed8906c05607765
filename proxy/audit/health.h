/*
 * Whether a server would serve a request now. Each of its processes notes what it knows in memory
 * that they share, whether or not there is traffic. So judging waits for none of them, and one that
 * hangs shows by its silence.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

/* `doctor` reads these numbers from servers of other versions, so they may only be added to. */
enum health {
    HEALTH_OK,
    HEALTH_STOPPING,
    HEALTH_STARTING,
    HEALTH_SILENT,
    HEALTH_NO_POLICY,
    HEALTH_NO_LOG,
    HEALTH_NO_ROOM,
    HEALTH_CA_EXPIRED,
    HEALTH_NO_PARENT_LOGIN,
    HEALTH_COUNT,
};

enum {
    HEALTH_REPORT_INTERVAL_MS = 250,
    HEALTH_SILENCE_MAX_MS = 5000,
};

/* Each `enum health` is the first fault that its process knows of. The times are steady ones. */
struct health_signs {
    _Atomic enum health of_supervisor, of_worker, of_keyd;
    _Atomic int64_t worker_reported_ms, keyd_reported_ms;
};

enum health health_judge(const struct health_signs *signs);
/* A few words in lower case. Strangers read them, so they name no path, agent, host or secret. */
const char *health_text(enum health health);

#include "proxy/audit/health.h"

#include <stdbool.h>

#include "proxy/base/clock.h"

static bool is_silent(int64_t reported_ms)
{
    return reported_ms < clock_steady_ms() - HEALTH_SILENCE_MAX_MS;
}

/* A worker that was taken over can write any number, and this one indexes a table. */
static enum health first_of(enum health first, enum health second)
{
    enum health health = first ? first : second;
    return (unsigned)health < HEALTH_COUNT ? health : HEALTH_SILENT;
}

enum health health_judge(const struct health_signs *signs)
{
    if (is_silent(signs->worker_reported_ms) || is_silent(signs->keyd_reported_ms))
        return first_of(signs->of_supervisor, HEALTH_SILENT);
    return first_of(signs->of_supervisor, first_of(signs->of_worker, signs->of_keyd));
}

const char *health_text(enum health health)
{
    static const char *const texts[HEALTH_COUNT] = {
        [HEALTH_OK] = "ok",
        [HEALTH_STOPPING] = "stopping",
        [HEALTH_STARTING] = "starting",
        [HEALTH_SILENT] = "the proxy does not respond",
        [HEALTH_NO_POLICY] = "the policy cannot be loaded",
        [HEALTH_NO_LOG] = "the audit log cannot be written",
        [HEALTH_NO_ROOM] = "the disk of the audit log is full",
        [HEALTH_CA_EXPIRED] = "the certificate authority has expired",
        [HEALTH_NO_PARENT_LOGIN] = "the login for the parent proxy cannot be used",
    };
    return texts[health];
}

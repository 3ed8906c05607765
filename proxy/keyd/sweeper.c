#include "proxy/keyd/sweeper.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>

#include "proxy/admin/expiry.h"
#include "proxy/admin/staleness.h"
#include "proxy/base/clock.h"
#include "proxy/base/text.h"

enum {
    INTERVAL_MS = 1000,
    INTERVAL_AFTER_FAILURE_MS = 60 * 1000,
};

struct sweeper {
    const struct home *home;
    struct metrics *metrics;
    struct expiry *expiry;
    int64_t agents_retry_ms, secrets_retry_ms; /* after a failure */
    pthread_t thread;
    sem_t stop;
};

/* False once it is time to stop. */
static bool rest(struct sweeper *sweeper, int64_t ms)
{
    int64_t until_ms = clock_steady_ms() + ms;
    const struct timespec until = {until_ms / 1000, until_ms % 1000 * 1000000};
    return sem_clockwait(&sweeper->stop, CLOCK_MONOTONIC, &until) != 0;
}

/* An expired agent is refused whether or not it has been removed, so a failure is only told. */
static void sweep_agents(struct sweeper *sweeper)
{
    if (clock_steady_ms() < sweeper->agents_retry_ms)
        return;
    SCOPED(text_list_clear) struct text_list warnings = {0};
    struct error error;
    bool is_swept = expiry_sweep(sweeper->expiry, &warnings, &error);
    for (size_t i = 0; i < warnings.count; i++)
        text_notice("warning: %s", warnings.items[i]);
    if (is_swept)
        return;
    text_notice("warning: expired agents cannot be removed: %s", error.text);
    sweeper->agents_retry_ms = clock_steady_ms() + INTERVAL_AFTER_FAILURE_MS;
}

/* They are counted here, so that no stranger who asks for /metrics can have that work done. */
static void sweep_secrets(struct sweeper *sweeper)
{
    SCOPED(stale_survey_release) struct stale_survey survey = {0};
    struct error error;
    bool is_counted = staleness_survey(sweeper->home, &survey, &error);
    if (is_counted)
        sweeper->metrics->stale_secrets = survey.stale_count;
    if (clock_steady_ms() < sweeper->secrets_retry_ms ||
        (is_counted && staleness_settle(sweeper->home, &survey, &error)))
        return;
    text_notice("warning: stale secrets cannot be tracked: %s", error.text);
    sweeper->secrets_retry_ms = clock_steady_ms() + INTERVAL_AFTER_FAILURE_MS;
}

static void *sweep(void *context)
{
    struct sweeper *sweeper = context;
    sweep_secrets(sweeper);
    while (rest(sweeper, INTERVAL_MS)) {
        sweep_agents(sweeper);
        sweep_secrets(sweeper);
    }
    return NULL;
}

struct sweeper *sweeper_start(const struct home *home, struct metrics *metrics, struct error *error)
{
    struct sweeper *sweeper = allocate_zeroed(1, sizeof *sweeper, error);
    if (!sweeper)
        return NULL;
    *sweeper = (struct sweeper){home, metrics, .expiry = expiry_new(home)};
    if (sweeper->expiry && sem_init(&sweeper->stop, 0, 0) == 0 &&
        pthread_create(&sweeper->thread, NULL, sweep, sweeper) == 0)
        return sweeper;
    error_set(error, "keyd cannot start a thread");
    expiry_free(&sweeper->expiry);
    free(sweeper);
    return NULL;
}

void sweeper_stop(struct sweeper **sweeper)
{
    struct sweeper *self = *sweeper;
    if (!self)
        return;
    sem_post(&self->stop);
    pthread_join(self->thread, NULL);
    sem_destroy(&self->stop);
    expiry_free(&self->expiry);
    free(self);
    *sweeper = NULL;
}

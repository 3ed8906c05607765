/*
 * Work that blocks, such as a transaction that writes to the store, done off the event loops.
 *
 * One thread runs the jobs, since the store takes one writer at a time. An asker's jobs run in the
 * order in which they came, and askers take turns, so that no agent can keep another waiting.
 */
#pragma once

#include "proxy/net/loop.h"

enum {
    JOBS_PER_ASKER_MAX = 256,
    JOBS_MAX = 4096,
};

struct job_type {
    /* On the runner's thread. It may use only the context, and what outlives the runner. */
    void (*run)(void *context);
    /* On either thread, once the job has run and its owner has let go. */
    void (*release)(void *context);
    /* A full queue takes it too. Its owner bounds their number, as when each undoes another. */
    bool is_owed;
};

struct job_runner;
struct job;

/* NULL without memory or a thread. */
MUST_CHECK struct job_runner *job_runner_new(void);
/* After every job was freed. Waits until all have run. */
void job_runner_free(struct job_runner **runner);

/*
 * Takes the context, even on failure. `asker` is only compared. `owner` is woken when the job has
 * run. NULL without memory, or if too many jobs wait.
 */
MUST_CHECK struct job *job_start(struct job_runner *runner, const struct job_type *type,
                                 void *context, const void *asker, struct task *owner);
/* NULL until the job has run, and then its context, which lives as long as the job. */
void *job_result(const struct job *job);
/* At any time. The job runs all the same: what an origin has issued must not be lost. */
void job_free(struct job **job);
/* As job_free, but a job that still waits for its turn never runs. */
void job_withdraw(struct job **job);

#include "proxy/net/job.h"

#include <pthread.h>
#include <stdlib.h>

struct job {
    struct job_runner *runner;
    const struct job_type *type;
    void *context;
    const void *asker;
    uint64_t round;     /* an asker has at most one job in each */
    struct task *owner; /* NULL once abandoned, and then the runner frees it */
    atomic_bool done;
    TAILQ_ENTRY(job) link;
};

struct job_runner {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool stopping;
    TAILQ_HEAD(, job) queue; /* by round; the first stays here while it runs */
    size_t count;
};

static void destroy(struct job *job)
{
    job->type->release(job->context);
    free(job);
}

static void *work(void *context)
{
    struct job_runner *runner = context;
    pthread_mutex_lock(&runner->lock);
    while (runner->count || !runner->stopping) {
        struct job *job = TAILQ_FIRST(&runner->queue);
        if (!job) {
            pthread_cond_wait(&runner->changed, &runner->lock);
            continue;
        }
        pthread_mutex_unlock(&runner->lock);
        job->type->run(job->context);
        pthread_mutex_lock(&runner->lock);
        TAILQ_REMOVE(&runner->queue, job, link);
        runner->count--;
        job->done = true;
        if (job->owner)
            task_post(job->owner);
        else
            destroy(job);
    }
    pthread_mutex_unlock(&runner->lock);
    return NULL;
}

struct job_runner *job_runner_new(void)
{
    struct job_runner *runner = calloc(1, sizeof *runner);
    if (!runner)
        return NULL;
    *runner =
        (struct job_runner){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    TAILQ_INIT(&runner->queue);
    if (pthread_create(&runner->thread, NULL, work, runner) == 0)
        return runner;
    free(runner);
    return NULL;
}

void job_runner_free(struct job_runner **runner)
{
    struct job_runner *self = *runner;
    if (!self)
        return;
    pthread_mutex_lock(&self->lock);
    self->stopping = true;
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
    pthread_join(self->thread, NULL);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self);
    *runner = NULL;
}

static bool enqueue(struct job_runner *runner, struct job *job)
{
    struct job *other = TAILQ_FIRST(&runner->queue);
    size_t of_asker = 0;
    job->round = other ? other->round : 0;
    TAILQ_FOREACH (other, &runner->queue, link) {
        if (other->asker == job->asker) {
            job->round = other->round + 1;
            of_asker++;
        }
    }
    if (!job->type->is_owed && (of_asker >= JOBS_PER_ASKER_MAX || runner->count >= JOBS_MAX))
        return false;

    other = TAILQ_FIRST(&runner->queue);
    while (other && other->round <= job->round)
        other = TAILQ_NEXT(other, link);
    if (other)
        TAILQ_INSERT_BEFORE(other, job, link);
    else
        TAILQ_INSERT_TAIL(&runner->queue, job, link);
    runner->count++;
    pthread_cond_signal(&runner->changed);
    return true;
}

struct job *job_start(struct job_runner *runner, const struct job_type *type, void *context,
                      const void *asker, struct task *owner)
{
    struct job *job = malloc(sizeof *job);
    if (!job) {
        type->release(context);
        return NULL;
    }
    *job = (struct job){
        .runner = runner, .type = type, .context = context, .asker = asker, .owner = owner};
    pthread_mutex_lock(&runner->lock);
    bool queued = enqueue(runner, job);
    pthread_mutex_unlock(&runner->lock);
    if (queued)
        return job;
    destroy(job);
    return NULL;
}

void *job_result(const struct job *job)
{
    return job->done ? job->context : NULL;
}

void job_free(struct job **job)
{
    struct job *self = *job;
    if (!self)
        return;
    struct job_runner *runner = self->runner;
    pthread_mutex_lock(&runner->lock);
    self->owner = NULL;
    bool done = self->done;
    pthread_mutex_unlock(&runner->lock);
    if (done)
        destroy(self);
    *job = NULL;
}

void job_withdraw(struct job **job)
{
    struct job *self = *job;
    if (!self)
        return;
    struct job_runner *runner = self->runner;
    pthread_mutex_lock(&runner->lock);
    if (!self->done && self != TAILQ_FIRST(&runner->queue)) {
        TAILQ_REMOVE(&runner->queue, self, link);
        runner->count--;
        self->done = true;
    }
    pthread_mutex_unlock(&runner->lock);
    job_free(job);
}

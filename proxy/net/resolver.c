#include "proxy/net/resolver.h"

#include <pthread.h>
#include <stdlib.h>

#include "proxy/base/clock.h"

enum {
    THREADS_MAX = 64,
    THREADS_PER_ASKER = 8,
    CACHE_SLOTS = 256,
    /* getaddrinfo does not tell a record's own lifetime. */
    CACHE_LIFETIME_MS = 10 * 1000,
};

enum resolver_state {
    LOOKUP_QUEUED,
    LOOKUP_RUNNING,
    LOOKUP_ANSWERED
};

struct resolver_query {
    struct resolver *resolver;
    struct host host;
    const void *asker;
    struct task *owner; /* NULL once abandoned, and then its thread frees it */
    _Atomic enum resolver_state state;
    struct resolution result;
    TAILQ_ENTRY(resolver_query) link;
};

TAILQ_HEAD(resolver_queries, resolver_query);

struct resolver_entry {
    struct host host;
    int64_t expires_ms;
    struct resolution result;
};

struct resolver {
    resolver_source *source;
    void *context;
    pthread_mutex_t lock;
    struct resolver_queries queued, running;
    size_t references; /* its owner, and each thread */
    struct resolver_entry cache[CACHE_SLOTS];
};

struct resolver *resolver_new(resolver_source *source, void *context)
{
    struct resolver *resolver = calloc(1, sizeof *resolver);
    if (!resolver)
        return NULL;
    pthread_mutex_init(&resolver->lock, NULL);
    TAILQ_INIT(&resolver->queued);
    TAILQ_INIT(&resolver->running);
    resolver->source = source;
    resolver->context = context;
    resolver->references = 1;
    return resolver;
}

static void unlock_and_unref(struct resolver *resolver)
{
    bool last = --resolver->references == 0;
    pthread_mutex_unlock(&resolver->lock);
    if (!last)
        return;
    pthread_mutex_destroy(&resolver->lock);
    free(resolver);
}

void resolver_free(struct resolver **resolver)
{
    if (!*resolver)
        return;
    pthread_mutex_lock(&(*resolver)->lock);
    unlock_and_unref(*resolver);
    *resolver = NULL;
}

static struct resolver_entry *cache_slot(struct resolver *resolver, const struct host *host)
{
    return &resolver->cache[slice_hash(slice_of(host->name)) % CACHE_SLOTS];
}

static bool answer_from_cache(struct resolver_query *lookup)
{
    const struct resolver_entry *cached = cache_slot(lookup->resolver, &lookup->host);
    if (!host_equal(&cached->host, &lookup->host) || clock_steady_ms() >= cached->expires_ms)
        return false;
    lookup->result = cached->result;
    return true;
}

static bool has_thread_to_spare(const struct resolver *resolver, const void *asker)
{
    size_t count = 0;
    const struct resolver_query *lookup;
    TAILQ_FOREACH (lookup, &resolver->running, link)
        count += lookup->asker == asker;
    return count < THREADS_PER_ASKER;
}

static struct resolver_query *next_in_turn(const struct resolver *resolver)
{
    struct resolver_query *lookup;
    TAILQ_FOREACH (lookup, &resolver->queued, link) {
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see TAILQ_REMOVE change the head */
        if (has_thread_to_spare(resolver, lookup->asker))
            break;
    }
    return lookup;
}

/* Called with the lock, which it gives up while it waits for the source. */
static void resolve(struct resolver *resolver, struct resolver_query *lookup)
{
    TAILQ_REMOVE(&resolver->queued, lookup, link);
    TAILQ_INSERT_TAIL(&resolver->running, lookup, link);
    lookup->state = LOOKUP_RUNNING;
    if (!answer_from_cache(lookup)) {
        pthread_mutex_unlock(&resolver->lock);
        resolver->source(resolver->context, &lookup->host, &lookup->result);
        pthread_mutex_lock(&resolver->lock);
        if (lookup->result.count)
            *cache_slot(resolver, &lookup->host) = (struct resolver_entry){
                lookup->host, clock_steady_ms() + CACHE_LIFETIME_MS, lookup->result};
    }
    TAILQ_REMOVE(&resolver->running, lookup, link);
    lookup->state = LOOKUP_ANSWERED;
    if (lookup->owner)
        task_post(lookup->owner);
    else
        free(lookup);
}

static void *work(void *context)
{
    struct resolver *resolver = context;
    pthread_mutex_lock(&resolver->lock);
    for (struct resolver_query *lookup; (lookup = next_in_turn(resolver));)
        resolve(resolver, lookup);
    unlock_and_unref(resolver);
    return NULL;
}

/* False if no thread is there to answer. */
static bool enqueue(struct resolver *resolver, struct resolver_query *lookup)
{
    pthread_t thread;
    if (resolver->references <= THREADS_MAX && has_thread_to_spare(resolver, lookup->asker) &&
        pthread_create(&thread, NULL, work, resolver) == 0) {
        pthread_detach(thread);
        resolver->references++;
    }
    if (resolver->references == 1) {
        lookup->result.problem = "no thread for the look-up";
        return false;
    }
    TAILQ_INSERT_TAIL(&resolver->queued, lookup, link);
    return true;
}

struct resolver_query *resolver_query(struct resolver *resolver, const struct host *host,
                                      const void *asker, struct task *owner)
{
    struct resolver_query *lookup = malloc(sizeof *lookup);
    if (!lookup)
        return NULL;
    *lookup = (struct resolver_query){
        .resolver = resolver, .host = *host, .asker = asker, .owner = owner};
    if (ip_parse(slice_of(host->name), &lookup->result.addresses[0]))
        lookup->result.count = 1;

    pthread_mutex_lock(&resolver->lock);
    if (lookup->result.count || answer_from_cache(lookup) || !enqueue(resolver, lookup)) {
        lookup->state = LOOKUP_ANSWERED;
        task_wake(owner);
    }
    pthread_mutex_unlock(&resolver->lock);
    return lookup;
}

const struct resolution *resolver_result(const struct resolver_query *lookup)
{
    return lookup->state == LOOKUP_ANSWERED ? &lookup->result : NULL;
}

void resolver_query_free(struct resolver_query **lookup)
{
    struct resolver_query *self = *lookup;
    if (!self)
        return;
    struct resolver *resolver = self->resolver;
    pthread_mutex_lock(&resolver->lock);
    self->owner = NULL;
    if (self->state == LOOKUP_QUEUED)
        TAILQ_REMOVE(&resolver->queued, self, link);
    if (self->state != LOOKUP_RUNNING)
        free(self);
    pthread_mutex_unlock(&resolver->lock);
    *lookup = NULL;
}

#include "proxy/exchange/enrol_limits.h"

#include <pthread.h>
#include <sodium.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    SOURCES = 4096,
    ATTEMPT_COST_MS = 1000 / ENROL_PER_SECOND,
    IPV6_PREFIX_BYTES = 8,
};

struct enrol_source {
    int64_t paid_off_ms; /* when it will have all of its burst again */
    size_t under_way;
};

struct enrol_limits {
    pthread_mutex_t lock;
    /* With a secret key, nobody can pick an address that shares the counters of a victim. */
    unsigned char key[crypto_shorthash_KEYBYTES];
    size_t at_once, under_way;
    struct enrol_source sources[SOURCES];
};

struct enrol_limits *enrol_limits_new(size_t at_once)
{
    struct enrol_limits *limits = calloc(1, sizeof *limits);
    if (!limits || getentropy(limits->key, sizeof limits->key) != 0) {
        free(limits);
        return NULL;
    }
    pthread_mutex_init(&limits->lock, NULL);
    limits->at_once = MIN(at_once, ENROL_AT_ONCE_MAX);
    return limits;
}

void enrol_limits_free(struct enrol_limits **limits)
{
    free(*limits);
    *limits = NULL;
}

static struct enrol_source *source_of(struct enrol_limits *limits, const struct ip *peer)
{
    uint64_t hash;
    crypto_shorthash((unsigned char *)&hash, peer->bytes,
                     ip_is_v4(peer) ? sizeof peer->bytes : IPV6_PREFIX_BYTES, limits->key);
    return &limits->sources[hash % SOURCES];
}

static enum enrol_admission admit(struct enrol_limits *limits, struct enrol_source *source,
                                  int64_t steady_ms)
{
    int64_t paid_off_ms = MAX(source->paid_off_ms, steady_ms) + ATTEMPT_COST_MS;
    if (paid_off_ms - steady_ms > (int64_t)ENROL_BURST * ATTEMPT_COST_MS ||
        source->under_way * 4 >= limits->at_once)
        return ENROL_TOO_OFTEN;
    if (limits->under_way >= limits->at_once)
        return ENROL_TOO_MANY;
    source->paid_off_ms = paid_off_ms;
    source->under_way++;
    limits->under_way++;
    return ENROL_ADMITTED;
}

enum enrol_admission enrol_limits_enter(struct enrol_limits *limits, const struct ip *peer,
                                        int64_t steady_ms, struct enrol_source **source)
{
    struct enrol_source *found = source_of(limits, peer);
    pthread_mutex_lock(&limits->lock);
    enum enrol_admission admission = admit(limits, found, steady_ms);
    pthread_mutex_unlock(&limits->lock);
    *source = admission == ENROL_ADMITTED ? found : NULL;
    return admission;
}

void enrol_limits_leave(struct enrol_limits *limits, struct enrol_source *source)
{
    pthread_mutex_lock(&limits->lock);
    source->under_way--;
    limits->under_way--;
    pthread_mutex_unlock(&limits->lock);
}

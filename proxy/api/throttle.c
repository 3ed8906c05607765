#include "proxy/api/throttle.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/param.h>

enum {
    ASKERS_MAX = 1024
};

/* Each request moves that time on by its share of a second. One in the past is as good as none. */
struct throttle_slot {
    uint64_t asker;
    int64_t paid_off_ms;
};

struct throttle {
    pthread_mutex_t lock;
    struct throttle_slot slots[THROTTLE_KINDS][ASKERS_MAX];
};

struct throttle_rate throttle_rate_of(enum throttle_kind kind)
{
    static const struct throttle_rate rates[] = {
        [THROTTLE_OPERATOR] = {500, 2000},
        [THROTTLE_BAD_TOKEN] = {50, 300},
        [THROTTLE_PUBLIC] = {100, 300},
    };
    return rates[kind];
}

struct throttle *throttle_new(void)
{
    struct throttle *throttle = calloc(1, sizeof *throttle);
    if (throttle)
        pthread_mutex_init(&throttle->lock, NULL);
    return throttle;
}

void throttle_free(struct throttle **throttle)
{
    if (*throttle)
        pthread_mutex_destroy(&(*throttle)->lock);
    free(*throttle);
    *throttle = NULL;
}

/* A newcomer takes the place of whoever owes least, so many askers cannot free a busy one. */
static struct throttle_slot *find_slot(struct throttle_slot *slots, uint64_t asker)
{
    struct throttle_slot *least = slots;
    for (struct throttle_slot *slot = slots; slot < slots + ASKERS_MAX; slot++) {
        if (slot->asker == asker)
            return slot;
        if (slot->paid_off_ms < least->paid_off_ms)
            least = slot;
    }
    *least = (struct throttle_slot){.asker = asker};
    return least;
}

bool throttle_admits(struct throttle *throttle, enum throttle_kind kind, uint64_t asker,
                     unsigned cost, int64_t now_ms)
{
    const struct throttle_rate rate = throttle_rate_of(kind);
    const int64_t share_ms = 1000 / rate.per_second;
    pthread_mutex_lock(&throttle->lock);
    struct throttle_slot *slot = find_slot(throttle->slots[kind], asker);
    int64_t owed_ms = MAX(slot->paid_off_ms - now_ms, 0);
    bool has_room = owed_ms + share_ms <= share_ms * rate.burst;
    if (has_room)
        slot->paid_off_ms = now_ms + owed_ms + share_ms * cost;
    pthread_mutex_unlock(&throttle->lock);
    return has_room;
}

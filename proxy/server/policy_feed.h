/* Hands each new policy from the reloader to the event loops that subscribe to it. */
#pragma once

#include <pthread.h>

#include "proxy/exchange/exchange.h"
#include "proxy/server/reloader.h"

struct policy_feed {
    struct ipc_peer *peer;
    struct reloader *reloader;
    pthread_mutex_t lock;
    struct policy_view view;
    uint64_t stamp;
    LIST_HEAD(, subscription) subscriptions;
};

/* It has a policy when this returns true. The feed fills in the last part of `setup`. */
MUST_CHECK bool policy_feed_start(struct policy_feed *feed, struct reloader_setup setup,
                                  struct error *error);
/* After every subscription has ended. Safe on {0}. */
void policy_feed_release(struct policy_feed *feed);

/* One worker's hold on the policy. Only that worker's thread uses it. */
struct subscription {
    struct policy_view view;
    uint64_t stamp; /* the stamp that `view` is true for */

    struct policy_feed *feed;
    struct task *task;
    LIST_ENTRY(subscription) link;
};

/* `task` is woken when there is something for subscription_refresh. */
void subscription_start(struct subscription *subscription, struct policy_feed *feed,
                        struct task *task);
void subscription_end(struct subscription *subscription);
void subscription_refresh(struct subscription *subscription);

/* The stamp that a request which arrives now must wait for. If that is ahead, a load is begun. */
uint64_t subscription_demand(struct subscription *subscription);
/*
 * A change holds from the moment its command returns, so a request waits until it is loaded. Each
 * request starts with 0 in `*awaited_stamp`, which then remembers the policy that was the latest
 * when it arrived. After true, it is 0 again.
 */
bool subscription_is_current(struct subscription *subscription, uint64_t *awaited_stamp);

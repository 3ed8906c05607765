/* Loads the policy and the CA again, on its own thread, when any process has changed the store. */
#pragma once

#include "proxy/exchange/exchange.h"

struct reloader;

/* One worker's hold on the policy. Only that worker's thread uses it. */
struct subscription {
    struct policy_view view;
    uint64_t stamp; /* the store_stamp that `view` is true for */

    struct reloader *reloader;
    struct task *task;
    LIST_ENTRY(subscription) link;
};

/* Loads the first snapshot and CA before it returns. The arguments must outlive it. */
MUST_CHECK struct reloader *reloader_new(struct home *home, const struct overlay *overlay,
                                         struct ca_signer *signer, struct error *error);
/* After every subscription has ended. */
void reloader_free(struct reloader **reloader);

/* `task` is woken when there is something for subscription_refresh. */
void subscription_start(struct subscription *subscription, struct reloader *reloader,
                        struct task *task);
void subscription_end(struct subscription *subscription);
void subscription_refresh(struct subscription *subscription);

/* The stamp that a request which arrives now must wait for. If that is ahead, a load is begun. */
uint64_t subscription_demand(struct subscription *subscription);

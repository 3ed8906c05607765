#include "proxy/server/policy_feed.h"

static void publish(void *context, struct snapshot *snapshot, uint64_t stamp, bool is_outdated)
{
    struct policy_feed *feed = context;
    pthread_mutex_lock(&feed->lock);
    snapshot_release(&feed->view.snapshot);
    feed->view = (struct policy_view){.snapshot = snapshot_retain(snapshot),
                                      .matcher = snapshot_matcher(snapshot),
                                      .outdated = is_outdated};
    feed->stamp = stamp;
    const struct subscription *subscription;
    LIST_FOREACH (subscription, &feed->subscriptions, link)
        task_post(subscription->task);
    pthread_mutex_unlock(&feed->lock);
}

/* A request that waits for a token finds it in the next policy. */
static void load_after_job(void *reloader)
{
    reloader_wake(reloader);
}

bool policy_feed_start(struct policy_feed *feed, struct reloader_setup setup, struct error *error)
{
    *feed = (struct policy_feed){.peer = setup.peer, .lock = PTHREAD_MUTEX_INITIALIZER};
    setup.publish = publish;
    setup.context = feed;
    feed->reloader = reloader_new(&setup, error);
    if (feed->reloader)
        ipc_observe(feed->peer, (struct ipc_observer){load_after_job, feed->reloader});
    return feed->reloader != NULL;
}

void policy_feed_release(struct policy_feed *feed)
{
    if (feed->reloader)
        ipc_observe(feed->peer, (struct ipc_observer){0});
    reloader_free(&feed->reloader);
    snapshot_release(&feed->view.snapshot);
}

void subscription_start(struct subscription *subscription, struct policy_feed *feed,
                        struct task *task)
{
    *subscription = (struct subscription){.feed = feed, .task = task};
    pthread_mutex_lock(&feed->lock);
    LIST_INSERT_HEAD(&feed->subscriptions, subscription, link);
    pthread_mutex_unlock(&feed->lock);
    subscription_refresh(subscription);
}

void subscription_end(struct subscription *subscription)
{
    pthread_mutex_lock(&subscription->feed->lock);
    LIST_REMOVE(subscription, link);
    pthread_mutex_unlock(&subscription->feed->lock);
    snapshot_release(&subscription->view.snapshot);
}

void subscription_refresh(struct subscription *subscription)
{
    struct policy_feed *feed = subscription->feed;
    struct snapshot *old = subscription->view.snapshot;
    pthread_mutex_lock(&feed->lock);
    subscription->view = feed->view;
    subscription->stamp = feed->stamp;
    snapshot_retain(subscription->view.snapshot);
    pthread_mutex_unlock(&feed->lock);
    snapshot_release(&old);
}

uint64_t subscription_demand(struct subscription *subscription)
{
    uint64_t stamp = ipc_due_stamp(subscription->feed->peer);
    if (stamp > subscription->stamp)
        reloader_wake(subscription->feed->reloader);
    return stamp;
}

bool subscription_is_current(struct subscription *subscription, uint64_t *awaited_stamp)
{
    if (!*awaited_stamp)
        *awaited_stamp = subscription_demand(subscription);
    if (subscription->stamp < *awaited_stamp)
        return false;
    *awaited_stamp = 0;
    return true;
}

#include "proxy/keyd/reloader.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/policy/snapshot/edit.h"

enum {
    /* Requests notice a change by themselves. This is for streams that are already running. */
    POLL_INTERVAL_MS = 200,
    REMINDER_INTERVAL_MS = 24 * 60 * 60 * 1000,
    /*
     * Each change indexes all that is unmerged again, so the matcher is merged once there is enough
     * of that; and the longer a merge takes, the more is let gather. Otherwise it is merged when
     * changes have ceased: for a second, or for so many times as long as the last merge took, so
     * that a trickle of changes keeps no processor busy.
     */
    UNMERGED_MIN = 128,
    MERGE_MS_PER_UNMERGED = 4,
    QUIET_MIN_MS = 1000,
    QUIET_PER_MERGE = 50,
};

/* A merge that runs on a thread of its own. That thread sets the last two, under the lock. */
struct merge {
    pthread_t thread;
    struct snapshot *source; /* NULL if none runs */
    int64_t began_ms;
    struct snapshot *result;
    bool is_done;
};

struct reloader {
    struct home *home;
    struct ca_signer *signer;
    pthread_t thread;

    /* These are that thread's alone. */
    struct policy_loader loader;
    struct merge merge;
    /* The policy before a merge, kept until the workers let go: freeing it would stall a loop. */
    struct snapshot *retired;
    int64_t changed_ms, merge_took_ms;
    int64_t reminded_ms; /* when the CA's expiry was last looked at */

    /* Only that thread writes the last three. */
    pthread_mutex_t lock;
    pthread_cond_t woken;
    bool is_stopping, is_woken;
    struct ipc_policy_sink sink;
    struct snapshot *published;
    uint64_t stamp;
    bool is_outdated;
};

static bool load_ca(const struct reloader *reloader, struct error *error)
{
    struct ca_root *root = home_load_ca(reloader->home, error);
    return root && (ca_signer_replace(reloader->signer, &root) || error_no_memory(error));
}

/* Warns of an expiry that is near. False if it has come. */
static bool check_expiry(struct reloader *reloader, struct error *error)
{
    reloader->reminded_ms = clock_steady_ms();
    SCOPED(ca_root_free) struct ca_root *root = home_load_ca(reloader->home, error);
    if (!root)
        return false;
    home_warn_of_ca_expiry(root);
    return ca_root_expiry(root) > time(NULL) ||
           error_set(error, "the CA has expired, or the clock is wrong");
}

static void publish(struct reloader *reloader, uint64_t stamp, bool is_outdated)
{
    pthread_mutex_lock(&reloader->lock);
    if (reloader->loader.snapshot) {
        snapshot_release(&reloader->published);
        reloader->published = snapshot_retain(reloader->loader.snapshot);
    }
    reloader->stamp = stamp;
    reloader->is_outdated = is_outdated;
    if (reloader->sink.publish)
        reloader->sink.publish(reloader->sink.context, reloader->published, stamp, is_outdated);
    pthread_mutex_unlock(&reloader->lock);
}

/* No revocation would reach a server that went on with a file which commands no longer write. */
static bool is_in_place(const struct reloader *reloader)
{
    return database_is_in_place(home_store(reloader->home)->database);
}

/* The CA comes second, so that it is never older than the generation that the snapshot claims. */
static bool load(struct reloader *reloader, struct error *error)
{
    struct policy_loader *loader = &reloader->loader;
    if (!is_in_place(reloader))
        return error_set(error, "the store's file was moved or replaced; start coatcheck again");
    SCOPED(store_abort)
    struct store_txn *txn = store_begin(home_store(reloader->home), STORE_READ, error);
    if (!txn)
        return false;
    if (!loader->follower || store_generation(txn) != snapshot_generation(loader->snapshot)) {
        bool is_first = !loader->snapshot;
        int64_t began_ms = clock_steady_ms();
        if (!policy_loader_update(loader, txn, error))
            return false;
        reloader->changed_ms = clock_steady_ms();
        if (is_first) /* That took about as long as a merge will. */
            reloader->merge_took_ms = reloader->changed_ms - began_ms;
    }
    store_abort(&txn);
    if (loader->has_new_keys && !load_ca(reloader, error))
        return false;
    loader->has_new_keys = false;
    return true;
}

/* The stamp is read first, so that what is loaded is at least as new as it says. */
static bool reload(struct reloader *reloader, struct error *error)
{
    uint64_t stamp = store_stamp(home_store(reloader->home));
    bool is_loaded = load(reloader, error);
    if (!is_loaded && reloader->published && !reloader->is_outdated)
        text_notice("refusing all requests until the policy can be loaded: %s", error->text);
    publish(reloader, stamp, !is_loaded);
    return is_loaded;
}

static void *run_merge(void *context)
{
    struct reloader *reloader = context;
    struct snapshot *result = snapshot_merge(reloader->merge.source);
    pthread_mutex_lock(&reloader->lock);
    reloader->merge.result = result;
    reloader->merge.is_done = true;
    pthread_cond_signal(&reloader->woken);
    pthread_mutex_unlock(&reloader->lock);
    return NULL;
}

static void start_merge_if_due(struct reloader *reloader)
{
    struct merge *merge = &reloader->merge;
    struct snapshot *present = reloader->loader.snapshot;
    size_t unmerged = present && !merge->source ? snapshot_unmerged(present) : 0;
    int64_t quiet_ms = clock_steady_ms() - reloader->changed_ms;
    bool is_quiet =
        quiet_ms >= QUIET_MIN_MS && quiet_ms >= QUIET_PER_MERGE * reloader->merge_took_ms;
    size_t enough = UNMERGED_MIN + (size_t)reloader->merge_took_ms / MERGE_MS_PER_UNMERGED;
    if (!unmerged || (unmerged < enough && !is_quiet))
        return;
    *merge = (struct merge){.source = snapshot_retain(present), .began_ms = clock_steady_ms()};
    if (pthread_create(&merge->thread, NULL, run_merge, reloader) != 0)
        snapshot_release(&merge->source);
}

/* A merge that fails for want of memory changes nothing, and is tried again. */
static void finish_merge(struct reloader *reloader)
{
    struct merge *merge = &reloader->merge;
    pthread_join(merge->thread, NULL);
    reloader->merge_took_ms = clock_steady_ms() - merge->began_ms;
    struct snapshot *adopted =
        merge->result ? snapshot_adopt(reloader->loader.snapshot, merge->result) : NULL;
    if (adopted) {
        snapshot_release(&reloader->retired);
        reloader->retired = reloader->loader.snapshot;
        reloader->loader.snapshot = adopted;
        publish(reloader, reloader->stamp, reloader->is_outdated);
    }
    snapshot_release(&merge->source);
    snapshot_release(&merge->result);
    merge->is_done = false;
}

static bool is_behind(const struct reloader *reloader)
{
    return store_stamp(home_store(reloader->home)) != reloader->stamp;
}

/* False once it is time to stop. */
static bool rest(struct reloader *reloader, bool *has_merged)
{
    int64_t until_ms = clock_steady_ms() + POLL_INTERVAL_MS;
    const struct timespec until = {until_ms / 1000, until_ms % 1000 * 1000000};
    pthread_mutex_lock(&reloader->lock);
    if (!reloader->is_stopping && !reloader->is_woken && !reloader->merge.is_done)
        pthread_cond_clockwait(&reloader->woken, &reloader->lock, CLOCK_MONOTONIC, &until);
    bool is_stopping = reloader->is_stopping;
    reloader->is_woken = false;
    *has_merged = reloader->merge.is_done;
    pthread_mutex_unlock(&reloader->lock);
    return !is_stopping;
}

static void *watch(void *context)
{
    struct reloader *reloader = context;
    struct error error;
    for (bool has_merged = false; rest(reloader, &has_merged);) {
        if (has_merged)
            finish_merge(reloader);
        if (is_behind(reloader) || reloader->is_outdated || !is_in_place(reloader))
            (void)reload(reloader, &error);
        else if (reloader->retired && !has_merged && !snapshot_is_shared(reloader->retired))
            snapshot_release(&reloader->retired);
        start_merge_if_due(reloader);
        if (clock_steady_ms() - reloader->reminded_ms >= REMINDER_INTERVAL_MS)
            (void)check_expiry(reloader, &error);
    }
    if (reloader->merge.source)
        pthread_join(reloader->merge.thread, NULL);
    return NULL;
}

static void destroy(struct reloader *reloader)
{
    snapshot_release(&reloader->merge.source);
    snapshot_release(&reloader->merge.result);
    snapshot_release(&reloader->retired);
    snapshot_release(&reloader->published);
    policy_loader_release(&reloader->loader);
    free(reloader);
}

struct reloader *reloader_new(struct home *home, const struct overlay *overlay,
                              struct snapshot *part, struct ca_signer *signer, struct error *error)
{
    struct reloader *reloader = allocate_zeroed(1, sizeof *reloader, error);
    if (!reloader)
        return NULL;
    *reloader = (struct reloader){
        .home = home,
        .signer = signer,
        .loader.overlay = overlay,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .woken = PTHREAD_COND_INITIALIZER,
        .published = part ? snapshot_retain(part) : NULL,
    };
    if (check_expiry(reloader, error) &&
        (part ? load_ca(reloader, error) : reload(reloader, error)) &&
        (pthread_create(&reloader->thread, NULL, watch, reloader) == 0 ||
         error_set(error, "cannot start a thread")))
        return reloader;
    destroy(reloader);
    return NULL;
}

void reloader_free(struct reloader **reloader)
{
    struct reloader *self = *reloader;
    if (!self)
        return;
    pthread_mutex_lock(&self->lock);
    self->is_stopping = true;
    pthread_cond_signal(&self->woken);
    pthread_mutex_unlock(&self->lock);
    pthread_join(self->thread, NULL);
    destroy(self);
    *reloader = NULL;
}

void reloader_subscribe(struct reloader *reloader, struct ipc_policy_sink sink)
{
    pthread_mutex_lock(&reloader->lock);
    reloader->sink = sink;
    sink.publish(sink.context, reloader->published, reloader->stamp, reloader->is_outdated);
    pthread_mutex_unlock(&reloader->lock);
}

void reloader_wake(struct reloader *reloader)
{
    pthread_mutex_lock(&reloader->lock);
    if (is_behind(reloader)) {
        reloader->is_woken = true;
        pthread_cond_signal(&reloader->woken);
    }
    pthread_mutex_unlock(&reloader->lock);
}

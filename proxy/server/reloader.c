#include "proxy/server/reloader.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <time.h>

#include "proxy/base/clock.h"
#include "proxy/base/text.h"
#include "proxy/policy/snapshot/edit.h"

enum {
    /* For a command that died before it could announce its change. */
    POLL_INTERVAL_MS = 200,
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
    struct reloader_setup setup;
    pthread_t thread, listener;
    atomic_bool is_listening;

    /* These are that thread's alone. */
    struct snapshot *snapshot; /* the last that loaded */
    bool is_outdated;
    struct error reported; /* why, as stderr was last told */
    bool has_all;          /* that keyd has sent, so that the changes alone will do */
    struct merge merge;
    /* The policy before a merge, kept until the workers let go: freeing it would stall a loop. */
    struct snapshot *retired;
    int64_t changed_ms, merge_took_ms;

    _Atomic uint64_t stamp; /* of what was published */
    pthread_mutex_t lock;
    pthread_cond_t woken;
    bool is_stopping, is_woken;
};

static void publish(const struct reloader *reloader)
{
    const struct reloader_setup *setup = &reloader->setup;
    setup->publish(setup->context, reloader->snapshot, reloader->stamp, reloader->is_outdated);
}

/* NULL for a failure. */
static struct snapshot *apply_changes(const struct reloader *reloader, const struct ipc_sync *sync,
                                      struct error *error)
{
    static const struct record_type *const types[RECORD_SNAPSHOT_TYPES] = {
        [RECORD_SECRET] = &secret_record_type,
        [RECORD_AGENT] = &agent_record_type,
        [RECORD_RULE] = &rule_record_type,
        [RECORD_CAPTURE] = &capture_record_type,
    };
    SCOPED(snapshot_edit_free)
    struct snapshot_edit *edit = snapshot_edit_begin(sync->is_whole ? NULL : reloader->snapshot,
                                                     reloader->setup.overlay, error);
    for (struct wire wire = {.in = buffer_view(&sync->changes)}; edit && wire.in.length;) {
        struct ipc_change change = {0};
        ipc_wire_change(&wire, &change);
        if (wire.has_failed
                ? !error_set(error, "keyd's list of changes is damaged")
                : !snapshot_edit_set(edit, types[change.type], change.name, change.text, error))
            return NULL;
    }
    return edit ? snapshot_edit_finish(edit, sync->generation, SNAPSHOT_WHOLE, error) : NULL;
}

/* `*has_changed` says whether there is a new snapshot. */
static bool load(struct reloader *reloader, bool *has_changed, struct error *error)
{
    SCOPED(ipc_request_free) struct ipc_request *request = ipc_request_new(IPC_SYNC);
    if (!request)
        return error_no_memory(error);
    struct ipc_sync *sync = &request->sync;
    int64_t began_ms = clock_steady_ms();
    sync->is_whole = !reloader->has_all;
    if (!ipc_call(reloader->setup.peer, request))
        return error_set(error, "%s", request->error.text);
    if (sync->voids_leaves) {
        ca_leaves_forget(ipc_leaves(reloader->setup.peer));
        ca_leaves_forget(ipc_listener_leaves(reloader->setup.peer));
    }
    if (reloader->setup.consoles)
        closed_places_swap(reloader->setup.consoles, &sync->closed);
    if (!sync->is_whole && sync->generation == snapshot_generation(reloader->snapshot))
        return true;

    struct snapshot *next = apply_changes(reloader, sync, error);
    if (!next)
        return false;
    snapshot_release(&reloader->snapshot);
    reloader->snapshot = next;
    reloader->changed_ms = clock_steady_ms();
    if (sync->is_whole) /* That took about as long as a merge will. */
        reloader->merge_took_ms = reloader->changed_ms - began_ms;
    return *has_changed = true;
}

/* The stamp is read first, so that what is loaded is at least as new as it says. */
static bool reload(struct reloader *reloader, struct error *error)
{
    uint64_t stamp = ipc_stamp(reloader->setup.peer);
    bool has_changed = stamp != reloader->stamp;
    reloader->has_all = load(reloader, &has_changed, error);
    if (!reloader->snapshot)
        return false;
    if (!reloader->has_all &&
        !(reloader->is_outdated && text_equal(error->text, reloader->reported.text))) {
        text_notice("refusing all requests until the policy can be loaded: %s", error->text);
        reloader->reported = *error;
    }
    has_changed |= reloader->is_outdated == reloader->has_all;
    reloader->is_outdated = !reloader->has_all;
    reloader->stamp = stamp;
    if (has_changed)
        publish(reloader);
    return reloader->has_all;
}

static bool publish_empty(struct reloader *reloader, struct error *error)
{
    SCOPED(snapshot_edit_free) struct snapshot_edit *edit = snapshot_edit_begin(NULL, NULL, error);
    reloader->snapshot = edit ? snapshot_edit_finish(edit, 0, SNAPSHOT_PART, error) : NULL;
    if (reloader->snapshot)
        publish(reloader);
    return reloader->snapshot != NULL;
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
    struct snapshot *present = reloader->snapshot;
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
        merge->result ? snapshot_adopt(reloader->snapshot, merge->result) : NULL;
    if (adopted) {
        snapshot_release(&reloader->retired);
        reloader->retired = reloader->snapshot;
        reloader->snapshot = adopted;
        publish(reloader);
    }
    snapshot_release(&merge->source);
    snapshot_release(&merge->result);
    merge->is_done = false;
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
        (void)reload(reloader, &error);
        if (reloader->retired && !has_merged && !snapshot_is_shared(reloader->retired))
            snapshot_release(&reloader->retired);
        start_merge_if_due(reloader);
    }
    if (reloader->merge.source)
        pthread_join(reloader->merge.thread, NULL);
    return NULL;
}

/* The other thread has more to wait for than the bell, and a futex takes only one. */
static void *listen_for_changes(void *context)
{
    struct reloader *reloader = context;
    const struct change_signal *changes = ipc_changes(reloader->setup.peer);
    for (uint32_t heard = changes->bell; reloader->is_listening;) {
        change_signal_await(changes, &heard);
        reloader_wake(reloader);
    }
    return NULL;
}

/* The worker cannot change the bell, so one wake could come just before the wait. */
static void stop_listening(struct reloader *reloader)
{
    if (!atomic_exchange(&reloader->is_listening, false))
        return;
    while (pthread_tryjoin_np(reloader->listener, NULL) != 0) {
        (void)change_signal_wake(ipc_changes(reloader->setup.peer));
        sched_yield();
    }
}

static bool start_threads(struct reloader *reloader, struct error *error)
{
    reloader->is_listening = true;
    if (pthread_create(&reloader->listener, NULL, listen_for_changes, reloader) != 0)
        reloader->is_listening = false;
    else if (pthread_create(&reloader->thread, NULL, watch, reloader) == 0)
        return true;
    stop_listening(reloader);
    return error_set(error, "cannot start a thread");
}

static void destroy(struct reloader *reloader)
{
    snapshot_release(&reloader->merge.source);
    snapshot_release(&reloader->merge.result);
    snapshot_release(&reloader->retired);
    snapshot_release(&reloader->snapshot);
    free(reloader);
}

struct reloader *reloader_new(const struct reloader_setup *setup, struct error *error)
{
    struct reloader *reloader = allocate_zeroed(1, sizeof *reloader, error);
    if (!reloader)
        return NULL;
    *reloader = (struct reloader){
        .setup = *setup, .lock = PTHREAD_MUTEX_INITIALIZER, .woken = PTHREAD_COND_INITIALIZER};
    if ((setup->is_lazy ? publish_empty : reload)(reloader, error) &&
        start_threads(reloader, error))
        return reloader;
    destroy(reloader);
    return NULL;
}

void reloader_free(struct reloader **reloader)
{
    struct reloader *self = *reloader;
    if (!self)
        return;
    stop_listening(self);
    pthread_mutex_lock(&self->lock);
    self->is_stopping = true;
    pthread_cond_signal(&self->woken);
    pthread_mutex_unlock(&self->lock);
    pthread_join(self->thread, NULL);
    destroy(self);
    *reloader = NULL;
}

void reloader_wake(struct reloader *reloader)
{
    pthread_mutex_lock(&reloader->lock);
    if (ipc_stamp(reloader->setup.peer) != reloader->stamp) {
        reloader->is_woken = true;
        pthread_cond_signal(&reloader->woken);
    }
    pthread_mutex_unlock(&reloader->lock);
}

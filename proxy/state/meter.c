#include "proxy/state/meter.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/clock.h"
#include "proxy/base/file.h"
#include "proxy/state/tokens.h"
#include "proxy/store/records.h"

#define FOLDER "meters"

/* A file begins with these. Then come the times of the last RATE_COUNT_MAX requests, as a ring. */
struct counts {
    uint64_t uses, times;
};

/* The files of some meters, open and read. */
struct panel {
    char folder[PATH_MAX];
    int lock;
    int files[METERS_MAX];
    struct counts counts[METERS_MAX];
    size_t count;
};

static void panel_close(struct panel *panel)
{
    for (size_t i = 0; i < panel->count; i++)
        file_close(&panel->files[i]);
    file_close(&panel->lock);
}

static bool read_at(int file, void *data, size_t size, off_t offset, struct error *error)
{
    ssize_t got = pread(file, data, size, offset);
    if (got < 0)
        return error_set_errno(error, "cannot read a file in " FOLDER "/");
    /* A file that came from a backup has the count of uses alone. */
    bool is_new = !offset && (!got || (size_t)got == sizeof(uint64_t));
    return (size_t)got == size || is_new || error_set(error, "a file in " FOLDER "/ is cut short");
}

static bool write_at(int file, const void *data, size_t size, off_t offset, struct error *error)
{
    errno = ENOSPC; /* what a short write means */
    return pwrite(file, data, size, offset) == (ssize_t)size ||
           error_set_errno(error, "cannot write a file in " FOLDER "/");
}

static bool panel_open(struct panel *panel, const struct home *home, const struct meters *meters,
                       struct error *error)
{
    ACT_AS_OWNER(home_owner(home));
    if (!path_join(panel->folder, home_path(home), FOLDER, error))
        return false;
    if (mkdir(panel->folder, S_IRWXU) && errno != EEXIST)
        return error_set_errno(error, "cannot make %s", panel->folder);
    panel->lock = folder_lock(panel->folder, error);
    if (panel->lock < 0)
        return false;
    for (size_t i = 0; i < meters->count; i++) {
        int file = openat(panel->lock, meters->items[i].uid,
                          O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR);
        if (file < 0)
            return error_set_errno(error, "cannot open a file in %s", panel->folder);
        panel->files[panel->count++] = file;
        if (!read_at(file, &panel->counts[i], sizeof panel->counts[i], 0, error))
            return false;
    }
    return true;
}

static off_t place_of_time(uint64_t number)
{
    return (off_t)(sizeof(struct counts) + number % RATE_COUNT_MAX * sizeof(int64_t));
}

/* There is room for one more once the request that came `count` ago has left the window. */
static bool find_wait(int file, struct counts counts, struct rate rate, int64_t now_ms,
                      int64_t *wait_ms, struct error *error)
{
    *wait_ms = 0;
    if (!rate.count || counts.times < rate.count)
        return true;
    off_t place = place_of_time(counts.times - rate.count);
    int64_t then_ms = 0;
    if (!read_at(file, &then_ms, sizeof then_ms, place, error))
        return false;
    if (then_ms <= now_ms) {
        *wait_ms = then_ms + rate.window_ms - now_ms;
        return true;
    }
    /* The clock was set back, which must not cost more than one window. */
    *wait_ms = rate.window_ms;
    return write_at(file, &now_ms, sizeof now_ms, place, error);
}

static bool judge(const struct panel *panel, const struct meters *meters, int64_t now_ms,
                  struct meter_verdict *verdict, struct error *error)
{
    *verdict = (struct meter_verdict){METER_PASSED, 0, 0};
    for (size_t i = 0; i < meters->count; i++) {
        const struct meter *meter = &meters->items[i];
        if (meter->uses && panel->counts[i].uses >= (uint64_t)meter->uses) {
            *verdict = (struct meter_verdict){METER_EXHAUSTED, i, 0};
            return true;
        }
        int64_t wait_ms = 0;
        if (!find_wait(panel->files[i], panel->counts[i], meter->rate, now_ms, &wait_ms, error))
            return false;
        if (wait_ms > verdict->wait_ms)
            *verdict = (struct meter_verdict){METER_TOO_SOON, i, wait_ms};
    }
    return true;
}

static bool count_one(int file, struct counts counts, const struct meter *meter, int64_t now_ms,
                      struct error *error)
{
    if (meter->rate.count &&
        !write_at(file, &now_ms, sizeof now_ms, place_of_time(counts.times++), error))
        return false;
    counts.uses += meter->uses != 0;
    return write_at(file, &counts, sizeof counts, 0, error);
}

static bool sync_uses(const struct panel *panel, const struct meters *meters,
                      const struct home *home, struct error *error)
{
    ACT_AS_OWNER(home_owner(home));
    for (size_t i = 0; i < meters->count; i++) {
        if (!meters->items[i].uses)
            continue;
        if (fdatasync(panel->files[i]))
            return error_set_errno(error, "cannot sync a file in %s", panel->folder);
        bool is_first = !panel->counts[i].uses;
        if (is_first && !(folder_sync(panel->folder, error) && folder_sync(home_path(home), error)))
            return false;
    }
    return true;
}

static bool count_on_all(const struct home *home, const struct meters *meters,
                         struct meter_verdict *verdict, struct error *error)
{
    SCOPED(panel_close) struct panel panel = {.lock = -1};
    if (!panel_open(&panel, home, meters, error))
        return false;
    int64_t now_ms = clock_wall_ms();
    if (!judge(&panel, meters, now_ms, verdict, error))
        return false;
    if (verdict->outcome != METER_PASSED)
        return true;
    for (size_t i = 0; i < meters->count; i++) {
        if (!count_one(panel.files[i], panel.counts[i], &meters->items[i], now_ms, error))
            return false;
    }
    /* Others see the new counts already, and need not wait for the disk. */
    file_close(&panel.lock);
    return sync_uses(&panel, meters, home, error);
}

static bool add_meter(struct meters *meters, const struct record *record, const char *rate,
                      int64_t uses, struct error *error)
{
    if (!rate && !uses)
        return true;
    struct meter *meter = &meters->items[meters->count++];
    memcpy(meter->uid, record->uid, sizeof meter->uid);
    meter->uses = uses;
    return rate_parse(rate, &meter->rate, error);
}

/* A secret that is in no store, as a key from the environment of `run`, has no limits. */
static bool list_meters(const struct home *home, struct ipc_meter *charge,
                        const char *secret_of[static METERS_MAX], struct error *error)
{
    struct meters *meters = &charge->meters;
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    SCOPED(agent_record_release) struct agent_record agent = {0};
    if (!state_get(&agent_record_type, txn, &charge->agent, &agent.record, error))
        return false;
    for (size_t i = 0; i < charge->secrets.count; i++) {
        SCOPED(secret_record_release) struct secret_record secret = {0};
        bool is_stored = false;
        secret_of[meters->count] = charge->secrets.items[i];
        if (!record_find(&secret_record_type, txn, charge->secrets.items[i], &secret.record,
                         &is_stored, error) ||
            !add_meter(meters, &secret.record, secret.rate, secret.uses, error))
            return false;
    }
    secret_of[meters->count] = "";
    return add_meter(meters, &agent.record, agent.rate, 0, error);
}

bool meters_charge(const struct home *home, struct ipc_meter *charge, struct error *error)
{
    const char *secret_of[METERS_MAX] = {0};
    if (!list_meters(home, charge, secret_of, error) ||
        !count_on_all(home, &charge->meters, &charge->verdict, error))
        return false;
    if (charge->verdict.outcome != METER_PASSED)
        (void)snprintf(charge->refusing_secret, sizeof charge->refusing_secret, "%s",
                       secret_of[charge->verdict.index]);
    return true;
}

bool meters_refund(const struct home *home, const struct meters *meters, struct error *error)
{
    SCOPED(panel_close) struct panel panel = {.lock = -1};
    if (!panel_open(&panel, home, meters, error))
        return false;
    for (size_t i = 0; i < meters->count; i++) {
        struct counts *counts = &panel.counts[i];
        if (!meters->items[i].uses || !counts->uses)
            continue;
        counts->uses--;
        if (!write_at(panel.files[i], counts, sizeof *counts, 0, error))
            return false;
    }
    return true;
}

bool meter_read_uses(const struct home *home, const struct record *record, int64_t *used,
                     struct error *error)
{
    ACT_AS_OWNER(home_owner(home));
    char folder[PATH_MAX];
    char path[PATH_MAX];
    if (!path_join(folder, home_path(home), FOLDER, error) ||
        !path_join(path, folder, record->uid, error))
        return false;
    struct counts counts = {0};
    SCOPED(file_close) int file = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (file < 0 && errno != ENOENT)
        return error_set_errno(error, "cannot open %s", path);
    if (file >= 0 && !read_at(file, &counts, sizeof counts, 0, error))
        return false;
    *used = (int64_t)counts.uses;
    return true;
}

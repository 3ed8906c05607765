#include "proxy/state/meter.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/clock.h"
#include "proxy/base/file.h"
#include "proxy/state/tokens.h"
#include "proxy/store/records.h"

#define FOLDER "meters"
#define LEDGER_SUFFIX ".tokens"

/* A file begins with these. Then come the times of the last RATE_COUNT_MAX requests, as a ring. */
struct counts {
    uint64_t uses, times;
};

/* One meter's files, open and read. It has only those that its limits need. */
struct gauge {
    const struct meter *meter;
    int file, ledger_file;
    struct counts counts;
    struct ledger *ledger;
    struct meter_share *share;
};

/* Those of some meters, under the folder's lock. */
struct panel {
    const struct home *home;
    char folder[PATH_MAX];
    int lock;
    int64_t now_ms;
    struct gauge gauges[METERS_MAX];
    size_t count;
};

static void panel_close(struct panel *panel)
{
    for (size_t i = 0; i < panel->count; i++) {
        file_close(&panel->gauges[i].file);
        file_close(&panel->gauges[i].ledger_file);
        free(panel->gauges[i].ledger);
    }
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

/* Holders. Each keeps a lock of the store's, as a lease does. */

static bool try_holder_lock(const struct home *home, uint64_t holder, int *lock,
                            struct error *error)
{
    char name[sizeof "holder-" + 2 * sizeof holder];
    (void)snprintf(name, sizeof name, "holder-%016" PRIx64, holder);
    return store_try_lock(home_store(home), slice_of(name), lock, error);
}

bool meter_holder_new(const struct home *home, uint64_t *holder, int *lock, struct error *error)
{
    if (getrandom(holder, sizeof *holder, 0) != sizeof *holder)
        return error_set_errno(error, "cannot draw a random number");
    return try_holder_lock(home, *holder, lock, error) &&
           (*lock >= 0 || error_set(error, "the store's lock for holding tokens is taken"));
}

static bool forfeit_the_dead(const struct panel *panel, const struct gauge *gauge,
                             struct error *error)
{
    for (size_t i = gauge->ledger->head.hold_count; i--;) {
        uint64_t holder = gauge->ledger->holds[i].holder;
        SCOPED(file_close) int lock = -1;
        bool is_ours = gauge->share && gauge->share->hold.holder == holder;
        if (!is_ours && !try_holder_lock(panel->home, holder, &lock, error))
            return false;
        if (lock >= 0)
            ledger_forfeit(gauge->ledger, i, gauge->meter->budget.window_ms);
    }
    return true;
}

/* Opening. */

static bool open_file(const struct panel *panel, const char *uid, const char *suffix, int *file,
                      struct error *error)
{
    char name[RECORD_UID_SIZE + sizeof LEDGER_SUFFIX];
    (void)snprintf(name, sizeof name, "%s%s", uid, suffix);
    *file = openat(panel->lock, name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR);
    return *file >= 0 || error_set_errno(error, "cannot open a file in %s", panel->folder);
}

static bool set_hold(const struct gauge *gauge, struct ledger_hold hold, struct error *error)
{
    return ledger_set_hold(gauge->ledger, hold) ||
           error_set(error, "too many processes have calls in flight under one budget");
}

/* It brings the ledger up to date, but only in memory. */
static bool open_ledger(const struct panel *panel, struct gauge *gauge, struct error *error)
{
    gauge->ledger = malloc(sizeof *gauge->ledger);
    if (!gauge->ledger)
        return error_no_memory(error);
    if (!open_file(panel, gauge->meter->uid, LEDGER_SUFFIX, &gauge->ledger_file, error) ||
        !ledger_read(gauge->ledger, gauge->ledger_file, error))
        return false;
    ledger_set_clock(gauge->ledger, panel->now_ms);
    const struct meter_share *share = gauge->share;
    if (share && share->has_settled)
        ledger_spend(gauge->ledger, share->owed, panel->now_ms, gauge->meter->budget.window_ms);
    return forfeit_the_dead(panel, gauge, error) && (!share || set_hold(gauge, share->hold, error));
}

static bool write_ledger(const struct gauge *gauge, struct error *error)
{
    if (!ledger_write(gauge->ledger, gauge->ledger_file, error))
        return false;
    gauge->share->has_settled = false;
    gauge->share->owed = 0;
    return true;
}

static bool panel_lock(struct panel *panel, struct error *error)
{
    ACT_AS_OWNER(home_owner(panel->home));
    if (!path_join(panel->folder, home_path(panel->home), FOLDER, error))
        return false;
    if (mkdir(panel->folder, S_IRWXU) && errno != EEXIST)
        return error_set_errno(error, "cannot make %s", panel->folder);
    panel->lock = folder_lock(panel->folder, error);
    panel->now_ms = clock_wall_ms();
    return panel->lock >= 0;
}

/* NULL for a failure. */
static struct gauge *panel_add(struct panel *panel, const struct meter *meter,
                               struct meter_share *share, struct error *error)
{
    ACT_AS_OWNER(home_owner(panel->home));
    struct gauge *gauge = &panel->gauges[panel->count++];
    *gauge = (struct gauge){meter, .file = -1, .ledger_file = -1, .share = share};
    if ((meter->rate.count || meter->uses) &&
        !(open_file(panel, meter->uid, "", &gauge->file, error) &&
          read_at(gauge->file, &gauge->counts, sizeof gauge->counts, 0, error)))
        return NULL;
    return !meter->budget.count || open_ledger(panel, gauge, error) ? gauge : NULL;
}

/* Judging. */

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

/* A call's own estimate is not in the sum, or one that states a huge maximum would never pass. */
static struct meter_verdict judge_budget(const struct panel *panel, size_t index,
                                         int64_t arrived_ms)
{
    const struct ledger *ledger = panel->gauges[index].ledger;
    struct rate budget = panel->gauges[index].meter->budget;
    struct meter_verdict verdict = {
        METER_PASSED, index, ledger_wait_ms(ledger, budget, panel->now_ms),
        ledger_spent(ledger, budget.window_ms, panel->now_ms), ledger->head.settlements};
    if (verdict.spent >= budget.count)
        verdict.outcome = METER_SPENT;
    else if (tokens_add(verdict.spent, ledger_held(ledger)) >= budget.count ||
             ledger_has_earlier_waiter(ledger, arrived_ms, panel->now_ms))
        verdict.outcome = METER_HELD;
    return verdict;
}

/* Of several refusals, the one that lasts longest is given. */
static bool judge(const struct panel *panel, struct ipc_meter *charge, struct error *error)
{
    struct meter_verdict *verdict = &charge->verdict;
    *verdict = (struct meter_verdict){.outcome = METER_PASSED};
    for (size_t i = 0; i < panel->count; i++) {
        const struct gauge *gauge = &panel->gauges[i];
        if (gauge->meter->uses && gauge->counts.uses >= (uint64_t)gauge->meter->uses) {
            *verdict = (struct meter_verdict){METER_EXHAUSTED, .index = i};
            return true;
        }
        int64_t wait_ms = 0;
        if (!find_wait(gauge->file, gauge->counts, gauge->meter->rate, panel->now_ms, &wait_ms,
                       error))
            return false;
        if (wait_ms > verdict->wait_ms)
            *verdict = (struct meter_verdict){METER_TOO_SOON, i, .wait_ms = wait_ms};
        if (!gauge->ledger)
            continue;
        struct meter_verdict by_budget = judge_budget(panel, i, charge->arrived_ms);
        if (verdict->outcome == METER_PASSED || by_budget.wait_ms > verdict->wait_ms)
            *verdict = by_budget;
    }
    return true;
}

/* Counting. */

static struct ledger_hold hold_after(const struct panel *panel, const struct gauge *gauge,
                                     const struct ipc_meter *charge)
{
    struct ledger_hold hold = gauge->share->hold;
    return (struct ledger_hold){hold.holder, panel->now_ms, hold.held + charge->tokens_held,
                                hold.kept + charge->tokens_kept};
}

/* A refusal is written too, since the ledger has been brought up to date. */
static bool note_verdict(const struct panel *panel, size_t index, const struct ipc_meter *charge,
                         struct error *error)
{
    const struct gauge *gauge = &panel->gauges[index];
    const struct meter_verdict *verdict = &charge->verdict;
    if (verdict->outcome == METER_HELD && verdict->index == index)
        ledger_keep_place(gauge->ledger, charge->arrived_ms, panel->now_ms);
    else
        ledger_leave_place(gauge->ledger, charge->arrived_ms);
    return (verdict->outcome != METER_PASSED ||
            set_hold(gauge, hold_after(panel, gauge, charge), error)) &&
           write_ledger(gauge, error);
}

static bool count_request(const struct gauge *gauge, int64_t now_ms, struct error *error)
{
    struct counts counts = gauge->counts;
    if (gauge->meter->rate.count &&
        !write_at(gauge->file, &now_ms, sizeof now_ms, place_of_time(counts.times++), error))
        return false;
    counts.uses += gauge->meter->uses != 0;
    return write_at(gauge->file, &counts, sizeof counts, 0, error);
}

static bool sync_uses(const struct panel *panel, struct error *error)
{
    ACT_AS_OWNER(home_owner(panel->home));
    for (const struct gauge *gauge = panel->gauges; gauge < panel->gauges + panel->count; gauge++) {
        if (!gauge->meter->uses)
            continue;
        if (fdatasync(gauge->file))
            return error_set_errno(error, "cannot sync a file in %s", panel->folder);
        bool is_first = !gauge->counts.uses;
        if (is_first &&
            !(folder_sync(panel->folder, error) && folder_sync(home_path(panel->home), error)))
            return false;
    }
    return true;
}

static bool count_on_all(const struct home *home, struct ipc_meter *charge,
                         struct meter_share *const shares[], struct error *error)
{
    SCOPED(panel_close) struct panel panel = {home, .lock = -1};
    bool is_sound = panel_lock(&panel, error);
    for (size_t i = 0; is_sound && i < charge->meters.count; i++)
        is_sound = panel_add(&panel, &charge->meters.items[i], shares[i], error) != NULL;
    is_sound = is_sound && judge(&panel, charge, error);
    for (size_t i = 0; is_sound && i < panel.count; i++)
        is_sound = !panel.gauges[i].ledger || note_verdict(&panel, i, charge, error);
    if (!is_sound || charge->verdict.outcome != METER_PASSED)
        return is_sound;
    for (size_t i = 0; is_sound && i < panel.count; i++)
        is_sound = panel.gauges[i].file < 0 || count_request(&panel.gauges[i], panel.now_ms, error);
    /* Others see the new counts already, and need not wait for the disk. */
    file_close(&panel.lock);
    if (!is_sound || !sync_uses(&panel, error))
        return false;
    for (size_t i = 0; i < panel.count; i++) {
        if (panel.gauges[i].ledger)
            shares[i]->hold = hold_after(&panel, &panel.gauges[i], charge);
    }
    return true;
}

bool meters_charge(const struct home *home, struct ipc_meter *charge,
                   struct meter_share *const shares[], struct error *error)
{
    if (count_on_all(home, charge, shares, error))
        return true;
    /* Some ledgers may have the new hold, which no settlement would end. */
    struct meters budgets = charge->meters;
    for (size_t i = 0; i < budgets.count; i++) {
        budgets.items[i].rate = (struct rate){0};
        budgets.items[i].uses = 0;
    }
    (void)!meters_settle(home, &budgets, shares, ERROR_IGNORED);
    return false;
}

static bool give_use_back(struct gauge *gauge, struct error *error)
{
    if (!gauge->meter->uses || !gauge->counts.uses)
        return true;
    gauge->counts.uses--;
    return write_at(gauge->file, &gauge->counts, sizeof gauge->counts, 0, error);
}

/* A meter that fails does not keep the others from being settled. */
bool meters_settle(const struct home *home, const struct meters *meters,
                   struct meter_share *const shares[], struct error *error)
{
    SCOPED(panel_close) struct panel panel = {home, .lock = -1};
    if (!panel_lock(&panel, error))
        return false;
    bool is_settled = true;
    for (size_t i = 0; i < meters->count; i++) {
        struct gauge *gauge = panel_add(&panel, &meters->items[i], shares[i], error);
        is_settled &=
            gauge && (!gauge->ledger || write_ledger(gauge, error)) && give_use_back(gauge, error);
    }
    return is_settled;
}

/* The limits. */

struct stored_limits {
    const struct record *record;
    const char *secret; /* empty for the agent */
    const char *rate, *token_budget;
    int64_t uses;
};

static bool add_meter(struct ipc_meter *charge, struct stored_limits limits, struct error *error)
{
    struct meter meter = {.uses = charge->counts_request ? limits.uses : 0};
    if (!rate_parse(charge->counts_request ? limits.rate : NULL, &meter.rate, error) ||
        !token_budget_parse(charge->counts_tokens ? limits.token_budget : NULL, &meter.budget,
                            error))
        return false;
    if (!meter.rate.count && !meter.budget.count && !meter.uses)
        return true;
    memcpy(meter.uid, limits.record->uid, sizeof meter.uid);
    (void)snprintf(meter.secret, sizeof meter.secret, "%s", limits.secret);
    for (size_t i = 0; i < charge->meters.count; i++) {
        if (strcmp(charge->meters.items[i].uid, meter.uid) == 0)
            return error_set(error, "a charge names a secret twice");
    }
    charge->meters.items[charge->meters.count++] = meter;
    return true;
}

/* A secret that is in no store, as a key from the environment of `run`, has no limits. */
bool meters_list(const struct home *home, struct ipc_meter *charge, struct error *error)
{
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    SCOPED(agent_record_release) struct agent_record agent = {0};
    if (!state_get(&agent_record_type, txn, &charge->agent, &agent.record, error))
        return false;
    for (size_t i = 0; i < charge->secrets.count; i++) {
        const char *name = charge->secrets.items[i];
        SCOPED(secret_record_release) struct secret_record secret = {0};
        bool is_stored = false;
        if (!record_find(&secret_record_type, txn, name, &secret.record, &is_stored, error) ||
            !add_meter(charge,
                       (struct stored_limits){&secret.record, name, secret.rate,
                                              secret.token_budget, secret.uses},
                       error))
            return false;
    }
    return add_meter(charge,
                     (struct stored_limits){&agent.record, "", agent.rate, agent.token_budget, 0},
                     error);
}

/* Showing. */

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

bool meter_read_tokens(const struct home *home, const struct record *record, struct rate budget,
                       uint64_t *spent, struct error *error)
{
    ACT_AS_OWNER(home_owner(home));
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/" FOLDER "/%s" LEDGER_SUFFIX, home_path(home),
                   record->uid);
    *spent = 0;
    if (faccessat(AT_FDCWD, path, F_OK, AT_EACCESS) && errno == ENOENT)
        return true;
    struct meter meter = {.budget = budget};
    memcpy(meter.uid, record->uid, sizeof meter.uid);
    BLOCK_STOP_SIGNALS();
    SCOPED(panel_close) struct panel panel = {home, .lock = -1};
    const struct gauge *gauge =
        panel_lock(&panel, error) ? panel_add(&panel, &meter, NULL, error) : NULL;
    if (gauge && gauge->ledger)
        *spent = ledger_spent(gauge->ledger, budget.window_ms, panel.now_ms);
    return gauge != NULL;
}

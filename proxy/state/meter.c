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
/* It is no hex digit, so no uid begins with it. */
#define SUBJECT_MARK 's'

/* A file begins with these. Then come the times of the last RATE_COUNT_MAX requests, as a ring. */
struct counts {
    uint64_t uses, times;
};

/* One meter's files, open and read. It has only those that its limits need. */
struct open_meter {
    const struct meter *meter;
    int file, ledger_file;
    struct counts counts;
    struct ledger *ledger;
    struct meter_share *share;
};

/* Some open meters, under the folder's lock. */
struct meter_set {
    const struct home *home;
    char folder[PATH_MAX];
    int lock;
    int64_t now_ms;
    struct open_meter items[METERS_MAX];
    size_t count;
};

void meter_name(const struct record_type *type, const struct record *record,
                char name[static RECORD_UID_SIZE])
{
    const char *subject =
        type == &agent_record_type ? ((const struct agent_record *)record)->subject_uid : NULL;
    if (subject)
        (void)snprintf(name, RECORD_UID_SIZE, "%c%s", SUBJECT_MARK, subject);
    else
        memcpy(name, record->uid, RECORD_UID_SIZE);
}

static void meter_set_close(struct meter_set *set)
{
    for (size_t i = 0; i < set->count; i++) {
        file_close(&set->items[i].file);
        file_close(&set->items[i].ledger_file);
        free(set->items[i].ledger);
    }
    file_close(&set->lock);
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

static bool end_orphaned_holds(const struct meter_set *set, const struct open_meter *item,
                               struct error *error)
{
    for (size_t i = item->ledger->head.hold_count; i--;) {
        uint64_t holder = item->ledger->holds[i].holder;
        SCOPED(file_close) int lock = -1;
        bool is_ours = item->share && item->share->hold.holder == holder;
        if (!is_ours && !try_holder_lock(set->home, holder, &lock, error))
            return false;
        if (lock >= 0)
            ledger_forfeit(item->ledger, i, item->meter->budget.window_ms);
    }
    return true;
}

/* Opening. */

static bool open_file(const struct meter_set *set, const char *uid, const char *suffix, int *file,
                      struct error *error)
{
    char name[RECORD_UID_SIZE + sizeof LEDGER_SUFFIX];
    (void)snprintf(name, sizeof name, "%s%s", uid, suffix);
    *file = openat(set->lock, name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR);
    return *file >= 0 || error_set_errno(error, "cannot open a file in %s", set->folder);
}

static bool set_hold(const struct open_meter *item, struct ledger_hold hold, struct error *error)
{
    return ledger_set_hold(item->ledger, hold) ||
           error_set(error, "too many processes have calls in flight under one budget");
}

/* It brings the ledger up to date, but only in memory. */
static bool open_ledger(const struct meter_set *set, struct open_meter *item, struct error *error)
{
    item->ledger = malloc(sizeof *item->ledger);
    if (!item->ledger)
        return error_no_memory(error);
    if (!open_file(set, item->meter->uid, LEDGER_SUFFIX, &item->ledger_file, error) ||
        !ledger_read(item->ledger, item->ledger_file, error))
        return false;
    ledger_set_clock(item->ledger, set->now_ms);
    const struct meter_share *share = item->share;
    if (share && share->has_settled)
        ledger_spend(item->ledger, share->owed, set->now_ms, item->meter->budget.window_ms);
    return end_orphaned_holds(set, item, error) && (!share || set_hold(item, share->hold, error));
}

static bool write_ledger(const struct open_meter *item, struct error *error)
{
    if (!ledger_write(item->ledger, item->ledger_file, error))
        return false;
    item->share->has_settled = false;
    item->share->owed = 0;
    return true;
}

static bool meter_set_lock(struct meter_set *set, struct error *error)
{
    ACT_AS_OWNER(home_owner(set->home));
    if (!path_join(set->folder, home_path(set->home), FOLDER, error))
        return false;
    if (mkdir(set->folder, S_IRWXU) && errno != EEXIST)
        return error_set_errno(error, "cannot make %s", set->folder);
    set->lock = folder_lock(set->folder, error);
    set->now_ms = clock_wall_ms();
    return set->lock >= 0;
}

/* NULL for a failure. */
static struct open_meter *meter_set_add(struct meter_set *set, const struct meter *meter,
                                        struct meter_share *share, struct error *error)
{
    ACT_AS_OWNER(home_owner(set->home));
    struct open_meter *item = &set->items[set->count++];
    *item = (struct open_meter){meter, .file = -1, .ledger_file = -1, .share = share};
    if ((meter->rate.count || meter->uses) &&
        !(open_file(set, meter->uid, "", &item->file, error) &&
          read_at(item->file, &item->counts, sizeof item->counts, 0, error)))
        return NULL;
    return !meter->budget.count || open_ledger(set, item, error) ? item : NULL;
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
static struct meter_verdict judge_budget(const struct meter_set *set, size_t index,
                                         int64_t arrived_ms)
{
    const struct ledger *ledger = set->items[index].ledger;
    struct rate budget = set->items[index].meter->budget;
    struct meter_verdict verdict = {
        METER_PASSED, index, ledger_wait_ms(ledger, budget, set->now_ms),
        ledger_spent(ledger, budget.window_ms, set->now_ms), ledger->head.settlements};
    if (verdict.spent >= budget.count)
        verdict.outcome = METER_SPENT;
    else if (tokens_add(verdict.spent, ledger_held(ledger)) >= budget.count ||
             ledger_has_earlier_waiter(ledger, arrived_ms, set->now_ms))
        verdict.outcome = METER_HELD;
    return verdict;
}

/* Of several refusals, the one that lasts longest is given. */
static bool judge(const struct meter_set *set, struct ipc_meter *charge, struct error *error)
{
    struct meter_verdict *verdict = &charge->verdict;
    *verdict = (struct meter_verdict){.outcome = METER_PASSED};
    for (size_t i = 0; i < set->count; i++) {
        const struct open_meter *item = &set->items[i];
        if (item->meter->uses && item->counts.uses >= (uint64_t)item->meter->uses) {
            *verdict = (struct meter_verdict){METER_EXHAUSTED, .index = i};
            return true;
        }
        int64_t wait_ms = 0;
        if (!find_wait(item->file, item->counts, item->meter->rate, set->now_ms, &wait_ms, error))
            return false;
        if (wait_ms > verdict->wait_ms)
            *verdict = (struct meter_verdict){METER_TOO_SOON, i, .wait_ms = wait_ms};
        if (!item->ledger)
            continue;
        struct meter_verdict by_budget = judge_budget(set, i, charge->arrived_ms);
        if (verdict->outcome == METER_PASSED || by_budget.wait_ms > verdict->wait_ms)
            *verdict = by_budget;
    }
    return true;
}

/* Counting. */

static struct ledger_hold hold_after(const struct meter_set *set, const struct open_meter *item,
                                     const struct ipc_meter *charge)
{
    struct ledger_hold hold = item->share->hold;
    return (struct ledger_hold){hold.holder, set->now_ms, hold.held + charge->tokens_held,
                                hold.kept + charge->tokens_kept};
}

/* A refusal is written too, since the ledger has been brought up to date. */
static bool note_verdict(const struct meter_set *set, size_t index, const struct ipc_meter *charge,
                         struct error *error)
{
    const struct open_meter *item = &set->items[index];
    const struct meter_verdict *verdict = &charge->verdict;
    if (verdict->outcome == METER_HELD && verdict->index == index)
        ledger_keep_place(item->ledger, charge->arrived_ms, set->now_ms);
    else
        ledger_leave_place(item->ledger, charge->arrived_ms);
    return (verdict->outcome != METER_PASSED ||
            set_hold(item, hold_after(set, item, charge), error)) &&
           write_ledger(item, error);
}

static bool count_request(const struct open_meter *item, int64_t now_ms, struct error *error)
{
    struct counts counts = item->counts;
    if (item->meter->rate.count &&
        !write_at(item->file, &now_ms, sizeof now_ms, place_of_time(counts.times++), error))
        return false;
    counts.uses += item->meter->uses != 0;
    return write_at(item->file, &counts, sizeof counts, 0, error);
}

static bool sync_uses(const struct meter_set *set, struct error *error)
{
    ACT_AS_OWNER(home_owner(set->home));
    for (const struct open_meter *item = set->items; item < set->items + set->count; item++) {
        if (!item->meter->uses)
            continue;
        if (fdatasync(item->file))
            return error_set_errno(error, "cannot sync a file in %s", set->folder);
        bool is_first = !item->counts.uses;
        if (is_first &&
            !(folder_sync(set->folder, error) && folder_sync(home_path(set->home), error)))
            return false;
    }
    return true;
}

static bool count_on_all(const struct home *home, struct ipc_meter *charge,
                         struct meter_share *const shares[], struct error *error)
{
    SCOPED(meter_set_close) struct meter_set set = {home, .lock = -1};
    bool is_sound = meter_set_lock(&set, error);
    for (size_t i = 0; is_sound && i < charge->meters.count; i++)
        is_sound = meter_set_add(&set, &charge->meters.items[i], shares[i], error) != NULL;
    is_sound = is_sound && judge(&set, charge, error);
    for (size_t i = 0; is_sound && i < set.count; i++)
        is_sound = !set.items[i].ledger || note_verdict(&set, i, charge, error);
    if (!is_sound || charge->verdict.outcome != METER_PASSED)
        return is_sound;
    for (size_t i = 0; is_sound && i < set.count; i++)
        is_sound = set.items[i].file < 0 || count_request(&set.items[i], set.now_ms, error);
    /* Others see the new counts already, and need not wait for the disk. */
    file_close(&set.lock);
    if (!is_sound || !sync_uses(&set, error))
        return false;
    for (size_t i = 0; i < set.count; i++) {
        if (set.items[i].ledger)
            shares[i]->hold = hold_after(&set, &set.items[i], charge);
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

static bool give_use_back(struct open_meter *item, struct error *error)
{
    if (!item->meter->uses || !item->counts.uses)
        return true;
    item->counts.uses--;
    return write_at(item->file, &item->counts, sizeof item->counts, 0, error);
}

/* Its record was removed while the request ran, and opening it would bring its file back. */
static bool is_removed(const struct meter_set *set, const struct meter *meter)
{
    ACT_AS_OWNER(home_owner(set->home));
    char name[RECORD_UID_SIZE + sizeof LEDGER_SUFFIX];
    (void)snprintf(name, sizeof name, "%s%s", meter->uid, meter->budget.count ? LEDGER_SUFFIX : "");
    return faccessat(set->lock, name, F_OK, AT_EACCESS | AT_SYMLINK_NOFOLLOW) && errno == ENOENT;
}

/* A meter that fails does not keep the others from being settled. */
bool meters_settle(const struct home *home, const struct meters *meters,
                   struct meter_share *const shares[], struct error *error)
{
    SCOPED(meter_set_close) struct meter_set set = {home, .lock = -1};
    if (!meter_set_lock(&set, error))
        return false;
    bool is_settled = true;
    for (size_t i = 0; i < meters->count; i++) {
        if (is_removed(&set, &meters->items[i])) {
            if (shares[i])
                *shares[i] = (struct meter_share){.hold = shares[i]->hold};
            continue;
        }
        struct open_meter *item = meter_set_add(&set, &meters->items[i], shares[i], error);
        is_settled &=
            item && (!item->ledger || write_ledger(item, error)) && give_use_back(item, error);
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
    meter_name(limits.secret[0] ? &secret_record_type : &agent_record_type, limits.record,
               meter.uid);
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

bool meter_read_tokens(const struct home *home, const struct record_type *type,
                       const struct record *record, struct rate budget, uint64_t *spent,
                       struct error *error)
{
    ACT_AS_OWNER(home_owner(home));
    struct meter meter = {.budget = budget};
    meter_name(type, record, meter.uid);
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/" FOLDER "/%s" LEDGER_SUFFIX, home_path(home), meter.uid);
    *spent = 0;
    if (faccessat(AT_FDCWD, path, F_OK, AT_EACCESS) && errno == ENOENT)
        return true;
    BLOCK_STOP_SIGNALS();
    SCOPED(meter_set_close) struct meter_set set = {home, .lock = -1};
    const struct open_meter *item =
        meter_set_lock(&set, error) ? meter_set_add(&set, &meter, NULL, error) : NULL;
    if (item && item->ledger)
        *spent = ledger_spent(item->ledger, budget.window_ms, set.now_ms);
    return item != NULL;
}

/* Removing. */

/* A file that stays only takes room, since no other record has its uid. */
static void remove_file(const struct home *home, const char *uid, const char *suffix)
{
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/" FOLDER "/%s%s", home_path(home), uid, suffix);
    (void)unlink(path);
}

void meter_remove(const struct home *home, const struct record *record)
{
    ACT_AS_OWNER(home_owner(home));
    remove_file(home, record->uid, LEDGER_SUFFIX);
    remove_file(home, record->uid, "");
}

/* A file's name may go on with its suffix. */
static int compare_names(const void *a, const void *b)
{
    return strncmp(a, b, RECORD_UID_SIZE - 1);
}

/* Under the folder's lock, so that no count is added between the look and the removal. */
static bool remove_if_idle(const struct home *home, const char *name, int64_t window_ms,
                           struct error *error)
{
    SCOPED(meter_set_close) struct meter_set set = {home, .lock = -1};
    if (!meter_set_lock(&set, error))
        return false;
    struct stat file;
    if (fstatat(set.lock, name, &file, AT_SYMLINK_NOFOLLOW) == 0 &&
        (!window_ms || (file.st_mtime + 1) * 1000 + window_ms <= set.now_ms))
        (void)unlinkat(set.lock, name, 0);
    return true;
}

bool meters_tidy_subjects(const struct home *home, struct subject_meter *in_use, size_t count,
                          int64_t window_ms, struct error *error)
{
    ACT_AS_OWNER(home_owner(home));
    char path[PATH_MAX];
    if (!path_join(path, home_path(home), FOLDER, error))
        return false;
    if (count)
        qsort(in_use, count, sizeof *in_use, compare_names);
    SCOPED(folder_close) DIR *folder = opendir(path);
    for (const struct dirent *entry = NULL; folder && (entry = folder_next(folder));) {
        if (entry->d_name[0] == SUBJECT_MARK &&
            !(count && bsearch(entry->d_name, in_use, count, sizeof *in_use, compare_names)) &&
            !remove_if_idle(home, entry->d_name, window_ms, error))
            return false;
    }
    return true;
}

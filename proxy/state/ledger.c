#include "proxy/state/ledger.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <sys/uio.h>
#include <unistd.h>

enum {
    /* Entries that have left the window matter only if it is made longer, so they merge sooner. */
    PAST_COARSENESS = 16,
};

/* JSON holds this exactly. No sum or difference of a ledger's times can overflow below it. */
static const int64_t NUMBER_MAX = INT64_C(1) << 53;

uint64_t tokens_add(uint64_t a, uint64_t b)
{
    const uint64_t most = (uint64_t)NUMBER_MAX;
    return a >= most || b >= most - a ? most : a + b;
}

/*
 * The file. A kill can cut a write at the end of any page, so there are two copies. The file begins
 * with the offset of the one that counts, which is changed after the other has been written. Each
 * copy is a head, its entries and its holds.
 */

static const uint64_t FIRST_COPY = sizeof(uint64_t);
static const uint64_t SECOND_COPY = sizeof(uint64_t) + sizeof(struct ledger);

static bool fail_damaged(struct error *error)
{
    return error_set(error, "a count of tokens in meters/ is damaged");
}

static bool is_all_read(ssize_t got, size_t size, struct error *error)
{
    if (got < 0)
        return error_set_errno(error, "cannot read a count of tokens in meters/");
    return (size_t)got == size || fail_damaged(error);
}

/* It is 0 until a first write is complete. */
static bool find_copy(int file, uint64_t *offset, struct error *error)
{
    *offset = 0;
    ssize_t got = pread(file, offset, sizeof *offset, 0);
    return (!got || is_all_read(got, sizeof *offset, error)) &&
           (!*offset || *offset == FIRST_COPY || *offset == SECOND_COPY || fail_damaged(error));
}

/* Returns their size. */
static size_t list_parts(const struct ledger *ledger, struct iovec parts[static 3])
{
    const struct ledger_head *head = &ledger->head;
    parts[0] = (struct iovec){(void *)head, sizeof *head};
    parts[1] = (struct iovec){(void *)ledger->entries, head->entry_count * sizeof *ledger->entries};
    parts[2] = (struct iovec){(void *)ledger->holds, head->hold_count * sizeof *ledger->holds};
    return parts[0].iov_len + parts[1].iov_len + parts[2].iov_len;
}

static bool is_time(int64_t ms)
{
    return ms >= 0 && ms <= NUMBER_MAX;
}

static bool has_sound_times(const struct ledger *ledger)
{
    bool is_sound = true;
    for (size_t i = 0; i < ledger->head.entry_count; i++) {
        const struct ledger_entry *entry = &ledger->entries[i];
        is_sound &= is_time(entry->first_ms) && is_time(entry->last_ms) &&
                    (!i || entry[-1].last_ms <= entry->last_ms);
    }
    for (size_t i = 0; i < ledger->head.hold_count; i++)
        is_sound &= is_time(ledger->holds[i].taken_ms);
    return is_sound;
}

bool ledger_read(struct ledger *ledger, int file, struct error *error)
{
    struct ledger_head *head = &ledger->head;
    *head = (struct ledger_head){0};
    uint64_t offset = 0;
    if (!find_copy(file, &offset, error))
        return false;
    if (!offset)
        return true;
    if (!is_all_read(pread(file, head, sizeof *head, (off_t)offset), sizeof *head, error))
        return false;
    if (head->entry_count > LEDGER_ENTRIES_MAX || head->hold_count > LEDGER_HOLDS_MAX)
        return fail_damaged(error);
    struct iovec parts[3];
    size_t size = list_parts(ledger, parts) - sizeof *head;
    return is_all_read(preadv(file, parts + 1, 2, (off_t)(offset + sizeof *head)), size, error) &&
           (has_sound_times(ledger) || fail_damaged(error));
}

bool ledger_write(const struct ledger *ledger, int file, struct error *error)
{
    uint64_t offset = 0;
    if (!find_copy(file, &offset, error))
        return false;
    offset = offset == FIRST_COPY ? SECOND_COPY : FIRST_COPY;
    struct iovec parts[3];
    size_t size = list_parts(ledger, parts);
    errno = ENOSPC; /* what a short write means */
    return (pwritev(file, parts, 3, (off_t)offset) == (ssize_t)size &&
            pwrite(file, &offset, sizeof offset, 0) == sizeof offset) ||
           error_set_errno(error, "cannot write a count of tokens in meters/");
}

/* What is spent. */

void ledger_set_clock(struct ledger *ledger, int64_t now_ms)
{
    for (size_t i = 0; i < ledger->head.entry_count; i++) {
        struct ledger_entry *entry = &ledger->entries[i];
        entry->first_ms = MIN(entry->first_ms, now_ms);
        entry->last_ms = MIN(entry->last_ms, now_ms);
    }
    for (size_t i = 0; i < ledger->head.hold_count; i++)
        ledger->holds[i].taken_ms = MIN(ledger->holds[i].taken_ms, now_ms);
}

/* How much too long the earlier of two would count if they were one, as a part of the window. */
static double cost_of_merging(const struct ledger_entry pair[static 2], int64_t window_ms,
                              int64_t newest_ms)
{
    int64_t span_ms = pair[1].last_ms - MIN(pair[0].first_ms, pair[1].first_ms);
    int64_t age_ms = newest_ms - pair[1].last_ms;
    return (double)span_ms / (double)(age_ms < window_ms ? window_ms : age_ms * PAST_COARSENESS);
}

static void merge_closest(struct ledger *ledger, int64_t window_ms)
{
    struct ledger_entry *last = &ledger->entries[--ledger->head.entry_count];
    struct ledger_entry *best = ledger->entries;
    double least = cost_of_merging(best, window_ms, last->last_ms);
    for (struct ledger_entry *pair = best + 1; pair < last; pair++) {
        double cost = cost_of_merging(pair, window_ms, last->last_ms);
        if (cost < least) {
            least = cost;
            best = pair;
        }
    }
    best[1].first_ms = MIN(best[0].first_ms, best[1].first_ms);
    best[1].tokens = tokens_add(best[0].tokens, best[1].tokens);
    memmove(best, best + 1, (size_t)(last - best) * sizeof *best);
}

void ledger_spend(struct ledger *ledger, uint64_t tokens, int64_t spent_ms, int64_t window_ms)
{
    ledger->head.settlements++;
    if (!tokens)
        return;
    size_t place = ledger->head.entry_count++;
    for (; place && ledger->entries[place - 1].last_ms > spent_ms; place--)
        ledger->entries[place] = ledger->entries[place - 1];
    ledger->entries[place] = (struct ledger_entry){spent_ms, spent_ms, tokens};
    if (ledger->head.entry_count > LEDGER_ENTRIES_MAX)
        merge_closest(ledger, window_ms);
}

uint64_t ledger_spent(const struct ledger *ledger, int64_t window_ms, int64_t now_ms)
{
    uint64_t spent = 0;
    for (size_t i = 0; i < ledger->head.entry_count; i++) {
        if (ledger->entries[i].last_ms + window_ms > now_ms)
            spent = tokens_add(spent, ledger->entries[i].tokens);
    }
    return spent;
}

/* There is room once the entry that completes the budget, counting from the newest, has left. */
int64_t ledger_wait_ms(const struct ledger *ledger, struct rate budget, int64_t now_ms)
{
    uint64_t spent = 0;
    for (size_t i = ledger->head.entry_count; i--;) {
        spent = tokens_add(spent, ledger->entries[i].tokens);
        if (spent >= budget.count)
            return MAX(ledger->entries[i].last_ms + budget.window_ms - now_ms, 0);
    }
    return 0;
}

/* What is held. */

static void remove_hold(struct ledger *ledger, size_t index)
{
    ledger->holds[index] = ledger->holds[--ledger->head.hold_count];
}

bool ledger_set_hold(struct ledger *ledger, struct ledger_hold hold)
{
    for (size_t i = ledger->head.hold_count; i--;) {
        if (ledger->holds[i].holder == hold.holder)
            remove_hold(ledger, i);
    }
    if (!hold.held)
        return true;
    if (ledger->head.hold_count == LEDGER_HOLDS_MAX)
        return false;
    ledger->holds[ledger->head.hold_count++] = hold;
    return true;
}

/* The death may be noticed days later, so what is kept dates from the last call's beginning. */
void ledger_forfeit(struct ledger *ledger, size_t index, int64_t window_ms)
{
    ledger_spend(ledger, ledger->holds[index].kept, ledger->holds[index].taken_ms, window_ms);
    remove_hold(ledger, index);
}

uint64_t ledger_held(const struct ledger *ledger)
{
    uint64_t held = 0;
    for (size_t i = 0; i < ledger->head.hold_count; i++)
        held = tokens_add(held, ledger->holds[i].held);
    return held;
}

/* Who is next. */

bool ledger_has_earlier_waiter(const struct ledger *ledger, int64_t arrived_ms, int64_t now_ms)
{
    const struct ledger_head *head = &ledger->head;
    return head->waiter_asked_ms <= now_ms &&
           head->waiter_asked_ms > now_ms - LEDGER_PLACE_KEPT_MS &&
           head->waiter_arrived_ms < arrived_ms;
}

void ledger_keep_place(struct ledger *ledger, int64_t arrived_ms, int64_t now_ms)
{
    if (ledger_has_earlier_waiter(ledger, arrived_ms, now_ms))
        return;
    ledger->head.waiter_arrived_ms = arrived_ms;
    ledger->head.waiter_asked_ms = now_ms;
}

void ledger_leave_place(struct ledger *ledger, int64_t arrived_ms)
{
    if (ledger->head.waiter_arrived_ms == arrived_ms)
        ledger->head.waiter_asked_ms = 0;
}

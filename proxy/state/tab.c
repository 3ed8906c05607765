#include "proxy/state/tab.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/state/meter.h"

struct named_share {
    char uid[RECORD_UID_SIZE]; /* first, so that a uid is a key of the tree */
    struct meter_share share;
};

struct open_charge {
    uint64_t ticket; /* first, likewise */
    uint64_t held, kept;
    size_t count;
    struct charged_meter {
        struct meter meter;
        struct meter_share *share; /* NULL if it has no budget */
    } items[];
};

struct tab {
    const struct home *home;
    uint64_t holder;
    int holder_lock;        /* -1 until there is a budget */
    void *shares, *charges; /* trees of tsearch(3) */
    size_t charge_count;
};

struct tab *tab_new(const struct home *home)
{
    struct tab *tab = malloc(sizeof *tab);
    if (tab)
        *tab = (struct tab){.home = home, .holder_lock = -1};
    return tab;
}

void tab_free(struct tab **tab)
{
    struct tab *self = *tab;
    if (!self)
        return;
    file_close(&self->holder_lock);
    tdestroy(self->charges, free);
    tdestroy(self->shares, free);
    free(self);
    *tab = NULL;
}

static int compare_uids(const void *a, const void *b)
{
    return strcmp(a, b);
}

static int compare_tickets(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a;
    uint64_t second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

static struct meter_share *share_of(struct tab *tab, const struct meter *meter, struct error *error)
{
    struct named_share *const *found = tfind(meter->uid, &tab->shares, compare_uids);
    if (found)
        return &(*found)->share;
    if (tab->holder_lock < 0 &&
        !meter_holder_new(tab->home, &tab->holder, &tab->holder_lock, error))
        return NULL;
    struct named_share *named = allocate_zeroed(1, sizeof *named, error);
    if (!named)
        return NULL;
    memcpy(named->uid, meter->uid, sizeof named->uid);
    named->share.hold.holder = tab->holder;
    if (tsearch(named, &tab->shares, compare_uids))
        return &named->share;
    free(named);
    error_no_memory(error);
    return NULL;
}

static struct open_charge *find_charge(const struct tab *tab, uint64_t ticket)
{
    struct open_charge *const *found = tfind(&ticket, &tab->charges, compare_tickets);
    return found ? *found : NULL;
}

static bool open_charge(struct tab *tab, const struct ipc_meter *charge,
                        struct meter_share *const shares[], struct error *error)
{
    if (find_charge(tab, charge->ticket))
        return error_set(error, "that charge is open already");
    if (tab->charge_count == TAB_CHARGES_MAX)
        return error_set(error, "too many charges are open");
    size_t count = charge->meters.count;
    struct open_charge *open = malloc(sizeof *open + count * sizeof *open->items);
    if (!open)
        return error_no_memory(error);
    *open = (struct open_charge){charge->ticket, charge->tokens_held, charge->tokens_kept, count};
    for (size_t i = 0; i < count; i++)
        open->items[i] = (struct charged_meter){charge->meters.items[i], shares[i]};
    if (!tsearch(open, &tab->charges, compare_tickets)) {
        free(open);
        return error_no_memory(error);
    }
    tab->charge_count++;
    return true;
}

static void close_charge(struct tab *tab, uint64_t ticket)
{
    struct open_charge *open = find_charge(tab, ticket);
    tdelete(&ticket, &tab->charges, compare_tickets);
    tab->charge_count--;
    free(open);
}

bool tab_charge(struct tab *tab, struct ipc_meter *charge, struct error *error)
{
    if (!meters_list(tab->home, charge, error))
        return false;
    struct meter_share *shares[METERS_MAX] = {0};
    bool needs_settling = false;
    for (size_t i = 0; i < charge->meters.count; i++) {
        const struct meter *meter = &charge->meters.items[i];
        needs_settling |= meter->uses || meter->budget.count;
        if (meter->budget.count && !(shares[i] = share_of(tab, meter, error)))
            return false;
    }
    /* It is opened first, so that nothing is counted that could not be settled. */
    if (needs_settling && !open_charge(tab, charge, shares, error))
        return false;
    bool is_judged = meters_charge(tab->home, charge, shares, error);
    charge->is_open = needs_settling && is_judged && charge->verdict.outcome == METER_PASSED;
    if (needs_settling && !charge->is_open)
        close_charge(tab, charge->ticket);
    return is_judged;
}

bool tab_settle(struct tab *tab, const struct ipc_settlement *settlement, struct error *error)
{
    const struct open_charge *open = find_charge(tab, settlement->ticket);
    if (!open)
        return error_set(error, "no such charge is open");
    struct meters due = {0};
    struct meter_share *shares[METERS_MAX] = {0};
    for (size_t i = 0; i < open->count; i++) {
        struct meter meter = open->items[i].meter;
        struct meter_share *share = open->items[i].share;
        meter.rate = (struct rate){0};
        meter.uses = settlement->was_sent ? 0 : meter.uses;
        if (share) {
            share->hold.held -= open->held;
            share->hold.kept -= open->kept;
            share->owed = tokens_add(share->owed, settlement->was_sent ? settlement->tokens : 0);
            share->has_settled = true;
        }
        if (share || meter.uses) {
            shares[due.count] = share;
            due.items[due.count++] = meter;
        }
    }
    close_charge(tab, settlement->ticket);
    return !due.count || meters_settle(tab->home, &due, shares, error);
}

#include "proxy/state/open_charges.h"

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
    struct meter meters[];
};

struct open_charges {
    const struct home *home;
    uint64_t holder;
    int holder_lock;          /* -1 until there is a budget */
    void *shares, *by_ticket; /* trees of tsearch(3) */
    size_t count;
};

struct open_charges *open_charges_new(const struct home *home)
{
    struct open_charges *charges = malloc(sizeof *charges);
    if (charges)
        *charges = (struct open_charges){.home = home, .holder_lock = -1};
    return charges;
}

void open_charges_free(struct open_charges **charges)
{
    struct open_charges *self = *charges;
    if (!self)
        return;
    file_close(&self->holder_lock);
    tdestroy(self->by_ticket, free);
    tdestroy(self->shares, free);
    free(self);
    *charges = NULL;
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

static struct meter_share *share_of(struct open_charges *charges, const struct meter *meter,
                                    struct error *error)
{
    struct named_share *const *found = tfind(meter->uid, &charges->shares, compare_uids);
    if (found)
        return &(*found)->share;
    if (charges->holder_lock < 0 &&
        !meter_holder_new(charges->home, &charges->holder, &charges->holder_lock, error))
        return NULL;
    struct named_share *named = allocate_zeroed(1, sizeof *named, error);
    if (!named)
        return NULL;
    memcpy(named->uid, meter->uid, sizeof named->uid);
    named->share.hold.holder = charges->holder;
    if (tsearch(named, &charges->shares, compare_uids))
        return &named->share;
    free(named);
    error_no_memory(error);
    return NULL;
}

/*
 * A share that holds and owes nothing is made again when it is needed, so that agents which come
 * and go leave none behind. An open charge therefore finds its shares by name.
 */
static void drop_idle_shares(struct open_charges *charges, const struct meters *meters)
{
    for (size_t i = 0; i < meters->count; i++) {
        struct named_share *const *found =
            tfind(meters->items[i].uid, &charges->shares, compare_uids);
        struct named_share *named = found ? *found : NULL;
        if (!named || named->share.hold.held || named->share.hold.kept || named->share.has_settled)
            continue;
        tdelete(named, &charges->shares, compare_uids);
        free(named);
    }
}

static struct open_charge *find_charge(const struct open_charges *charges, uint64_t ticket)
{
    struct open_charge *const *found = tfind(&ticket, &charges->by_ticket, compare_tickets);
    return found ? *found : NULL;
}

static bool add_charge(struct open_charges *charges, const struct ipc_meter *charge,
                       struct error *error)
{
    if (find_charge(charges, charge->ticket))
        return error_set(error, "that charge is open already");
    if (charges->count == OPEN_CHARGES_MAX)
        return error_set(error, "too many charges are open");
    size_t count = charge->meters.count;
    struct open_charge *open = malloc(sizeof *open + count * sizeof *open->meters);
    if (!open)
        return error_no_memory(error);
    *open = (struct open_charge){charge->ticket, charge->tokens_held, charge->tokens_kept, count};
    memcpy(open->meters, charge->meters.items, count * sizeof *open->meters);
    if (!tsearch(open, &charges->by_ticket, compare_tickets)) {
        free(open);
        return error_no_memory(error);
    }
    charges->count++;
    return true;
}

static void remove_charge(struct open_charges *charges, uint64_t ticket)
{
    struct open_charge *open = find_charge(charges, ticket);
    tdelete(&ticket, &charges->by_ticket, compare_tickets);
    charges->count--;
    free(open);
}

bool open_charges_take(struct open_charges *charges, struct ipc_meter *charge, struct error *error)
{
    if (!meters_list(charges->home, charge, error))
        return false;
    struct meter_share *shares[METERS_MAX] = {0};
    bool needs_settling = false;
    for (size_t i = 0; i < charge->meters.count; i++) {
        const struct meter *meter = &charge->meters.items[i];
        needs_settling |= meter->uses || meter->budget.count;
        if (meter->budget.count && !(shares[i] = share_of(charges, meter, error)))
            return false;
    }
    /* It is opened first, so that nothing is counted that could not be settled. */
    if (needs_settling && !add_charge(charges, charge, error))
        return false;
    bool is_judged = meters_charge(charges->home, charge, shares, error);
    charge->is_open = needs_settling && is_judged && charge->verdict.outcome == METER_PASSED;
    if (needs_settling && !charge->is_open)
        remove_charge(charges, charge->ticket);
    drop_idle_shares(charges, &charge->meters);
    return is_judged;
}

bool open_charges_settle(struct open_charges *charges, const struct ipc_settlement *settlement,
                         struct error *error)
{
    const struct open_charge *open = find_charge(charges, settlement->ticket);
    if (!open)
        return error_set(error, "no such charge is open");
    struct meters due = {0};
    struct meter_share *shares[METERS_MAX] = {0};
    for (size_t i = 0; i < open->count; i++) {
        struct meter meter = open->meters[i];
        struct meter_share *share = meter.budget.count ? share_of(charges, &meter, error) : NULL;
        meter.rate = (struct rate){0};
        meter.budget = share ? meter.budget : (struct rate){0};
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
    remove_charge(charges, settlement->ticket);
    bool is_settled = !due.count || meters_settle(charges->home, &due, shares, error);
    drop_idle_shares(charges, &due);
    return is_settled;
}

/*
 * What secrets and agents have used of their limits, for all threads and processes on one home.
 *
 * Each has a file in `meters/`, named by its uid. These are not in the store, where every commit
 * makes all workers look for a new policy. All of this blocks: it is not for an event loop.
 */
#pragma once

#include "proxy/policy/model/rate.h"
#include "proxy/policy/model/record.h"
#include "proxy/store/home.h"
#include "tokenizer/swap/swap.h"

enum {
    METERS_MAX = SWAPS_MAX + 1 /* a request's secrets, and its agent */
};

struct meter {
    char uid[RECORD_UID_SIZE];
    struct rate rate;
    int64_t uses; /* 0: no limit, and none are counted */
};

struct meters {
    struct meter items[METERS_MAX];
    size_t count;
};

struct meter_verdict {
    enum {
        METER_PASSED,
        METER_TOO_SOON,
        METER_EXHAUSTED
    } outcome;
    size_t index;    /* of the meter that refused */
    int64_t wait_ms; /* until all the rates have room */
};

/* Counts one request on all the meters, or on none. A use is on the disk when this returns. */
MUST_CHECK bool meters_charge(const struct home *home, const struct meters *meters,
                              struct meter_verdict *verdict, struct error *error);
/* Gives back the uses of a charge, for a request that was never sent. */
MUST_CHECK bool meters_refund(const struct home *home, const struct meters *meters,
                              struct error *error);

MUST_CHECK bool meter_read_uses(const struct home *home, const struct record *record, int64_t *used,
                                struct error *error);

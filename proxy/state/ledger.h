/*
 * The tokens that one agent or secret has spent, and those that its calls in flight hold. A ledger
 * has a fixed size, and knows no limit: each question brings its own, so a limit can change at any
 * time. Times are the wall clock's. The caller keeps other threads and processes out.
 */
#pragma once

#include "proxy/policy/model/rate.h"

enum {
    LEDGER_ENTRIES_MAX = 256,
    LEDGER_HOLDS_MAX = 1024,
    /* A call that waits must ask again within this time, or it loses its place. */
    LEDGER_PLACE_KEPT_MS = 250,
};

/* What one call spent, or several in a row. All of it counts until `last_ms` leaves the window. */
struct ledger_entry {
    int64_t first_ms, last_ms;
    uint64_t tokens;
};

/* The sum of one process's calls in flight. */
struct ledger_hold {
    uint64_t holder;
    int64_t taken_ms; /* when the last of them began */
    uint64_t held;
    uint64_t kept; /* what is spent if the holder dies */
};

struct ledger {
    struct ledger_head {
        uint64_t settlements; /* it rises whenever calls have ended */
        /* Of the call that has waited longest, in any process. */
        int64_t waiter_arrived_ms, waiter_asked_ms;
        uint32_t entry_count, hold_count;
    } head;
    struct ledger_entry entries[LEDGER_ENTRIES_MAX + 1]; /* by `last_ms`; one is spare */
    struct ledger_hold holds[LEDGER_HOLDS_MAX];
};

/* A sum of tokens, which stops rising far above any limit. */
uint64_t tokens_add(uint64_t a, uint64_t b);

/* An empty file is an empty ledger. */
MUST_CHECK bool ledger_read(struct ledger *ledger, int file, struct error *error);
/* If the process is killed meanwhile, the file has the old ledger or the new one. */
MUST_CHECK bool ledger_write(const struct ledger *ledger, int file, struct error *error);

/* Moves what lies in the future to now, so that a clock that was set back costs one window. */
void ledger_set_clock(struct ledger *ledger, int64_t now_ms);

/*
 * Once the ledger is full, two neighbours become one entry. Tokens may then count for up to a
 * fiftieth of the window too long, but never too briefly.
 */
void ledger_spend(struct ledger *ledger, uint64_t tokens, int64_t spent_ms, int64_t window_ms);
uint64_t ledger_spent(const struct ledger *ledger, int64_t window_ms, int64_t now_ms);
/* How long it is until less than the budget is spent, or 0. */
int64_t ledger_wait_ms(const struct ledger *ledger, struct rate budget, int64_t now_ms);

/* Replaces what its holder held before. False if there are too many holders. */
MUST_CHECK bool ledger_set_hold(struct ledger *ledger, struct ledger_hold hold);
/* Ends the hold of a process that has died. The last hold takes its index. */
void ledger_forfeit(struct ledger *ledger, size_t index, int64_t window_ms);
uint64_t ledger_held(const struct ledger *ledger);

/* Calls that wait for holds to end are known by the time at which they arrived. */
bool ledger_has_earlier_waiter(const struct ledger *ledger, int64_t arrived_ms, int64_t now_ms);
void ledger_keep_place(struct ledger *ledger, int64_t arrived_ms, int64_t now_ms);
void ledger_leave_place(struct ledger *ledger, int64_t arrived_ms);

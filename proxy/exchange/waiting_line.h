/*
 * Calls that find a budget of tokens taken up by calls in flight wait here, in one line for each
 * budget, across all threads. Only the first in a line asks keyd again, so a long line costs no
 * more than a short one. Between processes, the budget's ledger says whose turn it is.
 */
#pragma once

#include "proxy/net/loop.h"

struct waiting_lines;
struct waiter;

/* NULL without memory. It outlives its waiters. */
MUST_CHECK struct waiting_lines *waiting_lines_new(void);
void waiting_lines_free(struct waiting_lines **lines);
/* Has the first in the line of that budget, if there is one, ask at once. */
void waiting_lines_call(struct waiting_lines *lines, const char *uid);

/* `owner` is woken when it should call waiter_turn. NULL without memory. */
MUST_CHECK struct waiter *waiter_new(struct waiting_lines *lines, struct task *owner,
                                     int64_t arrived_ms);
/* Accepts NULL. The next in its line moves up. */
void waiter_free(struct waiter **waiter);
/* After keyd has named the budget that is in the way, with its count of settlements. */
MUST_CHECK bool waiter_join(struct waiter *waiter, const char *uid, uint64_t settlements);

enum waiter_turn {
    WAITER_WAITS,
    WAITER_ASKS,
    WAITER_GIVES_UP, /* the line has stood still for 5 seconds, or it has waited for 2 minutes */
};

/* For one that has joined a line. */
enum waiter_turn waiter_turn(struct waiter *waiter);

/*
 * Watches a body that is too long to be held, such as a file that its client labels as a form, for
 * the slots that would be read in a shorter one. Nothing can be swapped or judged there, so the
 * body may go on only as long as it makes no use of them. It reads a stream in fixed memory, and
 * errs toward finding.
 */
#pragma once

#include "tokenizer/swap/slot.h"

enum {
    SLOT_WATCH_SLOTS_MAX = 16,
};

struct watched_slots {
    const struct slot *items[SLOT_WATCH_SLOTS_MAX]; /* of forms or of JSON */
    size_t count;
};

struct slot_watch;

/* It copies what it needs. NULL without memory. */
struct slot_watch *slot_watch_new(const struct watched_slots *slots);
void slot_watch_free(struct slot_watch **watch);

/* False, from then on, once the bytes so far begin the value of a slot. These must not be sent. */
MUST_CHECK bool slot_watch_feed(struct slot_watch *watch, struct slice bytes);
/* After that, words such as "has the form field token", which the watch owns. */
const char *slot_watch_finding(const struct slot_watch *watch);

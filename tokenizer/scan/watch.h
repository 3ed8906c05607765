/*
 * The values that one exchange looks for. A scan that is under way sees each change, so a stream
 * guards a secret that was registered, or a token that was issued, after the stream began.
 *
 * Between any two calls of a scan, the shared matcher may be replaced and freed with its entries.
 * No scan keeps a pointer into it, and findings and mask reports borrow an entry only for the call:
 * a sink copies what it keeps. A block of a new value is found if its last byte is given to the
 * guard after the switch, wherever it began. A value that is being masked at the switch is masked
 * to its end, even if the new matcher lacks it.
 */
#pragma once

#include "tokenizer/scan/matcher.h"

/* Start it as {0}. */
struct watch {
    /* Where the index for all traffic is kept, or NULL. */
    const struct matcher *const *shared;

    /*
     * The body is held for its slots, so a placeholder in it may yet be swapped. Meanwhile
     * substitutes count only inside containers, where no slot can be.
     */
    bool awaits_slots;

    struct watchlist **lists;
    size_t count;
};

/*
 * Adds values that only this exchange knows, copying all that the entries point to. False without
 * memory.
 */
MUST_CHECK bool watch_add(struct watch *watch, const struct matcher_entry *entries, size_t count,
                          enum matcher_scope scope);
bool watch_has(const struct watch *watch, const struct secret *value);
void watch_release(struct watch *watch);

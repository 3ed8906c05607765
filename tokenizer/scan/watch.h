/*
 * Values that belong to one agent or one exchange (minted, captured, sealed), and are looked for
 * beside the shared index. A new one costs no rebuild of that, and blocks nothing for other agents.
 */
#pragma once

#include "tokenizer/scan/matcher.h"

/* Some values, and their index. It is counted and never changes, so threads may share it. */
struct watchlist;

/*
 * Copies all that the entries point to. As in the shared index, a value that is not guardable is
 * not looked for, since a refusal would confirm a guess. With one reference; NULL without memory.
 */
MUST_CHECK struct watchlist *watchlist_new(const struct matcher_entry *entries, size_t count);
/* Drops a reference and sets the pointer to NULL. Accepts NULL; fits SCOPED. */
void watchlist_release(struct watchlist **list);
const struct matcher *watchlist_matcher(const struct watchlist *list);

/* The lists that apply to one exchange. A scan that is under way sees what is added. Start as {0}.
 */
struct watch {
    struct watchlist **lists;
    size_t count;
};

/* Takes a reference of its own. NULL, or a list that is there, adds nothing. False without memory.
 */
MUST_CHECK bool watch_add(struct watch *watch, struct watchlist *list);
/* For values that only this exchange knows. */
MUST_CHECK bool watch_add_values(struct watch *watch, const struct matcher_entry *entries,
                                 size_t count);
void watch_release(struct watch *watch);

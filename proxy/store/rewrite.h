/*
 * Writing all of a store anew in one commit: in the present format, or under a new master key.
 *
 * A rotation writes the new key beside the old one, as KEY.next; encrypts every record anew in one
 * commit; compacts the store; and renames KEY.next to KEY. So at each moment one of the two files
 * opens the whole store, and the next process to open it finishes or undoes what a dead one began.
 */
#pragma once

#include "proxy/store/store.h"

/*
 * Makes a store that was just opened ready for use: migrates one of format 3, proves the key, and
 * settles a rotation that was cut short. It may take the home's lock.
 */
MUST_CHECK bool store_prepare(struct store *store, struct error *error);

/*
 * Keeps the key in its present file until the result is closed: a rotation is refused meanwhile.
 * It takes the home's lock. -1 for a failure.
 */
MUST_CHECK int store_pin_key(struct store *store, struct error *error);

/* The caller holds the home's lock, and no transaction. `*done` tells whether the key changed. */
MUST_CHECK bool store_rotate_key(struct store *store, bool *done, struct error *error);

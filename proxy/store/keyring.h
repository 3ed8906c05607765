/*
 * The master key of an open store: proving it, following it when another process rotates it, and
 * rotating it.
 *
 * A rotation writes the new key beside the old one, as KEY.next; seals every record anew in one
 * commit; compacts the store; and renames KEY.next to KEY. So at each moment one of the two files
 * opens the whole store, and the next process to open it finishes or undoes what a dead one began.
 */
#pragma once

#include "proxy/base/owner.h"
#include "proxy/store/store.h"
#include "tokenizer/crypto/encrypt.h"

/* The record of STORE_KEYS by which a key is proved: the audit log's own key. */
#define KEYRING_PROOF "key:audit"

struct keyring;

/* Reads the key. `home` and `path` must outlive the keyring. */
MUST_CHECK struct keyring *keyring_new(const char *home, const char *path, struct owner owner,
                                       struct error *error);
/* After the store has been closed. */
void keyring_free(struct keyring **keyring);
/* Fails if the key is not the store's. It may take the home's lock. */
MUST_CHECK bool keyring_attach(struct keyring *keyring, struct store *store, struct error *error);

/* It opens what any transaction begun so far has seen. */
const struct master_key *keyring_key(const struct keyring *keyring);

/*
 * Keeps the key in its present file until the result is closed: a rotation is refused meanwhile.
 * It takes the home's lock. -1 for a failure.
 */
MUST_CHECK int keyring_pin(const struct keyring *keyring, struct error *error);

/* The caller holds the home's lock, and no transaction. `*done` tells whether the key changed. */
MUST_CHECK bool keyring_rotate(struct keyring *keyring, bool *done, struct error *error);

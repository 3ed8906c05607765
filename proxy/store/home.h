/* The folder that holds all state: the store, the master key and the audit log. */
#pragma once

#include <limits.h>
#include <openssl/types.h>

#include "ca/root.h"
#include "proxy/base/file.h"
#include "proxy/store/store.h"

#define HOME_OF_SERVICE "/var/lib/coatcheck"

enum {
    HOME_CA_WARNING_DAYS = 30 /* before it expires */
};

struct home;

/* Where the home is, or would be, and its master key. `given` may be NULL. Neither makes a file. */
MUST_CHECK bool home_choose(const char *given, char path[static PATH_MAX], struct error *error);
MUST_CHECK bool home_choose_key(const char *home, char path[static PATH_MAX], struct error *error);

/*
 * Opens the home at `path`, or at the default place if that is NULL. One that does not exist is
 * made, with its keys and CA, safely even when two processes race.
 */
MUST_CHECK struct home *home_open(const char *path, struct error *error);
/* The same, but it makes none. */
MUST_CHECK struct home *home_open_existing(const char *path, struct error *error);
/* It then takes one more home_close. This is not for threads. */
MUST_CHECK struct home *home_retain(struct home *home);
void home_close(struct home **home);

/* What a store that has to be made holds, in place of new keys. */
struct home_seed {
    bool (*fill)(void *context, struct store_txn *txn, struct error *error);
    void *context;
};

MUST_CHECK struct home *home_open_seeded(const char *path, const struct home_seed *seed,
                                         struct error *error);

/* Whatever makes a file in the home does so under ACT_AS_OWNER. */
struct owner home_owner(const struct home *home);

/* Whether this opening made it. Of processes that race, that is true for one. */
bool home_is_new(const struct home *home);

/* These belong to the home. */
const char *home_path(const struct home *home);
const char *home_audit_path(const struct home *home);
const char *home_key_path(const struct home *home);
struct store *home_store(const struct home *home);

/* These belong to the caller. The CA is the one whose turn it is now. */
MUST_CHECK struct ca_root *home_load_ca(const struct home *home, struct error *error);
MUST_CHECK struct ca_root *home_get_ca(struct store_txn *txn, struct error *error);
/* The CA as it is stored, for comparing. NULL if it cannot be read. */
MUST_CHECK struct secret *home_get_stored_ca(struct store_txn *txn);
/* The Ed25519 key that signs the audit log's checkpoints. */
MUST_CHECK EVP_PKEY *home_load_audit_key(const struct home *home, struct error *error);

MUST_CHECK bool home_put_ca(struct store_txn *txn, const struct ca_root *root, struct error *error);
/* False if the CA expires within 30 days, and no successor will outlast that. */
bool home_ca_is_lasting(const struct ca_root *root, struct error *warning);
/* Says so on stderr. */
void home_warn_of_ca_expiry(const struct ca_root *root);

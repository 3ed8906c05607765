/* The folder that holds all state: the store, the master key and the audit log. */
#pragma once

#include <openssl/types.h>

#include "ca/root.h"
#include "proxy/store/store.h"
#include "tokenizer/seal.h"

struct home;

/*
 * Opens the home at `path`, or at the default place if that is NULL. One that does not exist is
 * made, with its keys and CA, safely even when two processes race.
 */
MUST_CHECK struct home *home_open(const char *path, struct error *error);
void home_close(struct home **home);

/* Whether this opening made it. Of processes that race, that is true for one. */
bool home_is_new(const struct home *home);

/* These belong to the home. */
const char *home_path(const struct home *home);
struct store *home_store(const struct home *home);
const struct master_key *home_master_key(const struct home *home);

/* These belong to the caller. */
MUST_CHECK struct ca_root *home_load_ca(const struct home *home, struct error *error);
/* The Ed25519 key that signs the audit log's checkpoints. */
MUST_CHECK EVP_PKEY *home_load_audit_key(const struct home *home, struct error *error);

/* The master key's file, and the key that an open store uses now. Threads may share a keyring. */
#pragma once

#include <limits.h>
#include <pthread.h>

#include "proxy/base/file.h"
#include "proxy/base/owner.h"
#include "tokenizer/crypto/encrypt.h"

/* Writes a new key, unless the file exists: a key is never replaced. */
MUST_CHECK bool key_file_create(const char *path, struct error *error);
/* Refuses a file that other users can read or change. The key belongs to the caller. */
MUST_CHECK struct master_key *key_file_load(const char *path, struct error *error);
/* Whether it would load. */
MUST_CHECK bool key_file_check(const char *path, struct error *error);
/* The text of any key, under the same rule. `what` names it in errors. */
MUST_CHECK bool key_file_read(const char *path, const char *what, struct buffer *text,
                              struct error *error);

struct keyring {
    const char *home;
    const char *path;
    char real_path[PATH_MAX]; /* where `path` leads */
    char next_path[PATH_MAX]; /* of the new key, while one is being rotated in */
    struct owner owner;

    pthread_mutex_t lock;
    struct master_key *key;
};

/* Reads the key. `home` and `path` must outlive the keyring. */
MUST_CHECK struct keyring *keyring_new(const char *home, const char *path, struct owner owner,
                                       struct error *error);
void keyring_free(struct keyring **keyring);

/*
 * Returns a copy of the key that passes the test. If the one in hand does not, another process may
 * have rotated it, so the files are read again. A key that has been replaced is then forgotten.
 */
typedef bool key_test(void *context, const struct master_key *key);
MUST_CHECK struct master_key *keyring_find(struct keyring *keyring, key_test *test, void *context,
                                           struct error *error);

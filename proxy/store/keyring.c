#include "proxy/store/keyring.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/store/key_file.h"
#include "proxy/store/records.h"

struct keyring {
    struct store_warden warden;
    const char *home;
    const char *path;
    char real_path[PATH_MAX]; /* where `path` leads */
    char next_path[PATH_MAX];
    struct owner owner;
    struct store *store;
    struct master_key *key;
    atomic_bool has_followed;

    pthread_mutex_t lock;
    uint64_t generation; /* of the store, when the newest key was taken up */
};

static bool proves(const struct master_key *key, struct slice proof)
{
    SCOPED(secret_free)
    struct secret *value = key ? seal_open(key, SLICE(KEYRING_PROOF), proof) : NULL;
    return value != NULL;
}

static bool get_proof(struct store_txn *txn, struct slice *proof, struct error *error)
{
    return store_get(txn, STORE_KEYS, SLICE(KEYRING_PROOF), proof, error) &&
           (proof->data || store_fail_damaged(error, "it lacks", KEYRING_PROOF));
}

static struct master_key *load_if_it_proves(const char *path, struct slice proof)
{
    struct error ignored;
    struct master_key *key = key_file_load(path, &ignored);
    if (!proves(key, proof))
        master_key_free(&key);
    return key;
}

static bool follow(struct keyring *keyring, struct slice proof, uint64_t generation)
{
    if (proves(keyring->key, proof))
        return true;
    if (generation < keyring->generation) /* Its key would be taken for the newest. */
        return false;
    ACT_AS_OWNER(keyring->owner);
    /* In this order, the rename cannot slip between the two. */
    struct master_key *key = load_if_it_proves(keyring->next_path, proof);
    key = key ? key : load_if_it_proves(keyring->path, proof);
    if (!key)
        return false;
    master_key_succeed(keyring->key, &key);
    keyring->generation = generation;
    keyring->has_followed = true;
    return true;
}

static bool admit(struct store_warden *warden, struct store_txn *txn, struct error *error)
{
    struct keyring *keyring = CONTAINER_OF(warden, struct keyring, warden);
    struct slice proof = {0};
    if (!get_proof(txn, &proof, error))
        return false;
    pthread_mutex_lock(&keyring->lock);
    bool proved = follow(keyring, proof, store_generation(txn));
    pthread_mutex_unlock(&keyring->lock);
    return proved ||
           error_set(error, "wrong master key: %s is not the one that sealed the store in %s",
                     keyring->path, keyring->home);
}

/* A value may have been sealed, or read, before a rotation that its transaction comes after. */
static bool revise(struct store_warden *warden, struct slice value, struct buffer *instead,
                   struct error *error)
{
    const struct keyring *keyring = CONTAINER_OF(warden, struct keyring, warden);
    const struct renewal renewal = {.from = keyring->key, .to = keyring->key};
    return !keyring->has_followed || seal_renew_all(&renewal, value, instead) ||
           error_set(error, "out of memory");
}

static bool name_files(struct keyring *keyring, struct error *error)
{
    if (!realpath(keyring->path, keyring->real_path))
        return error_set_errno(error, "cannot read the master key %s", keyring->path);
    return snprintf(keyring->next_path, PATH_MAX, "%s.next", keyring->real_path) < PATH_MAX ||
           error_set(error, "the master key's path is too long");
}

struct keyring *keyring_new(const char *home, const char *path, struct owner owner,
                            struct error *error)
{
    struct keyring *keyring = malloc(sizeof *keyring);
    if (!keyring) {
        error_set(error, "out of memory");
        return NULL;
    }
    *keyring =
        (struct keyring){.warden = {admit, revise}, .home = home, .path = path, .owner = owner};
    pthread_mutex_init(&keyring->lock, NULL);
    keyring->key = key_file_load(path, error);
    if (!keyring->key || !name_files(keyring, error))
        keyring_free(&keyring);
    return keyring;
}

void keyring_free(struct keyring **keyring)
{
    if (*keyring) {
        master_key_free(&(*keyring)->key);
        pthread_mutex_destroy(&(*keyring)->lock);
    }
    free(*keyring);
    *keyring = NULL;
}

const struct master_key *keyring_key(const struct keyring *keyring)
{
    return keyring->key;
}

/* The new key takes its place even if the store cannot be compacted. */
static bool finish(const struct keyring *keyring, struct error *error)
{
    bool compacted = store_compact(keyring->store, error);
    if (rename(keyring->next_path, keyring->real_path))
        return error_set_errno(error, "the store's key is now in %s, which cannot be moved to %s",
                               keyring->next_path, keyring->real_path);
    char folder[PATH_MAX];
    (void)snprintf(folder, sizeof folder, "%s", keyring->real_path);
    return folder_sync(dirname(folder), error) && compacted;
}

/* Under the home's lock, so that no rotation is running. */
static bool settle(const struct keyring *keyring, struct error *error)
{
    if (access(keyring->next_path, F_OK))
        return true;
    /* As a writer, to be sure of seeing the last commit of a process that died. */
    SCOPED(store_abort) struct store_txn *txn = store_begin(keyring->store, STORE_WRITE, error);
    struct slice proof = {0};
    if (!txn || !get_proof(txn, &proof, error))
        return false;
    SCOPED(master_key_free) struct master_key *old = load_if_it_proves(keyring->path, proof);
    SCOPED(master_key_free) struct master_key *new = load_if_it_proves(keyring->next_path, proof);
    store_abort(&txn);
    if (new)
        return finish(keyring, error);
    if (!old)
        return error_set(error, "neither %s nor %s can be proved to be the store's key",
                         keyring->path, keyring->next_path);
    return unlink(keyring->next_path) == 0 ||
           error_set_errno(error, "cannot remove %s", keyring->next_path);
}

bool keyring_attach(struct keyring *keyring, struct store *store, struct error *error)
{
    keyring->store = store;
    store_appoint(store, &keyring->warden);
    struct store_txn *txn = store_begin(store, STORE_READ, error);
    if (!txn)
        return false;
    store_abort(&txn);
    if (access(keyring->next_path, F_OK))
        return true;
    SCOPED(file_close) int lock = folder_lock(keyring->home, error);
    if (lock < 0 || !settle(keyring, error))
        text_notice("warning: a rotation of the master key was cut short: %s", error->text);
    return true;
}

/* Pins share this lock. It is taken only under the home's, so a refusal means that there is one. */
static int lock_pins(const struct keyring *keyring, int operation, struct error *error)
{
    char path[PATH_MAX];
    if (!path_join(path, keyring->home, "key.lock", error))
        return -1;
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR);
    if (fd >= 0 && flock(fd, operation | LOCK_NB) == 0)
        return fd;
    if (errno == EWOULDBLOCK)
        error_set(error,
                  "a command under 'coatcheck run' could read the new key, since %s shares its "
                  "folder with other files; end that command first",
                  keyring->real_path);
    else
        error_set_errno(error, "cannot lock %s", path);
    file_close(&fd);
    return -1;
}

int keyring_pin(const struct keyring *keyring, struct error *error)
{
    ACT_AS_OWNER(keyring->owner);
    SCOPED(file_close) int lock = folder_lock(keyring->home, error);
    return lock >= 0 && settle(keyring, error) ? lock_pins(keyring, LOCK_SH, error) : -1;
}

static bool seal_under_next_key(const struct keyring *keyring, struct error *error)
{
    SCOPED(master_key_free) struct master_key *next = key_file_load(keyring->next_path, error);
    SCOPED(store_abort)
    struct store_txn *txn = next ? store_begin(keyring->store, STORE_WRITE, error) : NULL;
    SCOPED(buffer_release) struct buffer lines = BUFFER_UP_TO(RECORDS_DUMP_MAX);
    if (!txn || !records_dump(txn, &lines, error))
        return false;
    const struct records_load load = {buffer_view(&lines), .from = keyring->key, .to = next};
    return records_load(txn, &load, error) && store_commit(&txn, error);
}

bool keyring_rotate(struct keyring *keyring, bool *done, struct error *error)
{
    ACT_AS_OWNER(keyring->owner);
    SCOPED(file_close) int pins = lock_pins(keyring, LOCK_EX, error);
    *done = pins >= 0 && settle(keyring, error) && key_file_create(keyring->next_path, error) &&
            seal_under_next_key(keyring, error);
    if (*done)
        return finish(keyring, error);
    struct error ignored;
    (void)settle(keyring, &ignored);
    return false;
}

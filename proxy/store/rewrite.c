#include "proxy/store/rewrite.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/store/dump.h"

#define FORMAT_FILE "store-format"

enum {
    OLDEST_FORMAT = 3
};

/* A new key */

static bool file_opens_store(const char *path, const struct store_txn *txn)
{
    SCOPED(master_key_free) struct master_key *key = key_file_load(path, ERROR_IGNORED);
    return key && store_has_key(txn, key);
}

/* The new key takes its place even if the store cannot be compacted. */
static bool finish(const struct store *store, struct error *error)
{
    const struct keyring *keyring = store->keyring;
    bool compacted = database_compact(store->database, error);
    if (rename(keyring->next_path, keyring->real_path))
        return error_set_errno(error, "the store's key is now in %s, which cannot be moved to %s",
                               keyring->next_path, keyring->real_path);
    char folder[PATH_MAX];
    (void)snprintf(folder, sizeof folder, "%s", keyring->real_path);
    return folder_sync(dirname(folder), error) && compacted;
}

/* Under the home's lock, so that no rotation is running. */
static bool settle(struct store *store, struct error *error)
{
    const struct keyring *keyring = store->keyring;
    if (access(keyring->next_path, F_OK))
        return true;
    /* As a writer, to be sure of seeing the last commit of a process that died. */
    SCOPED(store_abort) struct store_txn *txn = store_begin(store, STORE_WRITE, error);
    if (!txn)
        return false;
    bool is_old = file_opens_store(keyring->path, txn);
    bool is_new = file_opens_store(keyring->next_path, txn);
    store_abort(&txn);
    if (is_new)
        return finish(store, error);
    if (!is_old)
        return error_set(error, "neither %s nor %s can be proved to be the store's key",
                         keyring->path, keyring->next_path);
    return unlink(keyring->next_path) == 0 ||
           error_set_errno(error, "cannot remove %s", keyring->next_path);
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

int store_pin_key(struct store *store, struct error *error)
{
    ACT_AS_OWNER(store->keyring->owner);
    SCOPED(file_close) int lock = folder_lock(store->keyring->home, error);
    return lock >= 0 && settle(store, error) ? lock_pins(store->keyring, LOCK_SH, error) : -1;
}

/* The dump verifies every table, so a rotation vouches for nothing that was tampered with. */
static bool encrypt_under_next_key(struct store *store, struct error *error)
{
    SCOPED(master_key_free)
    struct master_key *next = key_file_load(store->keyring->next_path, error);
    SCOPED(store_abort)
    struct store_txn *txn = next ? store_begin(store, STORE_WRITE, error) : NULL;
    SCOPED(buffer_release) struct buffer lines = BUFFER_UP_TO(DUMP_MAX);
    if (!txn || !dump_write(txn, DUMP_ALL, &lines, error))
        return false;
    SCOPED(master_key_free) struct master_key *old = master_key_copy(store_key(txn));
    const struct dump dump = {buffer_view(&lines), STORE_FORMAT, old};
    return (old || error_no_memory(error)) && store_reset(txn, next, error) &&
           dump_load(txn, &dump, DUMP_ALL, error) && store_commit(&txn, error);
}

bool store_rotate_key(struct store *store, bool *done, struct error *error)
{
    ACT_AS_OWNER(store->keyring->owner);
    SCOPED(file_close) int pins = lock_pins(store->keyring, LOCK_EX, error);
    *done = pins >= 0 && settle(store, error) &&
            key_file_create(store->keyring->next_path, error) &&
            encrypt_under_next_key(store, error);
    if (*done)
        return finish(store, error);
    (void)settle(store, ERROR_IGNORED);
    return false;
}

/* A new format */

/* A key_test. Format 3 proved its key by the record of the audit log's own. */
static bool opens_format_3(void *txn, const struct master_key *key)
{
    SCOPED(buffer_release) struct buffer plain = BUFFER_UP_TO(STORE_SIZE_MAX);
    struct slice proof = {0};
    return database_get(txn, STORE_KEYS, SLICE(AUDIT_KEY_RECORD), &proof, ERROR_IGNORED) &&
           decrypt_format_3(key, SLICE(AUDIT_KEY_RECORD), proof, &plain);
}

/*
 * It is one commit, so a process that dies leaves one format or the other.
 *
 * Format 3 authenticates no setting. Whoever could write the store and had kept a copy in that
 * format could change a secret's hosts there, put it in place, and have it migrated. So a file
 * outside the store's folder says that this home has left that format for good.
 */
static bool migrate(struct store *store, const char *marker, struct error *error)
{
    SCOPED(database_abort)
    struct database_txn *file = database_begin(store->database, STORE_WRITE, error);
    uint64_t format = 0;
    if (!file || !store_read_format(file, &format, error))
        return false;
    if (format != OLDEST_FORMAT) /* another process came first */
        return true;
    if (access(marker, F_OK) == 0)
        return store_fail_damaged(error, "it has format 3 again,",
                                  "which authenticates no setting");
    SCOPED(master_key_free)
    struct master_key *key = keyring_find(store->keyring, opens_format_3, file, error);
    SCOPED(buffer_release) struct buffer lines = BUFFER_UP_TO(DUMP_MAX);
    if (!key || !dump_write_format_3(file, &lines, error))
        return false;
    /* The leases are those of older programs, which cannot go on with this store. */
    const struct dump dump = {buffer_view(&lines), format, key};
    SCOPED(store_abort) struct store_txn *txn = store_begin_anew(&file, key, error);
    if (!txn || !dump_load(txn, &dump, DUMP_ALL & ~DUMP_LEASES, error) ||
        !store_commit(&txn, error))
        return error_prefix(error, "cannot upgrade the store, which is as it was");
    return true;
}

static bool read_format(const struct store *store, uint64_t *format, struct error *error)
{
    SCOPED(database_abort)
    struct database_txn *file = database_begin(store->database, STORE_READ, error);
    if (!file || !store_read_format(file, format, error))
        return false;
    if (*format > STORE_FORMAT)
        return error_set(error,
                         "the store was written by a newer coatcheck (format %" PRIu64
                         ", where this one reads %d); upgrade coatcheck",
                         *format, STORE_FORMAT);
    return *format >= OLDEST_FORMAT ||
           store_fail_damaged(error, "it claims", "a format that was never released");
}

/*
 * The marker comes first, and stays empty until the pages that still hold format 3's records have
 * been erased. A failure is tried again next time.
 */
static void finish_migration(const struct store *store, const char *marker)
{
    struct error error;
    struct stat file;
    if ((stat(marker, &file) != 0 || !file.st_size) &&
        !(file_publish(marker, SLICE(""), S_IRUSR | S_IWUSR, FILE_KEEP, &error) &&
          database_compact(store->database, &error) &&
          file_publish(marker, SLICE("4\n"), S_IRUSR | S_IWUSR, FILE_REPLACE, &error)))
        text_notice("warning: the store's upgrade is not finished: %s", error.text);
}

bool store_prepare(struct store *store, struct error *error)
{
    const struct keyring *keyring = store->keyring;
    char marker[PATH_MAX];
    uint64_t format = 0;
    if (!path_join(marker, keyring->home, FORMAT_FILE, error) ||
        !read_format(store, &format, error) ||
        (format < STORE_FORMAT && !migrate(store, marker, error)))
        return false;
    struct store_txn *txn = store_begin(store, STORE_READ, error);
    if (!txn)
        return false;
    store_abort(&txn);
    if (!database_open_later_tables(store->database, error))
        return false;
    finish_migration(store, marker);
    if (access(keyring->next_path, F_OK))
        return true;
    SCOPED(file_close) int lock = folder_lock(keyring->home, error);
    if (lock < 0 || !settle(store, error))
        text_notice("warning: a rotation of the master key was cut short: %s", error->text);
    return true;
}

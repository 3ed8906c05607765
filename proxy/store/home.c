#include "proxy/store/home.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/store/dump.h"
#include "proxy/store/rewrite.h"
#include "tokenizer/secret.h"

#define CA_RECORD SLICE("key:ca")

enum {
    AUDIT_SEED_SIZE = 32
};

struct home {
    char path[PATH_MAX];
    char key_path[PATH_MAX];
    char store_path[PATH_MAX];
    char audit_path[PATH_MAX];
    struct owner owner;
    struct store store;
    bool is_new;
    unsigned retained;
};

/* The table is tiny. Checking it keeps a CA that was replaced after a theft from coming back. */
static bool get_key(struct store_txn *txn, struct slice name, struct slice *bytes,
                    struct error *error)
{
    return txn && store_get(txn, STORE_KEYS, name, bytes, error) &&
           (bytes->data || store_fail_damaged(error, "it lacks", name.data)) &&
           store_check_table(txn, STORE_KEYS, error);
}

bool home_put_ca(struct store_txn *txn, const struct ca_root *root, struct error *error)
{
    SCOPED(ca_bytes_release) struct ca_bytes bytes = {0};
    if (!ca_root_export(root, &bytes))
        return error_no_memory(error);
    return store_put(txn, STORE_KEYS, CA_RECORD, (struct slice){(char *)bytes.data, bytes.length},
                     error);
}

static bool put_new_ca(struct store_txn *txn, struct error *error)
{
    SCOPED(ca_root_free) struct ca_root *root = ca_root_new(time(NULL));
    return root ? home_put_ca(txn, root, error)
                : error_set(error, "cannot make a certificate authority");
}

/* Any 32 random bytes are an Ed25519 private key (RFC 8032, section 5.1.5). */
static bool put_new_audit_key(struct store_txn *txn, struct error *error)
{
    unsigned char seed[AUDIT_SEED_SIZE];
    if (RAND_priv_bytes(seed, sizeof seed) != 1)
        return error_set(error, "cannot make a key for the audit log");
    bool put = store_put(txn, STORE_KEYS, SLICE(AUDIT_KEY_RECORD),
                         (struct slice){(char *)seed, sizeof seed}, error);
    explicit_bzero(seed, sizeof seed);
    return put;
}

static bool fill_store(const char *folder, const struct master_key *key,
                       const struct home_seed *seed, struct error *error)
{
    SCOPED(database_close) struct database *database = database_open(folder, true, error);
    SCOPED(database_abort)
    struct database_txn *file = database ? database_begin(database, STORE_WRITE, error) : NULL;
    SCOPED(store_abort) struct store_txn *txn = store_begin_anew(&file, key, error);
    return txn &&
           (seed ? seed->fill(seed->context, txn, error)
                 : put_new_ca(txn, error) && put_new_audit_key(txn, error)) &&
           store_commit(&txn, error);
}

static bool clear_draft(const char *draft, struct error *error)
{
    static const char *const names[] = {"data.mdb", "lock.mdb"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char path[PATH_MAX];
        if (!path_join(path, draft, names[i], error))
            return false;
        if (unlink(path) && errno != ENOENT)
            return error_set_errno(error, "cannot remove %s", path);
    }
    return true;
}

/*
 * The key comes first, and the store takes its name only when it is complete. So a process that
 * dies at any point leaves either a whole home or one that the next process can finish.
 */
static bool populate(const struct home *home, const struct home_seed *seed, struct error *error)
{
    char draft[PATH_MAX];
    if (!path_join(draft, home->path, "store.new", error) ||
        !key_file_create(home->key_path, error))
        return false;
    SCOPED(master_key_free) struct master_key *key = key_file_load(home->key_path, error);
    if (!key || !folder_make(draft, S_IRWXU, error) || !clear_draft(draft, error) ||
        !fill_store(draft, key, seed, error) || !folder_sync(draft, error))
        return false;
    if (rename(draft, home->store_path))
        return error_set_errno(error, "cannot create %s", home->store_path);
    return folder_sync(home->path, error);
}

static bool folder_is_empty(const char *path)
{
    DIR *folder = opendir(path);
    if (!folder)
        return false;
    size_t entries = 0;
    while (entries <= 2 && readdir(folder))
        entries++;
    closedir(folder);
    return entries <= 2; /* "." and ".." */
}

static bool exists(int folder, const char *name)
{
    return faccessat(folder, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0 || errno != ENOENT;
}

static bool create_if_absent(struct home *home, const struct home_seed *seed, struct error *error)
{
    if (exists(AT_FDCWD, home->store_path))
        return true;
    SCOPED(file_close) int folder = folder_lock(home->path, error);
    if (folder < 0)
        return false;
    if (exists(AT_FDCWD, home->store_path))
        return true;
    if (!seed && exists(folder, "audit"))
        return error_set(error,
                         "%s has an audit log but no store; restore %s from a backup, or choose "
                         "another home",
                         home->path, home->store_path);
    /* An empty folder was made for us. Any other may be shared, and keeps its mode; so does a
     * volume that we do not own. */
    if (folder_is_empty(home->path))
        (void)fchmod(folder, S_IRWXU);
    home->is_new = true;
    return populate(home, seed, error);
}

/* The package's service has a home, which is also root's if root has made none for itself. */
static bool prefers_service_home(const char *standard)
{
    struct stat service;
    if (getenv("XDG_STATE_HOME") || stat(HOME_OF_SERVICE, &service) ||
        (geteuid() != 0 && geteuid() != service.st_uid) || exists(AT_FDCWD, standard))
        return false;
    /* Whoever points HOME elsewhere wants to be kept apart. */
    const char *user_home = getenv("HOME");
    const struct passwd *user = getpwuid(geteuid());
    return !user_home || (user && strcmp(user->pw_dir, user_home) == 0);
}

bool home_choose(const char *given, char path[static PATH_MAX], struct error *error)
{
    if (!given)
        given = getenv("COATCHECK_HOME");
    if (!given || !given[0]) {
        if (!path_of_xdg(path, "XDG_STATE_HOME", ".local/state", error))
            return false;
        if (!prefers_service_home(path))
            return true;
        given = HOME_OF_SERVICE;
    }
    return slice_to_string(slice_of(given), path, PATH_MAX) ||
           error_set(error, "a path is too long");
}

bool home_choose_key(const char *home, char path[static PATH_MAX], struct error *error)
{
    struct slice given = slice_of(getenv("COATCHECK_KEY_FILE"));
    if (!given.length)
        return path_join(path, home, "master.key", error);
    return slice_to_string(given, path, PATH_MAX) ||
           error_set(error, "COATCHECK_KEY_FILE is too long");
}

static bool locate(struct home *home, const char *given, struct error *error)
{
    char path[PATH_MAX];
    if (!home_choose(given, path, error) || !folder_make(path, S_IRWXU, error))
        return false;
    if (!realpath(path, home->path))
        return error_set_errno(error, "cannot open %s", path);
    return path_join(home->store_path, home->path, "store", error) &&
           path_join(home->audit_path, home->path, "audit", error) &&
           home_choose_key(home->path, home->key_path, error) &&
           owner_find(exists(AT_FDCWD, home->store_path) ? home->store_path : home->path,
                      &home->owner, error);
}

/* LMDB would start an empty store in place of a lost one. */
static bool check_store_file(const struct home *home, struct error *error)
{
    char path[PATH_MAX];
    struct stat status;
    if (!path_join(path, home->store_path, "data.mdb", error))
        return false;
    if (stat(path, &status))
        return errno == ENOENT ? store_fail_damaged(error, path, "is missing")
                               : error_set_errno(error, "cannot open the store %s", path);
    return status.st_size > 0 || store_fail_damaged(error, path, "is empty");
}

static bool unlock(struct home *home, struct error *error)
{
    struct store *store = &home->store;
    store->keyring = keyring_new(home->path, home->key_path, home->owner, error);
    if (!store->keyring || !check_store_file(home, error))
        return false;
    store->database = database_open(home->store_path, false, error);
    return store->database ? store_prepare(store, error) : error_prefix(error, "%s", home->path);
}

static bool enter(struct home *home, const struct home_seed *seed, struct error *error)
{
    ACT_AS_OWNER(home->owner);
    return create_if_absent(home, seed, error) && unlock(home, error);
}

struct home *home_open_seeded(const char *path, const struct home_seed *seed, struct error *error)
{
    struct home *home = calloc(1, sizeof *home);
    if (!home)
        error_no_memory(error);
    else if (!locate(home, path, error) || !enter(home, seed, error))
        home_close(&home);
    return home;
}

struct home *home_open(const char *path, struct error *error)
{
    return home_open_seeded(path, NULL, error);
}

struct home *home_open_existing(const char *path, struct error *error)
{
    char chosen[PATH_MAX];
    char store[PATH_MAX];
    if (!home_choose(path, chosen, error) || !path_join(store, chosen, "store", error))
        return NULL;
    if (exists(AT_FDCWD, store))
        return home_open(chosen, error);
    error_set(error, "the store %s is gone", store);
    return NULL;
}

struct home *home_retain(struct home *home)
{
    home->retained++;
    return home;
}

void home_close(struct home **home)
{
    if (*home && (*home)->retained) {
        (*home)->retained--;
        *home = NULL;
    }
    if (*home) {
        database_close(&(*home)->store.database);
        keyring_free(&(*home)->store.keyring);
    }
    free(*home);
    *home = NULL;
}

bool home_is_new(const struct home *home)
{
    return home->is_new;
}

const char *home_path(const struct home *home)
{
    return home->path;
}

const char *home_audit_path(const struct home *home)
{
    return home->audit_path;
}

const char *home_key_path(const struct home *home)
{
    return home->key_path;
}

struct store *home_store(const struct home *home)
{
    return (struct store *)&home->store;
}

struct owner home_owner(const struct home *home)
{
    return home->owner;
}

struct ca_root *home_get_ca(struct store_txn *txn, struct error *error)
{
    struct slice bytes = {0};
    if (!get_key(txn, CA_RECORD, &bytes, error))
        return NULL;
    const char *problem = "";
    struct ca_root *root = ca_root_import(bytes.data, bytes.length, &problem);
    if (!root)
        error_set(error, "cannot use the home's certificate authority: %s", problem);
    else
        ca_root_promote_successor(&root, time(NULL));
    return root;
}

struct secret *home_get_stored_ca(struct store_txn *txn)
{
    struct slice bytes = {0};
    return get_key(txn, CA_RECORD, &bytes, ERROR_IGNORED) ? secret_new(bytes) : NULL;
}

struct ca_root *home_load_ca(const struct home *home, struct error *error)
{
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    return home_get_ca(txn, error);
}

bool home_ca_is_lasting(const struct ca_root *root, struct error *warning)
{
    static const char advice[] = "replace it with 'coatcheck ca rotate' or 'coatcheck ca import'";
    long days = ca_root_days_left(root, time(NULL));
    if (days <= 0)
        return error_set(warning, "the CA has expired; %s", advice);
    return days > HOME_CA_WARNING_DAYS || error_set(warning, "the CA expires within %ld day%s; %s",
                                                    days, days == 1 ? "" : "s", advice);
}

void home_warn_of_ca_expiry(const struct ca_root *root)
{
    struct error warning;
    if (!home_ca_is_lasting(root, &warning))
        text_notice("warning: %s", warning.text);
}

EVP_PKEY *home_load_audit_key(const struct home *home, struct error *error)
{
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, error);
    struct slice seed = {0};
    if (!get_key(txn, SLICE(AUDIT_KEY_RECORD), &seed, error))
        return NULL;
    EVP_PKEY *key = EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL,
                                                 (const unsigned char *)seed.data, seed.length);
    if (!key)
        error_set(error, "cannot use the audit log's key in %s", home->path);
    return key;
}

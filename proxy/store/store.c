#include "proxy/store/store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <lmdb.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/store/free_pages.h"
#include "proxy/store/sharing.h"

enum {
    /* Address space only. Every process maps this much, so none outgrows another's map. */
    MAP_SIZE = STORE_SIZE_MAX,
    READERS_MAX = 1024,
    KEY_LENGTH_MAX = 511,
    NUMBER_TEXT_SIZE = 21,
};

static const char *const table_names[] = {
    [STORE_SECRETS] = "secrets", [STORE_AGENTS] = "agents",           [STORE_RULES] = "rules",
    [STORE_KEYS] = "keys",       [STORE_AUDIT_FILES] = "audit_files", [STORE_CAPTURES] = "captures",
    [STORE_LEASES] = "board",
};

struct store {
    MDB_env *env;
    MDB_dbi meta; /* "format" and "generation", as decimal text */
    MDB_dbi tables[COUNT_OF(table_names)];
    struct store_warden *warden;
    struct writer_lock writer_lock;
};

struct store_txn {
    struct store *store;
    MDB_txn *handle;
    uint64_t generation;
    bool changed;
    bool holds_writer_lock;
};

#define DAMAGED "the store is damaged ("

bool store_fail_damaged(struct error *error, const char *what, const char *how)
{
    return error_set(error, DAMAGED "%s %s); restore it from a backup", what, how);
}

bool store_is_damaged(const struct error *error)
{
    return strstr(error->text, DAMAGED) != NULL;
}

/* True for success. Otherwise it words what LMDB returned. */
static bool succeeded(int code, const char *action, struct error *error)
{
    switch (code) {
    case MDB_SUCCESS:
        return true;
    case MDB_MAP_FULL:
        return error_set(error, "cannot %s the store: it has reached its limit of 1 GiB", action);
    case MDB_MAP_RESIZED:
        return error_set(error, "another program has enlarged the store; start coatcheck again");
    case MDB_NOTFOUND:
    case MDB_INVALID:
    case MDB_CORRUPTED:
    case MDB_PAGE_NOTFOUND:
        return store_fail_damaged(error, "LMDB says", mdb_strerror(code));
    default:
        return error_set(error, "cannot %s the store: %s", action, mdb_strerror(code));
    }
}

static MDB_val to_val(struct slice bytes)
{
    return (MDB_val){bytes.length, (void *)(bytes.data ? bytes.data : "")};
}

static struct slice to_slice(MDB_val val)
{
    return (struct slice){val.mv_data, val.mv_size};
}

static void txn_end(struct store_txn *txn)
{
    if (txn->handle)
        mdb_txn_abort(txn->handle);
    if (txn->holds_writer_lock)
        writer_lock_release(&txn->store->writer_lock, txn->store->env);
    *txn = (struct store_txn){.store = txn->store};
}

static int txn_commit(struct store_txn *txn)
{
    int code = mdb_txn_commit(txn->handle);
    txn->handle = NULL;
    txn_end(txn);
    return code;
}

static int meta_get(const struct store *store, MDB_txn *handle, const char *name, uint64_t *number)
{
    MDB_val key = to_val(slice_of(name));
    MDB_val value;
    int code = mdb_get(handle, store->meta, &key, &value);
    if (code)
        return code;
    return slice_to_number(to_slice(value), INT64_MAX, number) ? MDB_SUCCESS : MDB_CORRUPTED;
}

static int meta_put(const struct store *store, MDB_txn *handle, const char *name, uint64_t number)
{
    char text[NUMBER_TEXT_SIZE];
    (void)snprintf(text, sizeof text, "%" PRIu64, number);
    MDB_val key = to_val(slice_of(name));
    MDB_val value = to_val(slice_of(text));
    return mdb_put(handle, store->meta, &key, &value, 0);
}

static int open_tables(struct store *store, MDB_txn *handle, unsigned flags)
{
    int code = MDB_SUCCESS;
    for (size_t i = 0; !code && i < COUNT_OF(table_names); i++)
        code = mdb_dbi_open(handle, table_names[i], flags, &store->tables[i]);
    return code;
}

/* A process that died while reading keeps its slot, and stops pages from being reused. */
static int begin_writing(struct store_txn *txn)
{
    MDB_env *env = txn->store->env;
    int code = writer_lock_take(&txn->store->writer_lock, env);
    txn->holds_writer_lock = !code;
    code = code ? code : mdb_reader_check(env, NULL);
    return code ? code : mdb_txn_begin(env, NULL, 0, &txn->handle);
}

static int initialise(struct store *store)
{
    SCOPED(txn_end) struct store_txn txn = {.store = store};
    int code = begin_writing(&txn);
    if (code || mdb_txn_id(txn.handle) > 1) /* another process came first */
        return code;
    code = mdb_dbi_open(txn.handle, "meta", MDB_CREATE, &store->meta);
    code = code ? code : open_tables(store, txn.handle, MDB_CREATE);
    code = code ? code : meta_put(store, txn.handle, "format", STORE_FORMAT);
    code = code ? code : meta_put(store, txn.handle, "generation", 1);
    return code ? code : txn_commit(&txn);
}

/*
 * A commit shows in the stamp a moment before readers see it, and for good if its writer dies in
 * that moment. Someone who then kept the new stamp with the old records would miss a revocation.
 * Taking the writers' lock waits for that writer, or repairs what it left.
 */
static int begin_reading(struct store_txn *txn)
{
    MDB_env *env = txn->store->env;
    uint64_t stamp = store_stamp(txn->store);
    int code = mdb_txn_begin(env, NULL, MDB_RDONLY, &txn->handle);
    if (code != MDB_READERS_FULL && (code || mdb_txn_id(txn->handle) >= stamp))
        return code;
    txn_end(txn);
    code = begin_writing(txn);
    txn_end(txn);
    return code ? code : mdb_txn_begin(env, NULL, MDB_RDONLY, &txn->handle);
}

/* Formats have only added tables. The new number keeps out a program that would ignore them. */
static int migrate(struct store *store)
{
    SCOPED(txn_end) struct store_txn txn = {.store = store};
    uint64_t format = 0;
    int code = begin_writing(&txn);
    code = code ? code : mdb_dbi_open(txn.handle, "meta", 0, &store->meta);
    code = code ? code : meta_get(store, txn.handle, "format", &format);
    if (code || format >= STORE_FORMAT) /* another process came first */
        return code;
    code = open_tables(store, txn.handle, MDB_CREATE);
    code = code ? code : meta_put(store, txn.handle, "format", STORE_FORMAT);
    return code ? code : txn_commit(&txn);
}

/* A store which is refused stays as it was. */
static bool attach(struct store *store, struct error *error)
{
    SCOPED(txn_end) struct store_txn txn = {.store = store};
    uint64_t format = 0;
    if (!succeeded(begin_reading(&txn), "read", error) ||
        !succeeded(mdb_dbi_open(txn.handle, "meta", 0, &store->meta), "read", error) ||
        !succeeded(meta_get(store, txn.handle, "format", &format), "read", error))
        return false;
    if (format > STORE_FORMAT)
        return error_set(error,
                         "the store was written by a newer coatcheck (format %" PRIu64
                         ", where this one reads %d); upgrade coatcheck",
                         format, STORE_FORMAT);
    if (format < STORE_FORMAT) {
        txn_end(&txn);
        return succeeded(migrate(store), "upgrade", error) && attach(store, error);
    }
    /* Only a commit keeps the tables' handles open. */
    return succeeded(open_tables(store, txn.handle, 0), "read", error) &&
           succeeded(txn_commit(&txn), "read", error);
}

static void report_truncation(int signal_number)
{
    (void)signal_number;
    static const char message[] =
        "coatcheck: " DAMAGED "its file is cut short); restore it from a backup\n";
    ssize_t written = write(STDERR_FILENO, message, sizeof message - 1);
    (void)written;
    _exit(EXIT_FAILURE);
}

/*
 * LMDB does not notice a file that was cut short; reading past its end raises SIGBUS. A sound file
 * may lack its last pages too, if they are free, so a short one is only watched.
 */
static bool prepare_file(const struct store *store, struct error *error)
{
    int fd = -1;
    MDB_envinfo info;
    MDB_stat sizes;
    if (!succeeded(mdb_env_get_fd(store->env, &fd), "open", error) ||
        !succeeded(mdb_env_info(store->env, &info), "open", error))
        return false;
    struct stat file;
    if (fcntl(fd, F_SETFD, FD_CLOEXEC) || fstat(fd, &file))
        return error_set_errno(error, "cannot open the store");
    if (!succeeded(mdb_env_stat(store->env, &sizes), "open", error))
        return false;
    if ((uint64_t)file.st_size / sizes.ms_psize > info.me_last_pgno)
        return true;
    if (file.st_size % sizes.ms_psize)
        return succeeded(MDB_PAGE_NOTFOUND, "open", error);
    return signal(SIGBUS, report_truncation) != SIG_ERR ||
           error_set_errno(error, "cannot open the store");
}

static int open_environment(struct store *store, const char *directory)
{
    int code = sharing_create_env(&store->env);
    code = code ? code : mdb_env_set_mapsize(store->env, MAP_SIZE);
    code = code ? code : mdb_env_set_maxreaders(store->env, READERS_MAX);
    code = code ? code : mdb_env_set_maxdbs(store->env, COUNT_OF(table_names) + 1);
    /* None of the flags that trade durability for speed: a lost commit may be a revocation. */
    code = code ? code : mdb_env_open(store->env, directory, MDB_NOTLS, S_IRUSR | S_IWUSR);
    return code ? code : mdb_reader_check(store->env, NULL);
}

struct store *store_open(const char *directory, struct error *error)
{
    struct store *store = calloc(1, sizeof *store);
    if (!store) {
        error_set(error, "out of memory");
        return NULL;
    }
    store->writer_lock = (struct writer_lock){.among_threads = PTHREAD_MUTEX_INITIALIZER};
    bool opened = succeeded(open_environment(store, directory), "open", error) &&
                  prepare_file(store, error) &&
                  (store_stamp(store) || succeeded(initialise(store), "create", error)) &&
                  attach(store, error);
    if (!opened)
        store_close(&store);
    return store;
}

void store_close(struct store **store)
{
    if (*store && (*store)->env)
        sharing_close_env((*store)->env);
    free(*store);
    *store = NULL;
}

const char *store_table_name(enum store_table table)
{
    return table < COUNT_OF(table_names) ? table_names[table] : NULL;
}

void store_appoint(struct store *store, struct store_warden *warden)
{
    store->warden = warden;
}

uint64_t store_stamp(struct store *store)
{
    MDB_envinfo info = {0};
    (void)mdb_env_info(store->env, &info); /* It fails only for a NULL argument. */
    return info.me_last_txnid;
}

/* A newer coatcheck may migrate the store while this one has it open. */
static bool load_meta(struct store_txn *txn, struct error *error)
{
    uint64_t format = 0;
    if (!succeeded(meta_get(txn->store, txn->handle, "format", &format), "read", error))
        return false;
    if (format != STORE_FORMAT)
        return error_set(error, "the store now has format %" PRIu64 "; upgrade coatcheck", format);
    return succeeded(meta_get(txn->store, txn->handle, "generation", &txn->generation), "read",
                     error);
}

static struct store_txn *begin(struct store *store, enum store_access access, struct error *error)
{
    struct store_txn *txn = calloc(1, sizeof *txn);
    if (!txn) {
        error_set(error, "out of memory");
        return NULL;
    }
    txn->store = store;
    bool begun = access == STORE_WRITE ? succeeded(begin_writing(txn), "write to", error)
                                       : succeeded(begin_reading(txn), "read", error);
    if (!begun || !load_meta(txn, error))
        store_abort(&txn);
    return txn;
}

struct store_txn *store_begin(struct store *store, enum store_access access, struct error *error)
{
    for (;;) {
        uint64_t stamp = store_stamp(store);
        struct store_txn *txn = begin(store, access, error);
        if (!txn || !store->warden || store->warden->admit(store->warden, txn, error))
            return txn;
        store_abort(&txn);
        /* Otherwise the warden may have judged a past state by what it knows of the present. */
        if (store_stamp(store) == stamp)
            return NULL;
    }
}

bool store_commit(struct store_txn **txn, struct error *error)
{
    int code = MDB_SUCCESS;
    if ((*txn)->changed)
        code = meta_put((*txn)->store, (*txn)->handle, "generation", (*txn)->generation + 1);
    code = code ? code : txn_commit(*txn);
    free_pages_reserve((*txn)->store->env);
    store_abort(txn);
    return succeeded(code, "write to", error);
}

void store_abort(struct store_txn **txn)
{
    if (*txn)
        txn_end(*txn);
    free(*txn);
    *txn = NULL;
}

/* A name stands for one byte of the data file, on which LMDB itself takes no locks. */
bool store_try_lock(struct store *store, struct slice name, int *lock, struct error *error)
{
    const char *directory = NULL;
    char path[PATH_MAX];
    *lock = -1;
    if (!succeeded(mdb_env_get_path(store->env, &directory), "lock", error) ||
        !path_join(path, directory, "data.mdb", error))
        return false;
    struct flock range = {.l_type = F_WRLCK, .l_start = slice_hash(name), .l_len = 1};
    *lock = open(path, O_WRONLY | O_CLOEXEC);
    if (*lock >= 0 && fcntl(*lock, F_OFD_SETLK, &range) == 0)
        return true;
    bool is_taken = errno == EAGAIN || error_set_errno(error, "cannot lock the store");
    file_close(lock);
    return is_taken;
}

uint64_t store_generation(const struct store_txn *txn)
{
    return txn->generation;
}

/* LMDB answers a look-up of any other key with an error, not with "not found". */
static bool key_fits(struct slice key)
{
    return key.length > 0 && key.length <= KEY_LENGTH_MAX;
}

bool store_get(struct store_txn *txn, enum store_table table, struct slice key, struct slice *value,
               struct error *error)
{
    MDB_val wanted = to_val(key);
    MDB_val found = {0};
    int code = key_fits(key) ? mdb_get(txn->handle, txn->store->tables[table], &wanted, &found)
                             : MDB_NOTFOUND;
    *value = code ? (struct slice){0} : to_slice(found);
    return code == MDB_NOTFOUND || succeeded(code, "read", error);
}

static bool note_change(struct store_txn *txn, enum store_table table, int code,
                        struct error *error)
{
    if (!code && table != STORE_AUDIT_FILES && table != STORE_LEASES)
        txn->changed = true;
    return succeeded(code, "write to", error);
}

bool store_put(struct store_txn *txn, enum store_table table, struct slice key, struct slice value,
               struct error *error)
{
    if (!key_fits(key))
        return error_set(error, "a record's name must have 1 to %d bytes", KEY_LENGTH_MAX);
    struct store_warden *warden = txn->store->warden;
    SCOPED(buffer_release) struct buffer instead = BUFFER_UP_TO(STORE_SIZE_MAX);
    if (warden && !warden->revise(warden, value, &instead, error))
        return false;
    MDB_val name = to_val(key);
    MDB_val bytes = to_val(buffer_length(&instead) ? buffer_view(&instead) : value);
    int code = mdb_put(txn->handle, txn->store->tables[table], &name, &bytes, 0);
    return note_change(txn, table, code, error);
}

bool store_delete(struct store_txn *txn, enum store_table table, struct slice key,
                  struct error *error)
{
    MDB_val name = to_val(key);
    int code =
        key_fits(key) ? mdb_del(txn->handle, txn->store->tables[table], &name, NULL) : MDB_NOTFOUND;
    return code == MDB_NOTFOUND || note_change(txn, table, code, error);
}

bool store_clear(struct store_txn *txn, enum store_table table, struct error *error)
{
    return note_change(txn, table, mdb_drop(txn->handle, txn->store->tables[table], 0), error);
}

static void cursor_close(MDB_cursor **cursor)
{
    if (*cursor)
        mdb_cursor_close(*cursor);
}

bool store_each(struct store_txn *txn, enum store_table table, store_visitor *visit, void *context,
                struct error *error)
{
    SCOPED(cursor_close) MDB_cursor *cursor = NULL;
    if (!succeeded(mdb_cursor_open(txn->handle, txn->store->tables[table], &cursor), "read", error))
        return false;
    MDB_val key;
    MDB_val value;
    int code = mdb_cursor_get(cursor, &key, &value, MDB_FIRST);
    for (; !code; code = mdb_cursor_get(cursor, &key, &value, MDB_NEXT)) {
        if (!visit(context, to_slice(key), to_slice(value), error))
            return false;
    }
    return code == MDB_NOTFOUND || succeeded(code, "read", error);
}

bool store_compact(struct store *store, struct error *error)
{
    SCOPED(txn_end) struct store_txn writer = {.store = store}; /* keeps the free pages free */
    int code = begin_writing(&writer);
    code = code ? code : free_pages_erase(store->env);
    if (code == EBUSY)
        return error_set(error, "cannot compact the store: a process is stuck while reading it");
    return succeeded(code, "compact", error);
}

bool store_free_reserve(struct store *store)
{
    SCOPED(txn_end) struct store_txn writer = {.store = store}; /* keeps the file's length */
    return begin_writing(&writer) == MDB_SUCCESS && free_pages_unreserve(store->env);
}

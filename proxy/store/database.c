#include "proxy/store/database.h"

#include <errno.h>
#include <fcntl.h>
#include <lmdb.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/store/change_counter.h"
#include "proxy/store/lmdb_sharing.h"

enum {
    /* Address space only. Every process maps this much, so none outgrows another's map. */
    MAP_SIZE = STORE_SIZE_MAX,
    READERS_MAX = 1024,
    KEY_LENGTH_MAX = 511,
    FREE_LIST = 0, /* the table that mdb_stat -f reads */
    TIMEOUT_MS = 10 * 1000,
    PAUSE_MS = 5,
    RESERVE_MIN = 256 * 1024,
    RESERVE_MAX = 16 * 1024 * 1024,
    ROOM_FOR_LOG = 256 * 1024,
    LOCK_PAGE_SIZE = 4096,
};

static const char *const table_names[] = {
    [STORE_SECRETS] = "secrets",
    [STORE_AGENTS] = "agents",
    [STORE_RULES] = "rules",
    [STORE_KEYS] = "keys",
    [STORE_AUDIT_FILES] = "audit_files",
    [STORE_CAPTURES] = "captures",
    [STORE_LEASES] = "board",
    [STORE_OPERATORS] = "operators",
    [STORE_IDENTITIES] = "identities",
    [STORE_REPLIES] = "replies",
    [STORE_SYNCS] = "syncs",
    [STORE_META] = "meta",
};

struct database {
    MDB_env *env;
    MDB_dbi tables[COUNT_OF(table_names)];
    struct writer_lock writer_lock;
    struct change_counter counter;
};

struct database_txn {
    struct database *database;
    MDB_txn *handle;
    bool holds_writer_lock;
    bool concerns_servers, gives_notice;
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

/*
 * LMDB never overwrites a page in place, so its file keeps what was deleted. Its own compaction
 * makes a new file, which a running server would not follow. These functions make holes in the
 * present one.
 */

/* A line of the reader table ends in the reader's transaction, or in "-" if it has none. */
static int note_reader(const char *line, void *context)
{
    size_t *oldest = context;
    struct slice rest = slice_of(strrchr(line, ' '));
    uint64_t id = 0;
    if (slice_to_number(slice_trim(slice_cut(&rest, '\n')), SIZE_MAX, &id) && id < *oldest)
        *oldest = id;
    return 0;
}

/* A page is free only to those who see the latest commit. */
static int await_old_readers(MDB_env *env, size_t latest)
{
    for (int waited_ms = 0; waited_ms < TIMEOUT_MS; waited_ms += PAUSE_MS) {
        size_t oldest = latest;
        int code = mdb_reader_check(env, NULL);
        if (code || mdb_reader_list(env, note_reader, &oldest) < 0)
            return code ? code : EINVAL;
        if (oldest == latest)
            return MDB_SUCCESS;
        nanosleep(&(struct timespec){.tv_nsec = PAUSE_MS * 1000000L}, NULL);
    }
    return EBUSY;
}

static int erase(int fd, off_t start, off_t length)
{
    if (length <= 0 ||
        fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start, length) == 0)
        return MDB_SUCCESS;
    static const char zeros[4096];
    for (off_t done = 0; done < length; done += (off_t)sizeof zeros) {
        ssize_t written = pwrite(fd, zeros, sizeof zeros, start + done);
        if (written != sizeof zeros)
            return written < 0 ? errno : EIO;
    }
    return MDB_SUCCESS;
}

/* A record of the free list is a count, and then as many page numbers. */
static int erase_listed(MDB_txn *reader, int fd, off_t page_size)
{
    MDB_cursor *cursor = NULL;
    MDB_val key;
    MDB_val list;
    int code = mdb_cursor_open(reader, FREE_LIST, &cursor);
    while (!code && !(code = mdb_cursor_get(cursor, &key, &list, MDB_NEXT))) {
        size_t count = 0;
        if (list.mv_size >= sizeof count)
            memcpy(&count, list.mv_data, sizeof count);
        if (count >= list.mv_size / sizeof count)
            code = MDB_CORRUPTED;
        for (size_t i = 1; !code && i <= count; i++) {
            size_t page = 0;
            memcpy(&page, (const char *)list.mv_data + i * sizeof page, sizeof page);
            code = erase(fd, (off_t)page * page_size, page_size);
        }
    }
    if (cursor)
        mdb_cursor_close(cursor);
    return code == MDB_NOTFOUND ? MDB_SUCCESS : code;
}

/* The caller holds the writers' lock. EBUSY if an old reader does not end. */
static int free_pages_erase(MDB_env *env)
{
    int fd = -1;
    MDB_envinfo info;
    MDB_stat sizes;
    struct stat file;
    if (mdb_env_get_fd(env, &fd) || mdb_env_info(env, &info) || mdb_env_stat(env, &sizes) ||
        fstat(fd, &file))
        return EINVAL;
    MDB_txn *reader = NULL;
    int code = await_old_readers(env, info.me_last_txnid);
    code = code ? code : mdb_txn_begin(env, NULL, MDB_RDONLY, &reader);
    if (code)
        return code;
    code = erase_listed(reader, fd, sizes.ms_psize);
    mdb_txn_abort(reader);

    /* Past the last page lies what a writer wrote and did not live to commit. */
    off_t end = (off_t)(info.me_last_pgno + 1) * sizes.ms_psize;
    code = code ? code : erase(fd, end, file.st_size - end);
    return code ? code : mdb_env_sync(env, 1);
}

static MDB_val to_val(struct slice bytes)
{
    return (MDB_val){bytes.length, (void *)(bytes.data ? bytes.data : "")};
}

static struct slice to_slice(MDB_val val)
{
    return (struct slice){val.mv_data, val.mv_size};
}

static void txn_end(struct database_txn *txn)
{
    if (txn->handle)
        mdb_txn_abort(txn->handle);
    if (txn->holds_writer_lock)
        writer_lock_release(&txn->database->writer_lock, txn->database->env);
    *txn = (struct database_txn){.database = txn->database};
}

static int txn_commit(struct database_txn *txn)
{
    int code = mdb_txn_commit(txn->handle);
    txn->handle = NULL;
    txn_end(txn);
    return code;
}

/* A process that died while reading keeps its slot, and stops pages from being reused. */
static int begin_writing(struct database_txn *txn)
{
    MDB_env *env = txn->database->env;
    int code = writer_lock_take(&txn->database->writer_lock, env);
    txn->holds_writer_lock = !code;
    code = code ? code : mdb_reader_check(env, NULL);
    return code ? code : mdb_txn_begin(env, NULL, 0, &txn->handle);
}

/*
 * A commit shows in the stamp a moment before readers see it, and for good if its writer dies in
 * that moment. Someone who then kept the new stamp with the old records would miss a revocation.
 * Taking the writers' lock waits for that writer, or repairs what it left.
 */
static int begin_reading(struct database_txn *txn)
{
    MDB_env *env = txn->database->env;
    uint64_t stamp = database_stamp(txn->database);
    int code = mdb_txn_begin(env, NULL, MDB_RDONLY, &txn->handle);
    if (code != MDB_READERS_FULL && (code || mdb_txn_id(txn->handle) >= stamp))
        return code;
    txn_end(txn);
    code = begin_writing(txn);
    txn_end(txn);
    return code ? code : mdb_txn_begin(env, NULL, MDB_RDONLY, &txn->handle);
}

/* Only a commit keeps the tables' handles open. */
static int open_range(struct database *database, enum store_table first, enum store_table end,
                      bool create)
{
    SCOPED(txn_end) struct database_txn txn = {.database = database};
    int code = create ? begin_writing(&txn) : begin_reading(&txn);
    for (enum store_table i = first; !code && i < end; i++)
        code =
            mdb_dbi_open(txn.handle, table_names[i], create ? MDB_CREATE : 0, &database->tables[i]);
    return code ? code : txn_commit(&txn);
}

static int open_tables(struct database *database, bool create)
{
    int code = open_range(database, 0, create ? STORE_META : STORE_LATER_TABLES, create);
    return code ? code : open_range(database, STORE_META, STORE_META + 1, create);
}

/* Making a table anew hides nothing: the head has the sum of what was in it. */
bool database_open_later_tables(struct database *database, struct error *error)
{
    int code = open_range(database, STORE_LATER_TABLES, STORE_META, false);
    if (code == MDB_NOTFOUND)
        code = open_range(database, STORE_LATER_TABLES, STORE_META, true);
    return succeeded(code, "read", error);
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
static bool prepare_file(const struct database *database, struct error *error)
{
    int fd = -1;
    MDB_envinfo info;
    MDB_stat sizes;
    if (!succeeded(mdb_env_get_fd(database->env, &fd), "open", error) ||
        !succeeded(mdb_env_info(database->env, &info), "open", error))
        return false;
    struct stat file;
    if (fcntl(fd, F_SETFD, FD_CLOEXEC) || fstat(fd, &file))
        return error_set_errno(error, "cannot open the store");
    if (!succeeded(mdb_env_stat(database->env, &sizes), "open", error))
        return false;
    if ((uint64_t)file.st_size / sizes.ms_psize > info.me_last_pgno)
        return true;
    if (file.st_size % sizes.ms_psize)
        return succeeded(MDB_PAGE_NOTFOUND, "open", error);
    return signal(SIGBUS, report_truncation) != SIG_ERR ||
           error_set_errno(error, "cannot open the store");
}

/*
 * LMDB writes to its lock file through a mapping, which on a full disk is a SIGBUS and no error. So
 * a new one gets its first page here. That comes before LMDB opens it, since closing any descriptor
 * of a file drops the process's locks on it.
 */
static int make_lock_file(const char *directory)
{
    char path[PATH_MAX];
    if (!path_join(path, directory, "lock.mdb", ERROR_IGNORED))
        return ENAMETOOLONG;
    SCOPED(file_close) int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    struct stat file;
    bool lacks_room = fd >= 0 && fstat(fd, &file) == 0 && !file.st_size &&
                      fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, LOCK_PAGE_SIZE) != 0 && errno == ENOSPC;
    return lacks_room ? ENOSPC : MDB_SUCCESS;
}

static int open_environment(struct database *database, const char *directory)
{
    int code = make_lock_file(directory);
    code = code ? code : sharing_create_env(&database->env);
    code = code ? code : mdb_env_set_mapsize(database->env, MAP_SIZE);
    code = code ? code : mdb_env_set_maxreaders(database->env, READERS_MAX);
    code = code ? code : mdb_env_set_maxdbs(database->env, COUNT_OF(table_names));
    /* None of the flags that trade durability for speed: a lost commit may be a revocation. */
    code = code ? code : mdb_env_open(database->env, directory, MDB_NOTLS, S_IRUSR | S_IWUSR);
    return code ? code : mdb_reader_check(database->env, NULL);
}

struct database *database_open(const char *directory, bool create, struct error *error)
{
    struct database *database = allocate_zeroed(1, sizeof *database, error);
    if (!database)
        return NULL;
    database->writer_lock = (struct writer_lock){.among_threads = PTHREAD_MUTEX_INITIALIZER};
    bool opened = succeeded(open_environment(database, directory), "open", error) &&
                  prepare_file(database, error) &&
                  succeeded(open_tables(database, create), create ? "create" : "read", error) &&
                  change_counter_open(&database->counter, directory, error);
    if (!opened)
        database_close(&database);
    return database;
}

void database_close(struct database **database)
{
    if (!*database)
        return;
    if ((*database)->env)
        sharing_close_env((*database)->env);
    change_counter_close(&(*database)->counter);
    free(*database);
    *database = NULL;
}

const char *store_table_name(enum store_table table)
{
    return table_names[table];
}

static bool find_data_file(const struct database *database, char path[static PATH_MAX],
                           struct error *error)
{
    const char *directory = NULL;
    return succeeded(mdb_env_get_path(database->env, &directory), "find", error) &&
           path_join(path, directory, "data.mdb", error);
}

uint64_t database_stamp(struct database *database)
{
    MDB_envinfo info = {0};
    (void)mdb_env_info(database->env, &info); /* It fails only for a NULL argument. */
    return info.me_last_txnid;
}

bool database_is_in_place(struct database *database)
{
    int fd = -1;
    char path[PATH_MAX];
    struct stat own;
    struct stat named;
    if (mdb_env_get_fd(database->env, &fd) || fstat(fd, &own) ||
        !find_data_file(database, path, ERROR_IGNORED))
        return false;
    return stat(path, &named) == 0 && named.st_dev == own.st_dev && named.st_ino == own.st_ino &&
           change_counter_is_in_place(&database->counter);
}

int database_share_counter(struct database *database, struct error *error)
{
    return change_counter_share(&database->counter, error);
}

struct database_txn *database_begin(struct database *database, enum store_access access,
                                    struct error *error)
{
    struct database_txn *txn = allocate_zeroed(1, sizeof *txn, error);
    if (!txn)
        return NULL;
    txn->database = database;
    bool begun = access == STORE_WRITE ? succeeded(begin_writing(txn), "write to", error)
                                       : succeeded(begin_reading(txn), "read", error);
    if (!begun)
        database_abort(&txn);
    return txn;
}

/*
 * Even a removal writes new pages, and a revocation must succeed on a full disk. So the file system
 * sets room aside past the file's end, if it can. A removal's entries lie all over the index, so
 * the room grows with the table that holds that.
 */
static off_t size_of_reserve(const struct database_txn *txn)
{
    MDB_stat meta = {0};
    (void)mdb_stat(txn->handle, txn->database->tables[STORE_META], &meta);
    return (off_t)MIN(RESERVE_MIN + meta.ms_leaf_pages * meta.ms_psize, RESERVE_MAX);
}

/* The caller holds the writers' lock, which keeps the file's length. */
static bool free_reserve(int fd)
{
    struct stat file;
    return fstat(fd, &file) == 0 && ftruncate(fd, file.st_size) == 0;
}

static bool has_less_room(int fd, off_t size)
{
    struct statvfs disk;
    return fstatvfs(fd, &disk) == 0 && disk.f_bavail * disk.f_frsize < (uint64_t)size;
}

/*
 * It leaves the log some room. Otherwise it could take all that a pruning has just freed, and no
 * request would be served again. Only what this commit has itself given up is taken back in full.
 */
static void take_reserve(int fd, off_t size, bool was_freed)
{
    for (struct stat file; size >= RESERVE_MIN / 4 && fstat(fd, &file) == 0; size /= 2) {
        if ((was_freed || !has_less_room(fd, size + ROOM_FOR_LOG)) &&
            (fallocate(fd, FALLOC_FL_KEEP_SIZE, file.st_size, size) == 0 || errno != ENOSPC))
            return;
    }
}

bool database_is_short_of_room(const struct database_txn *txn)
{
    int fd = -1;
    (void)mdb_env_get_fd(txn->database->env, &fd);
    return has_less_room(fd, RESERVE_MIN);
}

/* LMDB reuses free pages first, and room past the end is no help for those that are holes now. */
static bool needs_room_for_holes(int fd, off_t size)
{
    struct stat file;
    return has_less_room(fd, size) && fstat(fd, &file) == 0 &&
           lseek(fd, 0, SEEK_HOLE) < file.st_size;
}

bool database_commit(struct database_txn **txn, bool may_revoke, struct error *error)
{
    int fd = -1;
    (void)mdb_env_get_fd((*txn)->database->env, &fd);
    off_t reserve = size_of_reserve(*txn);
    bool was_freed = may_revoke && needs_room_for_holes(fd, reserve) && free_reserve(fd);
    const struct database_txn ended = **txn;
    int code = txn_commit(*txn);
    take_reserve(fd, reserve, was_freed);
    database_abort(txn);
    if (ended.concerns_servers)
        change_counter_raise(&ended.database->counter, ended.gives_notice);
    return succeeded(code, "write to", error);
}

void database_give_notice(struct database_txn *txn)
{
    txn->gives_notice = true;
}

void database_abort(struct database_txn **txn)
{
    if (*txn)
        txn_end(*txn);
    free(*txn);
    *txn = NULL;
}

/* A name stands for one byte of the counter's file, which unlike the store a worker may read. */
bool database_try_lock(struct database *database, struct slice name, int *lock, struct error *error)
{
    return file_try_lock(database->counter.path, slice_hash(name), lock) ||
           error_set_errno(error, "cannot lock the store");
}

bool database_test_lock(struct database *database, struct slice name, bool *is_locked,
                        struct error *error)
{
    return file_test_lock(database->counter.path, slice_hash(name), is_locked) ||
           error_set_errno(error, "cannot read the store's locks");
}

/* The log's catalog changes every few seconds under load, and no request need wait for that. */
static void note_write(struct database_txn *txn, enum store_table table)
{
    txn->concerns_servers |= table != STORE_AUDIT_FILES && table != STORE_REPLIES &&
                             table != STORE_SYNCS && table != STORE_META;
}

/* LMDB answers a look-up of any other key with an error, not with "not found". */
static bool key_fits(struct slice key)
{
    return key.length > 0 && key.length <= KEY_LENGTH_MAX;
}

bool database_get(struct database_txn *txn, enum store_table table, struct slice key,
                  struct slice *value, struct error *error)
{
    MDB_val wanted = to_val(key);
    MDB_val found = {0};
    int code = key_fits(key) ? mdb_get(txn->handle, txn->database->tables[table], &wanted, &found)
                             : MDB_NOTFOUND;
    *value = code ? (struct slice){0} : to_slice(found);
    return code == MDB_NOTFOUND || succeeded(code, "read", error);
}

bool database_put(struct database_txn *txn, enum store_table table, struct slice key,
                  struct slice value, struct error *error)
{
    if (!key_fits(key))
        return error_set(error, "a record's name must have 1 to %d bytes", KEY_LENGTH_MAX);
    MDB_val name = to_val(key);
    MDB_val bytes = to_val(value);
    note_write(txn, table);
    int code = mdb_put(txn->handle, txn->database->tables[table], &name, &bytes, 0);
    return succeeded(code, "write to", error);
}

bool database_delete(struct database_txn *txn, enum store_table table, struct slice key,
                     struct error *error)
{
    note_write(txn, table);
    MDB_val name = to_val(key);
    int code = key_fits(key) ? mdb_del(txn->handle, txn->database->tables[table], &name, NULL)
                             : MDB_NOTFOUND;
    return code == MDB_NOTFOUND || succeeded(code, "write to", error);
}

bool database_clear(struct database_txn *txn, enum store_table table, struct error *error)
{
    note_write(txn, table);
    MDB_dbi *handle = &txn->database->tables[table];
    int code =
        *handle ? MDB_SUCCESS : mdb_dbi_open(txn->handle, table_names[table], MDB_CREATE, handle);
    return succeeded(code ? code : mdb_drop(txn->handle, *handle, 0), "write to", error);
}

static void cursor_close(MDB_cursor **cursor)
{
    if (*cursor)
        mdb_cursor_close(*cursor);
}

bool database_each(struct database_txn *txn, enum store_table table, struct slice prefix,
                   store_visitor *visit, void *context, struct error *error)
{
    SCOPED(cursor_close) MDB_cursor *cursor = NULL;
    if (!succeeded(mdb_cursor_open(txn->handle, txn->database->tables[table], &cursor), "read",
                   error))
        return false;
    MDB_val key = to_val(prefix);
    MDB_val value;
    int code = mdb_cursor_get(cursor, &key, &value, prefix.length ? MDB_SET_RANGE : MDB_FIRST);
    for (; !code && slice_starts_with(to_slice(key), prefix);
         code = mdb_cursor_get(cursor, &key, &value, MDB_NEXT)) {
        if (!visit(context, to_slice(key), to_slice(value), error))
            return false;
    }
    return code == MDB_NOTFOUND || succeeded(code, "read", error);
}

bool database_compact(struct database *database, struct error *error)
{
    SCOPED(txn_end)
    struct database_txn writer = {.database = database}; /* keeps the free pages free */
    int code = begin_writing(&writer);
    code = code ? code : free_pages_erase(database->env);
    if (code == EBUSY)
        return error_set(error, "cannot compact the store: a process is stuck while reading it");
    return succeeded(code, "compact", error);
}

bool database_free_reserve(struct database *database)
{
    SCOPED(txn_end)
    struct database_txn writer = {.database = database}; /* keeps the file's length */
    int fd = -1;
    return begin_writing(&writer) == MDB_SUCCESS && mdb_env_get_fd(database->env, &fd) == 0 &&
           free_reserve(fd);
}

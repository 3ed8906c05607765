#include <fcntl.h>
#include <lmdb.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>
#include <ftw.h>

#include "proxy/base/file.h"
#include "proxy/store/follower.h"
#include "proxy/store/home.h"
#include "proxy/store/index.h"

enum {
    FILE_MAX = 4 * 1024 * 1024
};

static char folder[PATH_MAX], data_path[PATH_MAX], store_path[PATH_MAX];
static struct home *home;
static struct store *store;
static struct error error;

static struct store *open_store(void)
{
    home = home_open(folder, &error);
    return home ? home_store(home) : NULL;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

static int set_up(void **state)
{
    (void)state;
    assert_true(path_join(folder, P_tmpdir, "coatcheck-store-XXXXXX", &error));
    assert_non_null(mkdtemp(folder));
    assert_true(path_join(data_path, folder, "store/data.mdb", &error));
    assert_true(path_join(store_path, folder, "store", &error));
    store = open_store();
    return !store;
}

static int tear_down(void **state)
{
    (void)state;
    home_close(&home);
    return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static bool put(enum store_table table, const char *key, struct slice value)
{
    SCOPED(store_abort) struct store_txn *txn = store_begin(store, STORE_WRITE, &error);
    return txn && store_put(txn, table, slice_of(key), value, &error) && store_commit(&txn, &error);
}

static bool holds(enum store_table table, const char *key, struct slice wanted)
{
    SCOPED(store_abort) struct store_txn *txn = store_begin(store, STORE_READ, &error);
    struct slice value = {0};
    assert_true(txn && store_get(txn, table, slice_of(key), &value, &error));
    return value.data && slice_equal(value, wanted);
}

static uint64_t generation(void)
{
    SCOPED(store_abort) struct store_txn *txn = store_begin(store, STORE_READ, &error);
    assert_non_null(txn);
    return store_generation(txn);
}

static void records_last_and_tables_are_apart(void **state)
{
    (void)state;
    assert_true(put(STORE_SECRETS, "a", SLICE("one")));
    assert_true(put(STORE_RULES, "empty", SLICE("")));
    home_close(&home);
    store = open_store();
    assert_true(holds(STORE_SECRETS, "a", SLICE("one")));
    assert_true(holds(STORE_RULES, "empty", SLICE("")));
    assert_false(holds(STORE_AGENTS, "a", SLICE("one")));
}

static void an_abort_changes_nothing(void **state)
{
    (void)state;
    assert_true(put(STORE_SECRETS, "a", SLICE("one")));
    uint64_t stamp = store_stamp(store);
    struct store_txn *txn = store_begin(store, STORE_WRITE, &error);
    assert_true(store_delete(txn, STORE_SECRETS, SLICE("a"), &error));
    store_abort(&txn);
    assert_true(holds(STORE_SECRETS, "a", SLICE("one")));
    assert_int_equal(store_stamp(store), stamp);
}

static void only_policy_raises_the_generation(void **state)
{
    (void)state;
    uint64_t before = generation();
    uint64_t stamp = store_stamp(store);
    assert_true(put(STORE_AUDIT_FILES, "a", SLICE("one")));
    assert_int_equal(generation(), before);
    assert_int_not_equal(store_stamp(store), stamp);
    assert_true(put(STORE_AGENTS, "a", SLICE("one")));
    assert_int_equal(generation(), before + 1);

    struct store_txn *txn = store_begin(store, STORE_WRITE, &error);
    assert_true(store_delete(txn, STORE_AGENTS, SLICE("a"), &error) && store_commit(&txn, &error));
    assert_int_equal(generation(), before + 2);
}

static void a_key_that_cannot_exist_is_not_found(void **state)
{
    (void)state;
    char key[258] = {0};
    memset(key, 'k', sizeof key - 1);
    assert_false(holds(STORE_AGENTS, "", SLICE("")));
    assert_false(holds(STORE_AGENTS, key, SLICE("")));
    assert_false(put(STORE_AGENTS, key, SLICE("one")));
    assert_non_null(strstr(error.text, "256"));
    assert_true(put(STORE_AGENTS, key + 1, SLICE("one")));
}

static bool collect(void *context, struct slice key, struct slice value, struct error *failure)
{
    buffer_append(context, key);
    return !slice_equal(value, SLICE("stop")) || error_set(failure, "stopped");
}

static void a_walk_is_in_order_and_can_be_stopped(void **state)
{
    (void)state;
    assert_true(put(STORE_RULES, "c", SLICE("go")) && put(STORE_RULES, "b", SLICE("stop")) &&
                put(STORE_RULES, "a", SLICE("go")));
    SCOPED(buffer_release) struct buffer seen = BUFFER_UP_TO(FILE_MAX);
    SCOPED(store_abort) struct store_txn *txn = store_begin(store, STORE_READ, &error);
    assert_true(store_each(txn, STORE_AGENTS, collect, &seen, &error));
    assert_false(store_each(txn, STORE_RULES, collect, &seen, &error));
    assert_string_equal(buffer_string(&seen), "ab");
    assert_string_equal(error.text, "stopped");
}

static void it_outgrows_the_default_map_and_reader_table(void **state)
{
    (void)state;
    static const char big[FILE_MAX];
    assert_true(put(STORE_RULES, "big", (struct slice){big, sizeof big}));
    struct store_txn *readers[200];
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        readers[i] = store_begin(store, STORE_READ, &error);
        assert_non_null(readers[i]);
    }
    for (size_t i = 0; i < COUNT_OF(readers); i++)
        store_abort(&readers[i]);
}

static void no_descriptor_survives_exec(void **state)
{
    (void)state;
    struct stat data;
    assert_int_equal(stat(data_path, &data), 0);
    size_t found = 0;
    for (int fd = 0; fd < 256; fd++) {
        struct stat status;
        if (fstat(fd, &status) || status.st_ino != data.st_ino || status.st_dev != data.st_dev)
            continue;
        found++;
        assert_true(fcntl(fd, F_GETFD) & FD_CLOEXEC);
    }
    assert_true(found);
}

/* The child opens a store of its own, since LMDB's handles do not survive a fork. */
static void die_within(enum store_access access, size_t transactions)
{
    pid_t child = fork();
    assert_true(child >= 0);
    if (!child) {
        struct store *own = open_store();
        while (own && transactions && store_begin(own, access, &error))
            transactions--;
        if (!transactions)
            (void)raise(SIGKILL);
        _exit(1);
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status));
}

static void killed_processes_leave_no_lock_or_slot_taken(void **state)
{
    (void)state;
    die_within(STORE_WRITE, 1);
    assert_true(put(STORE_AGENTS, "a", SLICE("one")));
    die_within(STORE_READ, 1024);
    assert_true(holds(STORE_AGENTS, "a", SLICE("one")));
}

/* A reader that began too early would pair the new stamp with the old records. */
static void a_reader_is_never_behind_the_stamp(void **state)
{
    (void)state;
    enum {
        COMMITS = 200
    };
    uint64_t first_stamp = store_stamp(store);
    uint64_t first_generation = generation();
    pid_t child = fork();
    assert_true(child >= 0);
    if (!child) {
        store = open_store();
        for (int i = 0; i < COMMITS; i++) {
            if (!store || !put(STORE_RULES, "a", SLICE("one")))
                _exit(1);
        }
        _exit(0);
    }
    size_t stale = 0;
    while (waitpid(child, NULL, WNOHANG) == 0) {
        uint64_t commits = store_stamp(store) - first_stamp;
        stale += generation() - first_generation < commits;
    }
    assert_int_equal(store_stamp(store) - first_stamp, COMMITS);
    assert_int_equal(stale, 0);
}

static void read_data_file(struct buffer *out)
{
    SCOPED(file_close) int fd = open(data_path, O_RDONLY | O_CLOEXEC);
    assert_true(file_read(fd, data_path, out, &error) && !out->failed);
}

static void a_newer_format_is_refused_untouched(void **state)
{
    (void)state;
    home_close(&home);
    MDB_env *env = NULL;
    MDB_txn *txn = NULL;
    MDB_dbi meta = 0;
    char newer[] = {'0' + STORE_FORMAT + 1};
    assert_false(mdb_env_create(&env) || mdb_env_set_maxdbs(env, 1) ||
                 mdb_env_open(env, store_path, 0, 0600) || mdb_txn_begin(env, NULL, 0, &txn) ||
                 mdb_dbi_open(txn, "meta", 0, &meta) ||
                 mdb_put(txn, meta, &(MDB_val){6, "format"}, &(MDB_val){1, newer}, 0) ||
                 mdb_txn_commit(txn));
    mdb_env_close(env);

    SCOPED(buffer_release) struct buffer before = BUFFER_UP_TO(FILE_MAX);
    SCOPED(buffer_release) struct buffer after = BUFFER_UP_TO(FILE_MAX);
    read_data_file(&before);
    assert_null(open_store());
    assert_non_null(strstr(error.text, "newer coatcheck"));
    read_data_file(&after);
    assert_true(slice_equal(buffer_view(&before), buffer_view(&after)));
}

/* What someone can do who may write the file, and lacks the key. */

static struct buffer steal(enum store_table table, const char *key)
{
    SCOPED(database_abort)
    struct database_txn *txn = database_begin(store->database, STORE_READ, &error);
    struct slice value = {0};
    assert_true(txn && database_get(txn, table, slice_of(key), &value, &error) && value.data);
    struct buffer copy = BUFFER_UP_TO(FILE_MAX);
    buffer_append(&copy, value);
    return copy;
}

/* NULL removes the record. */
static void plant(enum store_table table, const char *key, const struct buffer *value)
{
    struct database_txn *txn = database_begin(store->database, STORE_WRITE, &error);
    assert_true(txn && (value ? database_put(txn, table, slice_of(key), buffer_view(value), &error)
                              : database_delete(txn, table, slice_of(key), &error)));
    assert_true(database_commit(&txn, false, &error));
}

static bool removes(enum store_table table, const char *key)
{
    SCOPED(store_abort) struct store_txn *txn = store_begin(store, STORE_WRITE, &error);
    return txn && store_delete(txn, table, slice_of(key), &error) && store_commit(&txn, &error);
}

static bool is_sound(enum store_table table)
{
    SCOPED(buffer_release) struct buffer seen = BUFFER_UP_TO(FILE_MAX);
    SCOPED(store_abort) struct store_txn *txn = store_begin(store, STORE_READ, &error);
    return txn && store_each(txn, table, collect, &seen, &error);
}

static void the_file_shows_names_and_nothing_else(void **state)
{
    (void)state;
    assert_true(put(STORE_RULES, "its-name", SLICE("its-settings")));
    SCOPED(buffer_release) struct buffer file = BUFFER_UP_TO(FILE_MAX);
    read_data_file(&file);
    assert_true(slice_contains(buffer_view(&file), SLICE("its-name")));
    assert_false(slice_contains(buffer_view(&file), SLICE("its-settings")));
}

static void a_record_that_was_changed_or_moved_does_not_open(void **state)
{
    (void)state;
    assert_true(put(STORE_RULES, "a", SLICE("one")));
    SCOPED(buffer_release) struct buffer stolen = steal(STORE_RULES, "a");
    plant(STORE_RULES, "b", &stolen);
    plant(STORE_AGENTS, "a", &stolen);
    buffer_bytes(&stolen)[ENCRYPT_NONCE_SIZE] ^= 1;
    plant(STORE_RULES, "a", &stolen);
    SCOPED(store_abort) struct store_txn *txn = store_begin(store, STORE_READ, &error);
    struct slice value;
    assert_false(store_get(txn, STORE_RULES, SLICE("b"), &value, &error));
    assert_false(store_get(txn, STORE_AGENTS, SLICE("a"), &value, &error));
    assert_false(store_get(txn, STORE_RULES, SLICE("a"), &value, &error));
    assert_non_null(strstr(error.text, "a of the rules is damaged"));
}

static void a_record_that_was_removed_or_put_back_is_noticed(void **state)
{
    (void)state;
    assert_true(put(STORE_RULES, "a", SLICE("wide")));
    SCOPED(buffer_release) struct buffer old = steal(STORE_RULES, "a");
    assert_true(put(STORE_RULES, "a", SLICE("narrow")));
    SCOPED(buffer_release) struct buffer present = steal(STORE_RULES, "a");
    plant(STORE_RULES, "a", NULL);
    assert_false(is_sound(STORE_RULES));
    assert_true(store_is_damaged(&error));
    plant(STORE_RULES, "a", &old);
    assert_false(is_sound(STORE_RULES));
    plant(STORE_RULES, "a", &present);
    assert_true(is_sound(STORE_RULES));
}

static void no_later_change_covers_up_a_record_that_was_put_back(void **state)
{
    (void)state;
    assert_true(put(STORE_RULES, "a", SLICE("wide")));
    SCOPED(buffer_release) struct buffer old = steal(STORE_RULES, "a");
    assert_true(removes(STORE_RULES, "a"));
    plant(STORE_RULES, "a", &old);
    assert_true(removes(STORE_RULES, "a"));
    plant(STORE_RULES, "a", &old);
    assert_false(is_sound(STORE_RULES));
    assert_true(put(STORE_RULES, "a", SLICE("edited")));
    assert_false(is_sound(STORE_RULES));
}

static void removing_a_destroyed_record_mends_the_store(void **state)
{
    (void)state;
    assert_true(put(STORE_RULES, "a", SLICE("one")) && put(STORE_RULES, "b", SLICE("two")));
    SCOPED(buffer_release) struct buffer garbage = BUFFER_UP_TO(FILE_MAX);
    buffer_append_text(&garbage, "garbage");
    plant(STORE_RULES, "a", &garbage);
    plant(STORE_RULES, "added", &garbage);
    assert_false(is_sound(STORE_RULES));
    assert_true(removes(STORE_RULES, "a") && removes(STORE_RULES, "added"));
    assert_true(is_sound(STORE_RULES));
}

static bool note_restart(void *shown, struct error *failure)
{
    (void)failure;
    buffer_append_text(shown, "restart ");
    return true;
}

static bool note_change(void *shown, enum store_table table, struct slice key, struct slice value,
                        struct error *failure)
{
    (void)failure;
    if (table == STORE_RULES)
        buffer_printf(shown, "%.*s=%.*s ", SLICE_ARGS(key),
                      SLICE_ARGS(value.data ? value : SLICE("gone")));
    return true;
}

/* `wanted` is NULL if it is to fail. */
static void assert_follows(struct store_follower **follower, const char *wanted)
{
    SCOPED(buffer_release) struct buffer shown = BUFFER_UP_TO(FILE_MAX);
    SCOPED(store_abort) struct store_txn *txn = store_begin(store, STORE_READ, &error);
    const struct store_observer observer = {note_restart, note_change, &shown};
    assert_int_equal(store_follow(txn, follower, &observer, &error), wanted != NULL);
    if (wanted)
        assert_string_equal(buffer_string(&shown), wanted);
}

static void a_follower_is_shown_only_what_changed(void **state)
{
    (void)state;
    SCOPED(store_follower_free) struct store_follower *follower = NULL;
    assert_true(put(STORE_RULES, "a", SLICE("1")) && put(STORE_RULES, "b", SLICE("1")));
    assert_follows(&follower, "restart a=1 b=1 ");
    assert_follows(&follower, "");
    assert_true(put(STORE_RULES, "b", SLICE("2")) && put(STORE_RULES, "b", SLICE("3")) &&
                put(STORE_RULES, "c", SLICE("1")) && removes(STORE_RULES, "c") &&
                removes(STORE_RULES, "a"));
    assert_follows(&follower, "b=3 a=gone ");

    /* A commit that is too large for the journal. */
    struct store_txn *txn = store_begin(store, STORE_WRITE, &error);
    for (int i = 0; i < 30000; i++)
        assert_true(store_put(txn, STORE_RULES, SLICE("b"), SLICE("4"), &error));
    assert_true(store_commit(&txn, &error));
    assert_follows(&follower, "restart b=4 ");
}

static void a_follower_notices_a_record_that_was_put_back_and_then_edited(void **state)
{
    (void)state;
    SCOPED(store_follower_free) struct store_follower *follower = NULL;
    assert_true(put(STORE_RULES, "a", SLICE("wide")));
    SCOPED(buffer_release) struct buffer old = steal(STORE_RULES, "a");
    assert_true(put(STORE_RULES, "a", SLICE("narrow")));
    assert_follows(&follower, "restart a=narrow ");
    plant(STORE_RULES, "a", &old);
    assert_true(put(STORE_RULES, "a", SLICE("wide, edited")));
    assert_follows(&follower, NULL);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(records_last_and_tables_are_apart),
        TEST(an_abort_changes_nothing),
        TEST(only_policy_raises_the_generation),
        TEST(a_key_that_cannot_exist_is_not_found),
        TEST(a_walk_is_in_order_and_can_be_stopped),
        TEST(it_outgrows_the_default_map_and_reader_table),
        TEST(no_descriptor_survives_exec),
        TEST(killed_processes_leave_no_lock_or_slot_taken),
        TEST(a_reader_is_never_behind_the_stamp),
        TEST(a_newer_format_is_refused_untouched),
        TEST(the_file_shows_names_and_nothing_else),
        TEST(a_record_that_was_changed_or_moved_does_not_open),
        TEST(a_record_that_was_removed_or_put_back_is_noticed),
        TEST(no_later_change_covers_up_a_record_that_was_put_back),
        TEST(removing_a_destroyed_record_mends_the_store),
        TEST(a_follower_is_shown_only_what_changed),
        TEST(a_follower_notices_a_record_that_was_put_back_and_then_edited),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

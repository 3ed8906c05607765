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

#include "proxy/base/file.h"
#include "proxy/store/store.h"

enum {
    FILE_MAX = 1024 * 1024
};

static char folder[PATH_MAX], data_path[PATH_MAX], lock_path[PATH_MAX];
static struct store *store;
static struct error error;

static int set_up(void **state)
{
    (void)state;
    assert_true(path_join(folder, P_tmpdir, "coatcheck-store-XXXXXX", &error));
    assert_non_null(mkdtemp(folder));
    assert_true(path_join(data_path, folder, "data.mdb", &error));
    assert_true(path_join(lock_path, folder, "lock.mdb", &error));
    store = store_open(folder, &error);
    return !store;
}

static int tear_down(void **state)
{
    (void)state;
    store_close(&store);
    return unlink(data_path) || unlink(lock_path) || rmdir(folder);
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
    store_close(&store);
    store = store_open(folder, &error);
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
    char key[513] = {0};
    memset(key, 'k', sizeof key - 1);
    assert_false(holds(STORE_AGENTS, "", SLICE("")));
    assert_false(holds(STORE_AGENTS, key, SLICE("")));
    assert_false(put(STORE_AGENTS, key, SLICE("one")));
    assert_non_null(strstr(error.text, "511"));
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
    static const char big[4 * FILE_MAX];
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
        struct store *own = store_open(folder, &error);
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
        store = store_open(folder, &error);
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
    store_close(&store);
    MDB_env *env = NULL;
    MDB_txn *txn = NULL;
    MDB_dbi meta = 0;
    char newer[] = {'0' + STORE_FORMAT + 1};
    assert_false(mdb_env_create(&env) || mdb_env_set_maxdbs(env, 1) ||
                 mdb_env_open(env, folder, 0, 0600) || mdb_txn_begin(env, NULL, 0, &txn) ||
                 mdb_dbi_open(txn, "meta", 0, &meta) ||
                 mdb_put(txn, meta, &(MDB_val){6, "format"}, &(MDB_val){1, newer}, 0) ||
                 mdb_txn_commit(txn));
    mdb_env_close(env);

    SCOPED(buffer_release) struct buffer before = BUFFER_UP_TO(FILE_MAX);
    SCOPED(buffer_release) struct buffer after = BUFFER_UP_TO(FILE_MAX);
    read_data_file(&before);
    assert_null(store_open(folder, &error));
    assert_non_null(strstr(error.text, "newer coatcheck"));
    read_data_file(&after);
    assert_true(slice_equal(buffer_view(&before), buffer_view(&after)));
}

static void the_first_format_is_upgraded(void **state)
{
    (void)state;
    SCOPED(store_abort) struct store_txn *writer = store_begin(store, STORE_WRITE, &error);
    assert_true(store_put(writer, STORE_RULES, SLICE("old"), SLICE("kept"), &error) &&
                store_commit(&writer, &error));
    store_close(&store);
    MDB_env *env = NULL;
    MDB_txn *txn = NULL;
    MDB_dbi meta = 0;
    MDB_dbi captures = 0;
    assert_false(mdb_env_create(&env) || mdb_env_set_maxdbs(env, 2) ||
                 mdb_env_open(env, folder, 0, 0600) || mdb_txn_begin(env, NULL, 0, &txn) ||
                 mdb_dbi_open(txn, "meta", 0, &meta) ||
                 mdb_put(txn, meta, &(MDB_val){6, "format"}, &(MDB_val){1, "1"}, 0) ||
                 mdb_dbi_open(txn, "captures", 0, &captures) || mdb_drop(txn, captures, 1) ||
                 mdb_txn_commit(txn));
    mdb_env_close(env);

    store = store_open(folder, &error);
    assert_non_null(store);
    writer = store_begin(store, STORE_WRITE, &error);
    struct slice value = {0};
    assert_true(writer && store_put(writer, STORE_CAPTURES, SLICE("new"), SLICE("1"), &error) &&
                store_get(writer, STORE_RULES, SLICE("old"), &value, &error));
    assert_true(slice_equal(value, SLICE("kept")));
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
        TEST(the_first_format_is_upgraded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

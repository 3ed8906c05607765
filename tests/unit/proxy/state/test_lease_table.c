#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include <pthread.h>

#include "proxy/base/file.h"
#include "proxy/state/lease_table.h"
#include "tests/unit/support/home.h"

enum {
    READERS = 4,
    LISTINGS = 5000,
};

struct reader {
    const struct home *home;
    size_t seen, failures;
};

static bool count_lease(void *reader, struct slice text, struct error *error)
{
    (void)text, (void)error;
    ((struct reader *)reader)->seen++;
    return true;
}

static void list_once(struct reader *reader)
{
    struct error error;
    SCOPED(store_abort)
    struct store_txn *txn = store_begin(home_store(reader->home), STORE_READ, &error);
    reader->failures += !txn || !lease_each(reader->home, txn, "part", count_lease, reader, &error);
}

static void *list_often(void *reader)
{
    for (size_t i = 0; i < LISTINGS; i++)
        list_once(reader);
    return NULL;
}

static void readers_do_not_revive_an_ended_lease_for_each_other(void **state)
{
    struct error error;
    int lock = -1;
    assert_true(lease_publish(*state, "name", "part", SLICE("text"), &lock, &error));
    struct reader first = {.home = *state};
    list_once(&first);
    assert_int_equal(first.seen, 1);
    file_close(&lock);

    struct reader readers[READERS];
    pthread_t threads[READERS];
    for (size_t i = 0; i < READERS; i++) {
        readers[i] = (struct reader){.home = *state};
        assert_int_equal(pthread_create(&threads[i], NULL, list_often, &readers[i]), 0);
    }
    size_t mistakes = 0;
    for (size_t i = 0; i < READERS; i++) {
        pthread_join(threads[i], NULL);
        mistakes += readers[i].seen + readers[i].failures;
    }
    assert_int_equal(mistakes, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(readers_do_not_revive_an_ended_lease_for_each_other,
                                        home_set_up, home_tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include <stdio.h>

#include "proxy/state/replies.h"
#include "tests/unit/support/home.h"

static struct error error;

static struct reply_claim claim(const struct home *home, const char *owner, const char *key,
                                int64_t now_ms)
{
    struct reply_claim made = {owner, .key = key};
    SCOPED(buffer_release) struct buffer reply = BUFFER_UP_TO(STORE_SIZE_MAX);
    assert_true(reply_claim(home, &made, now_ms, &reply, &error));
    return made;
}

static bool count_row(void *count, struct slice key, struct slice value, struct error *unused)
{
    (void)key, (void)value, (void)unused;
    return ++*(size_t *)count;
}

static size_t count_rows(const struct home *home)
{
    size_t count = 0;
    SCOPED(store_abort) struct store_txn *txn = store_begin(home_store(home), STORE_READ, &error);
    assert_true(txn && store_each(txn, STORE_REPLIES, count_row, &count, &error));
    return count;
}

static void a_claim_that_was_never_settled_holds_for_a_day(void **state)
{
    assert_int_equal(claim(*state, "gone", "a", 1).state, REPLY_CLAIMED);
    assert_int_equal(claim(*state, "ann", "a", 1).state, REPLY_CLAIMED);
    assert_int_equal(claim(*state, "ann", "a", REPLY_KEPT_MS).state, REPLY_UNSETTLED);
    assert_int_equal(claim(*state, "ann", "a", REPLY_KEPT_MS + 1).state, REPLY_CLAIMED);
    assert_int_equal(count_rows(*state), 1);
}

static void an_owner_pushes_out_only_its_own_oldest(void **state)
{
    claim(*state, "bob", "first", 1);
    const struct reply_claim first = claim(*state, "ann", "first", 2);
    claim(*state, "ann", "second", 3);
    /* The rest are written in one commit, since each claim syncs the disk. */
    struct store_txn *txn = store_begin(home_store(*state), STORE_WRITE, &error);
    for (int i = 2; i < REPLIES_PER_OWNER_MAX; i++) {
        char name[REPLY_ROW_SIZE];
        struct slice rest = slice_of(first.row);
        struct slice owner = slice_cut(&rest, '.');
        (void)snprintf(name, sizeof name, "%.*s.%0*d.4", SLICE_ARGS(owner), (int)owner.length, i);
        assert_true(txn && store_put(txn, STORE_REPLIES, slice_of(name), SLICE("x"), &error));
    }
    assert_true(store_commit(&txn, &error));
    assert_int_equal(claim(*state, "ann", "first", 5).state, REPLY_UNSETTLED);
    assert_int_equal(claim(*state, "ann", "one more", 5).state, REPLY_CLAIMED);
    assert_int_equal(count_rows(*state), REPLIES_PER_OWNER_MAX + 1);
    assert_int_equal(claim(*state, "bob", "first", 5).state, REPLY_UNSETTLED);
    assert_int_equal(claim(*state, "ann", "second", 5).state, REPLY_UNSETTLED);
    assert_int_equal(claim(*state, "ann", "first", 5).state, REPLY_CLAIMED);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, home_set_up, home_tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_claim_that_was_never_settled_holds_for_a_day),
        TEST(an_owner_pushes_out_only_its_own_oldest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

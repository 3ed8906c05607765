/* A ledger of tokens, against an exact list of what was spent, and its file. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proxy/state/ledger.h"

#define SECOND INT64_C(1000)
#define HOUR (3600 * SECOND)
#define START (500000 * HOUR)

static struct ledger ledger, copy;
static struct error error;
static int file;

static int set_up(void **state)
{
    (void)state;
    ledger.head = (struct ledger_head){0};
    file = memfd_create("ledger", MFD_CLOEXEC);
    return file < 0;
}

static int tear_down(void **state)
{
    (void)state;
    return close(file);
}

static void the_window_slides_and_the_wait_is_exact(void **state)
{
    (void)state;
    ledger_spend(&ledger, 10, START, HOUR);
    ledger_spend(&ledger, 60, START + 10 * SECOND, HOUR);
    ledger_spend(&ledger, 40, START + 20 * SECOND, HOUR);
    int64_t now = START + 30 * SECOND;
    assert_int_equal(ledger_wait_ms(&ledger, (struct rate){111, HOUR}, now), 0);
    assert_int_equal(ledger_wait_ms(&ledger, (struct rate){110, HOUR}, now), HOUR - 30 * SECOND);
    assert_int_equal(ledger_wait_ms(&ledger, (struct rate){100, HOUR}, now), HOUR - 20 * SECOND);
    assert_int_equal(ledger_wait_ms(&ledger, (struct rate){1, 5 * SECOND}, now), 0);
    assert_int_equal(ledger_spent(&ledger, HOUR, START + HOUR - 1), 110);
    assert_int_equal(ledger_spent(&ledger, HOUR, START + HOUR), 100);
    assert_int_equal(ledger_spent(&ledger, 2 * HOUR, START + HOUR), 110);
}

enum {
    CALLS = 6000
};

static struct ledger_entry calls[CALLS];

static uint64_t spent_since(size_t count, int64_t since_ms)
{
    uint64_t spent = 0;
    while (count-- && calls[count].last_ms > since_ms)
        spent += calls[count].tokens;
    return spent;
}

/* Steady traffic, bursts, and pauses of many windows. */
static void a_full_ledger_errs_only_a_little_and_never_too_low(void **state)
{
    (void)state;
    const int64_t gaps_ms[] = {5, SECOND, 20 * SECOND, 2 * SECOND, 100 * HOUR, 4 * SECOND};
    uint64_t random = 1;
    int64_t now = START;
    for (size_t count = 1; count <= CALLS; count++) {
        random = random * UINT64_C(6364136223846793005) + 1;
        now += (int64_t)(random >> 24) % gaps_ms[(count - 1) * COUNT_OF(gaps_ms) / CALLS];
        calls[count - 1] = (struct ledger_entry){now, now, 1 + (random >> 50)};
        ledger_spend(&ledger, calls[count - 1].tokens, now, HOUR);
        assert_true(ledger.head.entry_count <= LEDGER_ENTRIES_MAX);
        for (int64_t later = now; count % 7 == 0 && later < now + HOUR; later += HOUR / 3) {
            assert_in_range(ledger_spent(&ledger, HOUR, later), spent_since(count, later - HOUR),
                            spent_since(count, later - HOUR - HOUR / 50));
        }
        /* A window that is made longer finds all that was spent in it. */
        assert_true(ledger_spent(&ledger, 24 * HOUR, now) >= spent_since(count, now - 24 * HOUR));
    }
    assert_int_equal(ledger_spent(&ledger, now, now), spent_since(CALLS, 0));
}

static void a_clock_that_is_set_back_costs_one_window(void **state)
{
    (void)state;
    ledger_spend(&ledger, 100, START + 1000 * HOUR, HOUR);
    assert_true(ledger_set_hold(&ledger, (struct ledger_hold){1, START + 1000 * HOUR, 9, 5}));
    ledger_set_clock(&ledger, START);
    ledger_forfeit(&ledger, 0, HOUR);
    assert_int_equal(ledger_wait_ms(&ledger, (struct rate){100, HOUR}, START), HOUR);
    assert_int_equal(ledger_spent(&ledger, HOUR, START + HOUR), 0);
}

static void a_dead_holder_spends_what_it_kept_when_it_took_it(void **state)
{
    (void)state;
    assert_true(ledger_set_hold(&ledger, (struct ledger_hold){1, START, 100, 10}));
    assert_true(ledger_set_hold(&ledger, (struct ledger_hold){2, START, 50, 5}));
    assert_true(ledger_set_hold(&ledger, (struct ledger_hold){2, START, 70, 7}));
    assert_int_equal(ledger_held(&ledger), 170);
    ledger_spend(&ledger, 1, START + SECOND, HOUR);
    ledger_forfeit(&ledger, 0, HOUR);
    assert_int_equal(ledger_held(&ledger), 70);
    assert_int_equal(ledger.head.settlements, 2);
    assert_int_equal(ledger_spent(&ledger, HOUR, START + SECOND), 11);
    assert_int_equal(ledger_spent(&ledger, HOUR, START + HOUR), 1);
    assert_true(ledger_set_hold(&ledger, (struct ledger_hold){.holder = 2}));
    assert_int_equal(ledger.head.hold_count, 0);
}

static void holders_are_bounded_and_sums_do_not_wrap(void **state)
{
    (void)state;
    const uint64_t half = UINT64_C(1) << 63;
    for (uint64_t holder = 0; holder <= LEDGER_HOLDS_MAX; holder++) {
        assert_int_equal(ledger_set_hold(&ledger, (struct ledger_hold){holder, START, half, 0}),
                         holder < LEDGER_HOLDS_MAX);
        ledger_spend(&ledger, half, START, HOUR);
    }
    assert_int_equal(ledger_held(&ledger), UINT64_C(1) << 53);
    assert_int_equal(ledger_spent(&ledger, HOUR, START), UINT64_C(1) << 53);
}

static void the_earliest_waiter_keeps_its_place_while_it_asks(void **state)
{
    (void)state;
    ledger_keep_place(&ledger, START + 2, START + 5);
    ledger_keep_place(&ledger, START + 1, START + 5);
    ledger_keep_place(&ledger, START + 3, START + 5);
    ledger_leave_place(&ledger, START + 3);
    assert_false(ledger_has_earlier_waiter(&ledger, START + 1, START + 6));
    assert_true(ledger_has_earlier_waiter(&ledger, START + 2, START + 6));
    assert_false(ledger_has_earlier_waiter(&ledger, START + 2, START + 5 + LEDGER_PLACE_KEPT_MS));
    assert_false(ledger_has_earlier_waiter(&ledger, START + 2, START - HOUR));
    ledger_leave_place(&ledger, START + 1);
    assert_false(ledger_has_earlier_waiter(&ledger, START + 2, START + 6));
}

static uint64_t spent_in_file(void)
{
    assert_true(ledger_read(&copy, file, &error));
    return ledger_spent(&copy, HOUR, START);
}

/* Putting back the file's first bytes leaves it as a kill before the last step would. */
static void a_write_that_is_cut_leaves_the_ledger_before_it(void **state)
{
    (void)state;
    for (uint64_t spent = 0; spent < 4; spent++) {
        uint64_t start = 0;
        assert_true(pread(file, &start, sizeof start, 0) >= 0);
        ledger_spend(&ledger, 1, START, HOUR);
        assert_true(ledger_set_hold(&ledger, (struct ledger_hold){spent, START, 1, 1}));
        assert_true(ledger_write(&ledger, file, &error));
        assert_int_equal(pwrite(file, &start, sizeof start, 0), sizeof start);
        assert_int_equal(spent_in_file(), spent);
        assert_true(ledger_write(&ledger, file, &error));
        assert_int_equal(spent_in_file(), spent + 1);
        assert_int_equal(ledger_held(&copy), spent + 1);
    }
}

static void assert_damaged(void)
{
    assert_false(ledger_read(&copy, file, &error));
    assert_non_null(strstr(error.text, "damaged"));
}

static void a_damaged_file_is_no_ledger(void **state)
{
    (void)state;
    ledger_spend(&ledger, 1, START, HOUR);
    assert_true(ledger_write(&ledger, file, &error));
    for (off_t size = lseek(file, 0, SEEK_END); --size;) {
        assert_int_equal(ftruncate(file, size), 0);
        assert_damaged();
    }
    const size_t head = sizeof(uint64_t);
    const size_t places[] = {0, head + offsetof(struct ledger_head, entry_count),
                             head + offsetof(struct ledger_head, hold_count),
                             head + offsetof(struct ledger, entries[0].last_ms) + 4};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        assert_int_equal(ftruncate(file, 0), 0);
        assert_true(ledger_write(&ledger, file, &error));
        assert_int_equal(ftruncate(file, 8 * sizeof ledger), 0);
        assert_int_equal(pwrite(file, "\x7f\x7f\x7f\x7f", 4, (off_t)places[i]), 4);
        assert_damaged();
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_window_slides_and_the_wait_is_exact),
        TEST(a_full_ledger_errs_only_a_little_and_never_too_low),
        TEST(a_clock_that_is_set_back_costs_one_window),
        TEST(a_dead_holder_spends_what_it_kept_when_it_took_it),
        TEST(holders_are_bounded_and_sums_do_not_wrap),
        TEST(the_earliest_waiter_keeps_its_place_while_it_asks),
        TEST(a_write_that_is_cut_leaves_the_ledger_before_it),
        TEST(a_damaged_file_is_no_ledger),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

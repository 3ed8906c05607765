/* Who in a line asks keyd, and when a waiter gives up, by a clock that the test moves. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "proxy/base/clock.h"
#include "proxy/exchange/waiting_line.h"

enum {
    WAITERS = 3
};

static int64_t now_ms;
static struct loop *loop;
static struct task owner;
static struct waiting_lines *lines;
static struct waiter *waiters[WAITERS]; /* by arrival */

int64_t clock_steady_ms(void)
{
    return now_ms;
}

int64_t clock_wall_ms(void)
{
    return now_ms;
}

/* They join in the reverse of their order. */
static int set_up(void **state)
{
    (void)state;
    now_ms = 1000;
    loop = loop_new();
    lines = waiting_lines_new();
    assert_true(loop && lines);
    task_init(&owner, loop, task_cancel);
    for (int i = WAITERS; i--;) {
        waiters[i] = waiter_new(lines, &owner, i);
        assert_true(waiters[i] && waiter_join(waiters[i], "budget", 1));
    }
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    for (size_t i = 0; i < WAITERS; i++)
        waiter_free(&waiters[i]);
    waiting_lines_free(&lines);
    loop_free(&loop);
    return 0;
}

/* A letter for each: it Waits, Asks or Gives up. */
static const char *turns(void)
{
    static char letters[WAITERS + 1];
    for (size_t i = 0; i < WAITERS; i++)
        letters[i] = "WAG-"[waiters[i] ? waiter_turn(waiters[i]) : WAITER_GIVES_UP + 1];
    return letters;
}

static void only_the_first_asks(void **state)
{
    (void)state;
    assert_string_equal(turns(), "WWW");
    now_ms += 50;
    assert_string_equal(turns(), "AWW");
    waiting_lines_call(lines, "another");
    assert_string_equal(turns(), "WWW");
    waiting_lines_call(lines, "budget");
    assert_string_equal(turns(), "AWW");
    assert_true(waiter_join(waiters[0], "another", 1));
    assert_string_equal(turns(), "WAW");
    waiter_free(&waiters[1]);
    assert_string_equal(turns(), "W-A");
}

static void a_line_that_stands_still_is_given_up(void **state)
{
    (void)state;
    now_ms += 4999;
    assert_true(waiter_join(waiters[0], "budget", 1));
    assert_string_equal(turns(), "AWW");
    now_ms += 1;
    assert_string_equal(turns(), "GGG");
}

static void settlements_keep_all_waiting_for_two_minutes(void **state)
{
    (void)state;
    for (uint64_t step = 1; step <= 30; step++) {
        now_ms += 4000;
        assert_true(waiter_join(waiters[0], "budget", 1 + step));
        assert_string_equal(turns(), step < 30 ? "AWW" : "GGG");
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(only_the_first_asks),
        TEST(a_line_that_stands_still_is_given_up),
        TEST(settlements_keep_all_waiting_for_two_minutes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

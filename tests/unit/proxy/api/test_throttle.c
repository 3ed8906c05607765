/* The API's rates. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "proxy/api/throttle.h"

static unsigned use_up(struct throttle *throttle, enum throttle_kind kind, uint64_t asker,
                       int64_t now_ms)
{
    unsigned count = 0;
    while (throttle_admits(throttle, kind, asker, 1, now_ms))
        count++;
    return count;
}

static void each_kind_and_asker_has_its_burst_and_then_its_rate(void **state)
{
    (void)state;
    SCOPED(throttle_free) struct throttle *throttle = throttle_new();
    for (enum throttle_kind kind = 0; kind < THROTTLE_KINDS; kind++) {
        const struct throttle_rate rate = throttle_rate_of(kind);
        assert_true(throttle_admits(throttle, kind, 0, 0, 5000));
        assert_int_equal(use_up(throttle, kind, 0, 5000), rate.burst);
        assert_false(throttle_admits(throttle, kind, 0, 0, 5000));
        assert_int_equal(use_up(throttle, kind, 1, 5000), rate.burst);
        assert_int_equal(use_up(throttle, kind, 0, 6000), rate.per_second);
        assert_int_equal(use_up(throttle, kind, 0, 1000000), rate.burst);
    }
}

static void many_askers_do_not_free_a_busy_one(void **state)
{
    (void)state;
    SCOPED(throttle_free) struct throttle *throttle = throttle_new();
    use_up(throttle, THROTTLE_BAD_TOKEN, 1, 5000);
    for (uint64_t asker = 2; asker < 5000; asker++)
        assert_true(throttle_admits(throttle, THROTTLE_BAD_TOKEN, asker, 1, 5000));
    assert_false(throttle_admits(throttle, THROTTLE_BAD_TOKEN, 1, 1, 5000));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_kind_and_asker_has_its_burst_and_then_its_rate),
        cmocka_unit_test(many_askers_do_not_free_a_busy_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

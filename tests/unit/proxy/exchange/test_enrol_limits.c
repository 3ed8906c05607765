#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "proxy/exchange/enrol_limits.h"

static enum enrol_admission attempt(struct enrol_limits *limits, const char *address,
                                    int64_t steady_ms)
{
    struct ip peer;
    struct enrol_source *source = NULL;
    assert_true(ip_parse(slice_of(address), &peer));
    enum enrol_admission admission = enrol_limits_enter(limits, &peer, steady_ms, &source);
    if (source)
        enrol_limits_leave(limits, source);
    return admission;
}

static int count_admitted(struct enrol_limits *limits, const char *address, int64_t steady_ms)
{
    int count = 0;
    for (int i = 0; i < 2 * ENROL_BURST; i++)
        count += attempt(limits, address, steady_ms) == ENROL_ADMITTED;
    return count;
}

static void an_address_has_a_burst_and_then_a_steady_rate(void **state)
{
    (void)state;
    SCOPED(enrol_limits_free) struct enrol_limits *limits = enrol_limits_new(SIZE_MAX);
    assert_int_equal(count_admitted(limits, "192.0.2.1", 1000), ENROL_BURST);
    assert_int_equal(count_admitted(limits, "192.0.2.1", 2000), ENROL_PER_SECOND);
    assert_int_equal(count_admitted(limits, "192.0.2.1", 9000000), ENROL_BURST);
}

static void an_ipv6_network_is_one_source(void **state)
{
    (void)state;
    SCOPED(enrol_limits_free) struct enrol_limits *limits = enrol_limits_new(SIZE_MAX);
    assert_int_equal(count_admitted(limits, "2001:db8::1", 1000), ENROL_BURST);
    assert_int_equal(attempt(limits, "2001:db8::ffff:2", 1000), ENROL_TOO_OFTEN);
    /* One other network may fall on the same counters by chance. */
    assert_true(attempt(limits, "2001:db8:0:1::1", 1000) == ENROL_ADMITTED ||
                attempt(limits, "2001:db8:0:2::1", 1000) == ENROL_ADMITTED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_address_has_a_burst_and_then_a_steady_rate),
        cmocka_unit_test(an_ipv6_network_is_one_source),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

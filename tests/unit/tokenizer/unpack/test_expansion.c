/* What output costs, and where the limit on expansion lies. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tokenizer/unpack/decoder.h"

#define GIB (UINT64_C(1) << 30)

static void only_a_long_run_that_is_fast_to_write_is_cheap(void **state)
{
    (void)state;
    static char bytes[30000];
    const struct slice run = {bytes, sizeof bytes};
    assert_int_equal(expansion_cost(&DECODER_ZSTD, run), 5000);
    assert_int_equal(expansion_cost(NULL, run), 5000);
    assert_int_equal(expansion_cost(&DECODER_BZIP2, run), 30000);
    assert_int_equal(expansion_cost(&DECODER_ZSTD, slice_take(run, 6000)), 6000);
    bytes[sizeof bytes - 1] = 1;
    assert_int_equal(expansion_cost(&DECODER_ZSTD, run), 30000);
}

static void past_the_allowance_a_body_pays_in_bytes_sent(void **state)
{
    (void)state;
    assert_false(expansion_is_too_far(1, 3 * GIB));
    assert_true(expansion_is_too_far(1, 3 * GIB + 1));
    assert_false(expansion_is_too_far(GIB, 2000 * GIB));
    assert_true(expansion_is_too_far(GIB, 2001 * GIB));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_long_run_that_is_fast_to_write_is_cheap),
        cmocka_unit_test(past_the_allowance_a_body_pays_in_bytes_sent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

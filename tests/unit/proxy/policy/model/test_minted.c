/* When a minted token is used, renewed and retried. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "proxy/policy/model/secret_record.h"

#define SECOND INT64_C(1000)
#define HOUR (3600 * SECOND)

static void a_token_is_renewed_while_it_still_serves(void **state)
{
    (void)state;
    const struct minted minted = {.issued_ms = HOUR, .expires_ms = 2 * HOUR};
    assert_false(minted_is_due(&minted, 2 * HOUR - 301 * SECOND));
    assert_true(minted_is_due(&minted, 2 * HOUR - 300 * SECOND));
    assert_true(minted_is_usable(&minted, 2 * HOUR - 11 * SECOND));
    assert_false(minted_is_usable(&minted, 2 * HOUR - 10 * SECOND));

    const struct minted brief = {.issued_ms = HOUR, .expires_ms = HOUR + 20 * SECOND};
    assert_false(minted_is_due(&brief, HOUR + 14 * SECOND));
    assert_true(minted_is_usable(&brief, HOUR + 17 * SECOND));
}

static void a_clock_that_was_set_back_prolongs_neither_a_token_nor_a_pause(void **state)
{
    (void)state;
    const struct minted minted = {
        .issued_ms = HOUR, .expires_ms = 2 * HOUR, .failed_ms = HOUR, .retry_ms = HOUR + SECOND};
    assert_false(minted_is_usable(&minted, HOUR / 2));
    assert_true(minted_is_due(&minted, HOUR / 2));
}

static void the_pause_after_a_failure_doubles_and_spares_the_old_token(void **state)
{
    (void)state;
    static const int64_t pauses_s[] = {2, 4, 8, 16, 32, 64, 128, 256, 300, 300};
    SCOPED(secret_record_release) struct secret_record secret = {.minted.expires_ms = 2 * HOUR};
    const struct minted *minted = &secret.minted;
    int64_t now_ms = 2 * HOUR - 200 * SECOND;
    for (size_t i = 0; i < COUNT_OF(pauses_s); i++) {
        struct error error;
        const struct minted_outcome failure = {.revision = minted->revision, .problem = "down"};
        assert_true(minted_take_outcome(&secret.minted, &failure, now_ms, &error));
        now_ms += pauses_s[i] * SECOND;
        assert_false(minted_is_due(minted, now_ms - 1));
        assert_true(minted_is_due(minted, now_ms));
        assert_int_equal(minted_is_usable(minted, now_ms), i < 6);
    }
}

static void a_brief_token_is_not_renewed_at_each_401(void **state)
{
    (void)state;
    const struct minted brief = {
        .issued_ms = HOUR, .expires_ms = HOUR + SECOND, .doubted_ms = HOUR};
    assert_false(minted_may_doubt(&brief, HOUR + 4 * SECOND));
    assert_true(minted_may_doubt(&brief, HOUR + 5 * SECOND));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_token_is_renewed_while_it_still_serves),
        cmocka_unit_test(a_clock_that_was_set_back_prolongs_neither_a_token_nor_a_pause),
        cmocka_unit_test(the_pause_after_a_failure_doubles_and_spares_the_old_token),
        cmocka_unit_test(a_brief_token_is_not_renewed_at_each_401),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

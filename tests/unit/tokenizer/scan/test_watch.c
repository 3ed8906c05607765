/* Values that are looked for beside the shared index. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "tests/unit/support/leaks.h"

static void watch_random(struct watch *watch, size_t length, struct buffer *text)
{
    leaks_append_random(text, LEAKS_ALNUM, length);
    SCOPED(secret_free) struct secret *value = secret_new(buffer_view(text));
    assert_true(watch_add(watch, &(struct matcher_entry){.name = "KEY", .value = value}, 1,
                          MATCHER_SHARED));
}

static void each_list_is_searched_even_by_a_guard_that_began_before_it(void **state)
{
    (void)state;
    SCOPED(watch_release) struct watch watch = {0};
    struct budget budget = {.limit = GUARD_OUTPUT_MAX};
    const struct guard_options options = {.rules.watch = &watch, .budget = &budget};
    SCOPED(guard_free) struct guard *guard = guard_new(&options);
    LEAKS_TEXT(first);
    LEAKS_TEXT(second);
    LEAKS_TEXT(output);
    watch_random(&watch, 32, &first);
    watch_random(&watch, 32, &second);

    assert_int_equal(leaks_push(guard, buffer_view(&second), GUARD_END, &output), GUARD_LEAK);
    assert_int_equal(scan_host(&options.rules, buffer_view(&first)), SCAN_SECRET);
    assert_int_equal(scan_text(&(struct scan_rules){0}, buffer_view(&first)), SCAN_CLEAN);
    assert_int_equal(scan_mask(&options.rules, buffer_bytes(&first), 32), SCAN_SECRET);
    assert_int_equal(scan_text(&options.rules, buffer_view(&first)), SCAN_CLEAN);
}

static void a_guess_at_a_short_value_is_not_confirmed(void **state)
{
    (void)state;
    SCOPED(watch_release) struct watch watch = {0};
    LEAKS_TEXT(value);
    watch_random(&watch, 15, &value);
    assert_int_equal(scan_text(&(struct scan_rules){.watch = &watch}, buffer_view(&value)),
                     SCAN_CLEAN);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_list_is_searched_even_by_a_guard_that_began_before_it),
        cmocka_unit_test(a_guess_at_a_short_value_is_not_confirmed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

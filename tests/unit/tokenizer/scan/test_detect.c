/* Unregistered credentials, at every offset and across every split of a stream. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tests/unit/support/leaks.h"
#include "tokenizer/scan/detect.h"
#include "tokenizer/scan/stream_scan.h"

static const struct scan_rules STRICT = {.credentials = CREDENTIALS_REFUSED};

static void append_token(struct buffer *out, const char *prefix, size_t length)
{
    buffer_printf(out, "%saZ", prefix);
    leaks_append_random(out, LEAKS_ALNUM, length - 2);
}

static void append_key(struct buffer *out)
{
    buffer_append_text(out, "-----BEGIN PRIVATE KEY-----\\nMC4C");
    leaks_append_random(out, LEAKS_ALNUM, 60);
}

/* `text` in two reads, the first of `split` bytes. */
static enum guard_status stream(const struct scan_rules *rules, struct slice text, size_t split,
                                struct buffer *output)
{
    SCOPED(guard_free) struct guard *guard = guard_new(&(struct guard_options){.rules = *rules});
    assert_non_null(guard);
    buffer_clear(output);
    enum guard_status status = leaks_push(guard, slice_take(text, split), GUARD_FLOWING, output);
    if (status == GUARD_HUNGRY)
        status = leaks_push(guard, slice_drop(text, split), GUARD_FLOWING, output);
    return status == GUARD_HUNGRY ? leaks_push(guard, SLICE(""), GUARD_END, output) : status;
}

static void test_the_shortest_token_is_found_at_every_offset(void **state)
{
    (void)state;
    for (int before = 0; before < 130; before++) {
        for (int after = 0; after < 70; after++) {
            LEAKS_TEXT(text);
            buffer_printf(&text, "%*s", before, "");
            append_token(&text, "gldt-", 20);
            buffer_printf(&text, "%*s", after, "");
            struct detect_window window = {.text = buffer_view(&text)};
            assert_true(detect_refuses(&STRICT, window));
            window.text = slice_take(window.text, window.text.length - (size_t)after - 1);
            assert_false(detect_refuses(&STRICT, window));
        }
    }
}

static void test_no_split_hides_a_credential_or_lets_its_start_go(void **state)
{
    (void)state;
    const int padding = 2 * STREAM_SCAN_CONTEXT;
    LEAKS_TEXT(output);
    for (int is_key = 0; is_key < 2; is_key++) {
        LEAKS_TEXT(text);
        buffer_printf(&text, "%*s", padding, "");
        if (is_key)
            append_key(&text);
        else
            append_token(&text, "ghp_", 36);
        size_t length = buffer_length(&text);
        for (size_t split = 0; split <= length; split++) {
            assert_int_equal(stream(&STRICT, buffer_view(&text), split, &output), GUARD_LEAK);
            assert_true(buffer_length(&output) <= length - (is_key ? 64 : 40));
        }
    }
}

static void test_no_split_makes_a_credential_of_a_longer_word(void **state)
{
    (void)state;
    LEAKS_TEXT(text);
    LEAKS_TEXT(output);
    append_token(&text, " ghp_", 40);
    append_token(&text, " wordghp_", 36);
    buffer_printf(&text, "%*s", 2 * STREAM_SCAN_CONTEXT, "");
    for (size_t split = 0; split <= buffer_length(&text); split++) {
        assert_int_equal(stream(&STRICT, buffer_view(&text), split, &output), GUARD_DONE);
        leaks_assert_equal(buffer_view(&output), buffer_view(&text));
    }
}

static void test_no_split_makes_a_credential_of_a_chosen_placeholder(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("sk_live_", 99);
    LEAKS_TEXT(placeholder);
    LEAKS_TEXT(output);
    append_token(&placeholder, "sk_live_", 99);
    const struct matcher_entry entry = {
        .name = "KEY", .value = leaks->secret, .placeholder = buffer_view(&placeholder)};
    SCOPED(matcher_free) struct matcher *matcher = matcher_new(&entry, 1, MATCHER_SHARED);
    const struct scan_rules rules = {.shared = matcher, .credentials = CREDENTIALS_REFUSED};
    assert_int_equal(stream(&STRICT, entry.placeholder, 0, &output), GUARD_LEAK);
    for (size_t split = 0; split <= entry.placeholder.length; split++)
        assert_int_equal(stream(&rules, entry.placeholder, split, &output), GUARD_DONE);
}

static void test_a_token_does_not_start_inside_the_tail_of_its_own_shape(void **state)
{
    (void)state;
    LEAKS_TEXT(text);
    append_token(&text, ".SG.", 22);
    append_token(&text, ".", 43);
    struct detect_window window = {.text = buffer_view(&text)};
    assert_false(detect_refuses(&STRICT, window));
    window.text = slice_drop(window.text, 1);
    assert_true(detect_refuses(&STRICT, window));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_shortest_token_is_found_at_every_offset),
        cmocka_unit_test(test_no_split_hides_a_credential_or_lets_its_start_go),
        cmocka_unit_test(test_no_split_makes_a_credential_of_a_longer_word),
        cmocka_unit_test(test_no_split_makes_a_credential_of_a_chosen_placeholder),
        cmocka_unit_test(test_a_token_does_not_start_inside_the_tail_of_its_own_shape),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

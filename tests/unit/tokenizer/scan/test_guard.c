/* The guard against a naive reference, and against an agent that uses it to guess. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "tests/unit/support/disguise.h"
#include "tokenizer/base/encode.h"

/* The reference: whether the text, before any encoding, holds a block of `private`. */
static bool holds_block(struct slice text, struct slice private)
{
    if (private.length < 32)
        return slice_contains(text, private);
    for (size_t i = 0; private.length; i++) {
        struct slice block = slice_take(private, i == 1 ? 16 + private.length % 16 : 16);
        if (slice_contains(text, block))
            return true;
        private = slice_drop(private, block.length);
    }
    return false;
}

static bool agrees_once(void)
{
    static const char *const ALPHABETS[] = {LEAKS_ALNUM "+/-_", LEAKS_ALNUM "+/?~>",
                                            LEAKS_ALNUM " !"};
    LEAKS_TEXT(value);
    buffer_append_text(&value, "ghp_");
    leaks_append_random(&value, ALPHABETS[leaks_random(COUNT_OF(ALPHABETS))],
                        15 + leaks_random(60));
    leaks_append_random(&value, LEAKS_ALNUM, 1);
    SCOPED(leaks_free) struct leaks *leaks = leaks_new(buffer_view(&value), MATCHER_SHARED);

    LEAKS_TEXT(attempt);
    LEAKS_TEXT(body);
    disguise_attempt(&attempt, leaks->value);
    leaks_append_random(&body, LEAKS_ALNUM " \n\"", leaks_random(2) * leaks_random(2000));
    disguise_append(&body, buffer_view(&attempt));
    leaks_append_random(&body, LEAKS_ALNUM " \n\"", leaks_random(2) * leaks_random(2000));
    bool leaky = holds_block(buffer_view(&attempt), slice_drop(leaks->value, 4));

    LEAKS_TEXT(output);
    struct guard_options options = {.rules = leaks->rules, .whole = leaks_random(4) == 0};
    size_t piece_max = (size_t)8 << leaks_random(10);
    assert_int_equal(leaks_run(options, buffer_view(&body), piece_max, &output).status,
                     leaky ? GUARD_LEAK : GUARD_DONE);
    assert_true(slice_starts_with(buffer_view(&body), buffer_view(&output)));

    options.mode = GUARD_MASK_INBOUND;
    assert_int_equal(leaks_run(options, buffer_view(&body), piece_max, &output).status, GUARD_DONE);
    assert_int_equal(buffer_length(&output), buffer_length(&body));
    assert_int_equal(slice_equal(buffer_view(&output), buffer_view(&body)), !leaky);
    assert_int_equal(scan_text(&leaks->rules, buffer_view(&output)), SCAN_CLEAN);
    return leaky;
}

static void promise_4_the_guard_agrees_with_a_naive_reference(void **state)
{
    (void)state;
    size_t leaky = 0;
    for (int round = 0; round < 6000; round++)
        leaky += agrees_once();
    assert_in_range(leaky, 1200, 4800);
}

/* All that an agent sees when it sends `text` byte by byte: each status, count and changed byte. */
static void observe(struct buffer *seen, struct guard_options options, struct slice text)
{
    SCOPED(guard_free) struct guard *guard = guard_new(&options);
    LEAKS_TEXT(output);
    for (size_t i = 0; i <= text.length; i++) {
        enum guard_status status = leaks_push(guard, slice_take(slice_drop(text, i), 1),
                                              i < text.length ? GUARD_FLOWING : GUARD_END, &output);
        buffer_printf(seen, "%u/%zu/%d ", status, buffer_length(&output), guard_holds_back(guard));
    }
    for (size_t i = 0; i < buffer_length(&output); i++) {
        char c = buffer_bytes(&output)[i];
        buffer_append(seen, c == text.data[i] ? SLICE("=") : (struct slice){&c, 1});
    }
}

/* `guess` ends in the right byte, which is never 'z'. */
static void assert_guesses_look_alike(const struct leaks *leaks, struct slice guess)
{
    for (enum guard_mode mode = GUARD_REFUSE_OUTBOUND; mode <= GUARD_MASK_INBOUND; mode++) {
        struct guard_options options = {.rules = leaks->rules, .mode = mode};
        LEAKS_TEXT(right);
        LEAKS_TEXT(wrong);
        LEAKS_TEXT(text);
        buffer_printf(&text, "say %.*s, and stop", SLICE_ARGS(guess));
        observe(&right, options, buffer_view(&text));
        buffer_bytes(&text)[strlen("say ") + guess.length - 1] = 'z';
        observe(&wrong, options, buffer_view(&text));
        leaks_assert_equal(buffer_view(&right), buffer_view(&wrong));
    }
}

static void promise_1_a_right_and_a_wrong_next_byte_look_alike(void **state)
{
    (void)state;
    /* No mask's fill occurs in the secret, so every masked byte shows as changed. */
    LEAKS_TEXT(value);
    buffer_append_text(&value, "ghp_");
    leaks_append_random(&value, "abcdefghijklmnopqrstuvwxy", 48);
    SCOPED(leaks_free) struct leaks *leaks = leaks_new(buffer_view(&value), MATCHER_SHARED);

    for (size_t start = 0; start < leaks->value.length; start++) {
        for (size_t end = start + 1; end <= leaks->value.length; end++) {
            /* The byte that completes a block tests a guess of all sixteen. */
            if (end % 16 != 4 || end - start < 16)
                assert_guesses_look_alike(leaks, slice_drop(slice_take(leaks->value, end), start));
        }
    }
}

static void promise_1_base64_tests_every_bit_of_a_block(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("0", 15);
    for (size_t shift = 0; shift < 3; shift++) {
        for (size_t bit = 0; bit < 128; bit++) {
            LEAKS_TEXT(bytes);
            LEAKS_TEXT(text);
            buffer_printf(&bytes, "%.*s%.16s", (int)shift, "::", leaks->value.data);
            char *victim = buffer_bytes(&bytes) + shift + bit / 8;
            *victim = (char)(*victim ^ 1 << bit % 8);
            base64_encode(&text, buffer_view(&bytes));
            assert_int_equal(scan_text(&leaks->rules, buffer_view(&text)), SCAN_CLEAN);
        }
    }
}

static void only_a_trailing_run_is_held_back(void **state)
{
    (void)state;
    static const char *const CASES[][2] = {
        {"data: word\n\n", ""},
        {"data: word\r\n\r\n", ""},
        {"{\"a\":1}\n", ""},
        {"{\"a\":\"sk-a%2\\u00", "sk-a%2\\u00"},
        {"a QUJD\r\nREVG\n", "QUJD\r\nREVG\n"},
        {"a: QUJD\n  REVG\n  ", "QUJD\n  REVG\n  "},
        {"a: QUJD\\n  REVG", "QUJD\\n  REVG"},
        {"QUJD  REVG", "REVG"},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        SCOPED(guard_free) struct guard *guard = guard_new(&(struct guard_options){0});
        LEAKS_TEXT(output);
        assert_int_equal(leaks_push(guard, slice_of(CASES[i][0]), GUARD_FLOWING, &output),
                         GUARD_HUNGRY);
        assert_string_equal(CASES[i][0] + buffer_length(&output), CASES[i][1]);
        assert_int_equal(guard_holds_back(guard), CASES[i][1][0] != '\0');
        assert_int_equal(leaks_push(guard, SLICE(""), GUARD_SILENCE, &output), GUARD_HUNGRY);
        assert_string_equal(buffer_string(&output), CASES[i][0]);
    }
}

static void matching_goes_on_across_a_silence(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("ghp_", 20);
    SCOPED(guard_free)
    struct guard *guard = guard_new(&(struct guard_options){.rules = leaks->rules});
    LEAKS_TEXT(output);
    assert_int_equal(leaks_push(guard, slice_take(leaks->value, 12), GUARD_SILENCE, &output),
                     GUARD_HUNGRY);
    assert_int_equal(leaks_push(guard, slice_drop(leaks->value, 12), GUARD_FLOWING, &output),
                     GUARD_LEAK);
    assert_int_equal(buffer_length(&output), 12);
}

static void no_split_lets_a_byte_of_a_secret_out(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("sk-proj-", 156);
    for (int round = 0; round < 40; round++) {
        LEAKS_TEXT(body);
        LEAKS_TEXT(output);
        size_t before = round % 2 ? leaks_random(3000) : 128 * 1024 - leaks_random(200);
        leaks_append_random(&body, LEAKS_ALNUM, before);
        buffer_append(&body, leaks->value);
        leaks_append_random(&body, LEAKS_ALNUM, 3000);
        size_t piece_max = round % 2 ? 30 : 1 << 30;

        struct guard_options options = {.rules = leaks->rules};
        assert_int_equal(leaks_run(options, buffer_view(&body), piece_max, &output).status,
                         GUARD_LEAK);
        assert_in_range(buffer_length(&output), 0, before);
        options.mode = GUARD_MASK_OUTBOUND;
        assert_int_equal(leaks_run(options, buffer_view(&body), piece_max, &output).status,
                         GUARD_DONE);
        memcpy(buffer_bytes(&body) + before, buffer_bytes(&leaks->placeholder),
               leaks->value.length);
        leaks_assert_equal(buffer_view(&output), buffer_view(&body));
    }
}

static void long_pieces_hide_nothing_where_they_meet(void **state)
{
    (void)state;
    enum {
        PIECE = 10000
    };
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("0", 15);
    for (size_t start = PIECE - 20; start < PIECE + 1100; start++) {
        LEAKS_TEXT(body);
        LEAKS_TEXT(output);
        buffer_printf(&body, "%*s%.16s%*s", (int)start, "", leaks->value.data, 2 * PIECE, "");
        SCOPED(guard_free)
        struct guard *guard =
            guard_new(&(struct guard_options){.rules = leaks->rules, .mode = GUARD_MASK_INBOUND});
        struct slice all = buffer_view(&body);
        assert_int_equal(leaks_push(guard, slice_take(all, PIECE), GUARD_FLOWING, &output),
                         GUARD_HUNGRY);
        assert_int_equal(leaks_push(guard, slice_drop(all, PIECE), GUARD_END, &output), GUARD_DONE);
        memcpy(buffer_bytes(&body) + start, buffer_bytes(&leaks->placeholder), 16);
        leaks_assert_equal(buffer_view(&output), all);
    }
}

static void promise_8_a_held_body_is_charged(void **state)
{
    (void)state;
    struct budget budget = {.limit = 4096};
    struct guard_options options = {.whole = true, .budget = &budget};
    LEAKS_TEXT(body);
    LEAKS_TEXT(output);
    leaks_append_random(&body, NULL, 8192);
    assert_int_equal(leaks_run(options, buffer_view(&body), 100, &output).status, GUARD_OVERLOADED);
    assert_int_equal(budget.used, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(promise_4_the_guard_agrees_with_a_naive_reference),
        cmocka_unit_test(promise_1_a_right_and_a_wrong_next_byte_look_alike),
        cmocka_unit_test(promise_1_base64_tests_every_bit_of_a_block),
        cmocka_unit_test(only_a_trailing_run_is_held_back),
        cmocka_unit_test(matching_goes_on_across_a_silence),
        cmocka_unit_test(no_split_lets_a_byte_of_a_secret_out),
        cmocka_unit_test(long_pieces_hide_nothing_where_they_meet),
        cmocka_unit_test(promise_8_a_held_body_is_charged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The small parts that all else rests on: slices, buffers, budgets and encodings of text. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "proxy/base/text.h"
#include "tokenizer/base/budget.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/base/json_writer.h"

enum {
    TEXT_MAX = 1024
};

static void expect(void (*write)(struct buffer *, struct slice), const char *text,
                   const char *wanted)
{
    SCOPED(buffer_release) struct buffer out = BUFFER_UP_TO(TEXT_MAX);
    write(&out, slice_of(text));
    assert_string_equal(buffer_string(&out), wanted);
}

static void a_number_is_digits_up_to_its_limit(void **state)
{
    (void)state;
    static const char *const bad[] = {"", "+1", "-1", " 1", "1a", "18446744073709551616"};
    uint64_t number = 0;
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(slice_to_number(slice_of(bad[i]), UINT64_MAX, &number));
    assert_false(slice_to_number(SLICE("7"), 6, &number));
    assert_true(slice_to_number(SLICE("18446744073709551615"), UINT64_MAX, &number));
    assert_true(number == UINT64_MAX);
}

static void a_slice_never_reaches_past_its_end(void **state)
{
    (void)state;
    char string[4];
    assert_int_equal(slice_take(SLICE("ab"), 3).length, 2);
    assert_int_equal(slice_drop(SLICE("ab"), 3).length, 0);
    assert_int_equal(slice_find(slice_take(SLICE("abc"), 2), SLICE("bc")), 2);
    assert_false(slice_ends_with(SLICE("b"), SLICE("ab")));
    assert_false(slice_to_string(SLICE("abcd"), string, sizeof string));
    assert_false(slice_to_string(SLICE("a\0b"), string, sizeof string));
}

static void a_buffer_is_a_queue_whatever_its_memory_does(void **state)
{
    (void)state;
    SCOPED(buffer_release) struct buffer queue = BUFFER_UP_TO(TEXT_MAX);
    unsigned char next_in = 0;
    unsigned char next_out = 0;
    for (size_t round = 0; round < 500; round++) {
        for (size_t n = round * 37 % 700; n && buffer_length(&queue) < TEXT_MAX; n--)
            buffer_append_byte(&queue, (char)next_in++);
        struct slice front = slice_take(buffer_view(&queue), round * 53 % 600);
        for (size_t i = 0; i < front.length; i++)
            assert_int_equal((unsigned char)front.data[i], next_out++);
        buffer_drain(&queue, front.length);
    }
    assert_false(queue.failed);
}

static void a_buffer_past_its_cap_takes_nothing_more(void **state)
{
    (void)state;
    SCOPED(buffer_release) struct buffer out = BUFFER_UP_TO(4);
    buffer_append_text(&out, "abc");
    buffer_append_text(&out, "de");
    buffer_append_byte(&out, 'f');
    assert_true(out.failed);
    assert_int_equal(buffer_length(&out), 3);
    assert_string_equal(buffer_string(&out), "");
    buffer_clear(&out);
    buffer_printf(&out, "%d", 1234);
    assert_string_equal(buffer_string(&out), "1234");
}

static void a_budget_gives_all_or_nothing(void **state)
{
    (void)state;
    struct budget budget = {.limit = 10};
    assert_true(budget_take(&budget, 6));
    assert_false(budget_take(&budget, 5));
    assert_false(budget_take(&budget, SIZE_MAX));
    budget_return(&budget, 1);
    assert_true(budget_take(&budget, 5));
}

static void a_charge_grows_by_what_is_newly_due(void **state)
{
    (void)state;
    struct budget budget = {.limit = 10};
    size_t charged = 0;
    assert_true(budget_charge_up_to(&budget, &charged, 6));
    assert_true(budget_charge_up_to(&budget, &charged, 2));
    assert_false(budget_charge_up_to(&budget, &charged, 11));
    assert_int_equal(charged, 6);
    assert_true(budget_charge_up_to(&budget, &charged, 10));
    assert_false(budget_take(&budget, 1));
}

static void encodings_go_there_and_back(void **state)
{
    (void)state;
    static const char *const pairs[][2] = {{"a", "YQ=="}, {"ab", "YWI="}, {"\xfb\xff\xfe", "+//+"}};
    SCOPED(buffer_release) struct buffer out = BUFFER_UP_TO(TEXT_MAX);
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        expect(base64_encode, pairs[i][0], pairs[i][1]);
        assert_true(base64_decode(&out, slice_of(pairs[i][1])));
        assert_false(base64_decode(&out, SLICE("YWJj!A==")));
        assert_string_equal(buffer_string(&out), pairs[i][0]);
        buffer_clear(&out);
    }
    expect(hex_encode, "\x01\xab", "01ab");
    expect(percent_decode, "%41%2f+%4%", "A/+%4%");
    percent_encode(&out, SLICE("a~/ &\xff"), "/");
    assert_string_equal(buffer_string(&out), "a~/%20%26%FF");
}

static void only_the_shortest_form_of_a_character_is_utf8(void **state)
{
    (void)state;
    static const char *const bad[] = {"\x80",         "\xc0\xaf",         "\xe0\x80\xaf",
                                      "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe2\x82"};
    uint32_t code = 0;
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_int_equal(utf8_decode(slice_of(bad[i]), &code), 0);
    assert_int_equal(utf8_decode(SLICE("\xf4\x8f\xbf\xbf"), &code), 4);
    assert_int_equal(code, 0x10ffff);
}

static void foreign_text_stays_text(void **state)
{
    (void)state;
    expect(json_append_string, "\"\\\n\x1b\xff\xe2\x80\xa8",
           "\"\\\"\\\\\\n\\u001b\\ufffd\\u2028\"");
    expect(text_append_printable, "\xc3\xa9\x1b[\xc2\x9b", "\xc3\xa9\\x1b[\\xc2\\x9b");
    expect(text_append_shell_word, "a.test/b", "a.test/b");
    expect(text_append_shell_word, "", "''");
    expect(text_append_shell_word, "$(a)'*", "'$(a)'\\''*'");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_number_is_digits_up_to_its_limit),
        cmocka_unit_test(a_slice_never_reaches_past_its_end),
        cmocka_unit_test(a_buffer_is_a_queue_whatever_its_memory_does),
        cmocka_unit_test(a_buffer_past_its_cap_takes_nothing_more),
        cmocka_unit_test(a_budget_gives_all_or_nothing),
        cmocka_unit_test(a_charge_grows_by_what_is_newly_due),
        cmocka_unit_test(encodings_go_there_and_back),
        cmocka_unit_test(only_the_shortest_form_of_a_character_is_utf8),
        cmocka_unit_test(foreign_text_stays_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "proxy/ipc/wire.h"

#define MESSAGE(name) SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(1024)

struct sample {
    unsigned number;
    bool flag;
    char array[4];
    char *text, *absent;
    struct text_list list;
    struct secret *secret;
    cJSON *tree;
};

static void sample_release(struct sample *sample)
{
    free(sample->text);
    free(sample->absent);
    text_list_clear(&sample->list);
    secret_free(&sample->secret);
    json_free(&sample->tree);
}

static bool pass_sample(struct wire wire, struct sample *sample)
{
    WIRE_NUMBER(&wire, sample->number, 7);
    wire_flag(&wire, &sample->flag);
    wire_array(&wire, sample->array, sizeof sample->array);
    wire_text(&wire, &sample->text, 8);
    wire_text(&wire, &sample->absent, 8);
    wire_list(&wire, &sample->list, 2, 3);
    wire_secret(&wire, &sample->secret);
    wire_json(&wire, &sample->tree, 16);
    return wire_is_sound(&wire);
}

static void write_sample(struct buffer *message)
{
    SCOPED(sample_release)
    struct sample sample = {7,
                            true,
                            "abc",
                            calloc(1, 1),
                            .secret = secret_new(SLICE("a\0b\xff")),
                            .tree = cJSON_Parse("{\"a\":\"b\"}")};
    assert_true(text_list_append(&sample.list, "one") && text_list_append(&sample.list, "two"));
    assert_true(pass_sample((struct wire){.out = message}, &sample));
}

static bool is_sample(struct slice message)
{
    SCOPED(sample_release) struct sample sample = {0};
    return pass_sample((struct wire){.in = message}, &sample);
}

static void what_is_written_reads_back(void **state)
{
    (void)state;
    MESSAGE(message);
    write_sample(&message);
    SCOPED(sample_release) struct sample sample = {0};
    assert_true(pass_sample((struct wire){.in = buffer_view(&message)}, &sample));
    assert_int_equal(sample.number, 7);
    assert_true(sample.flag);
    assert_string_equal(sample.array, "abc");
    assert_string_equal(sample.text, "");
    assert_null(sample.absent);
    assert_int_equal(sample.list.count, 2);
    assert_string_equal(sample.list.items[1], "two");
    assert_true(secret_equal_bytes(sample.secret, SLICE("a\0b\xff")));
    assert_string_equal(cJSON_GetStringValue(sample.tree->child), "b");
}

static void a_message_must_end_where_its_fields_do(void **state)
{
    (void)state;
    MESSAGE(message);
    write_sample(&message);
    for (size_t length = 0; length < buffer_length(&message); length++)
        assert_false(is_sample(slice_take(buffer_view(&message), length)));
    buffer_append_byte(&message, '\0');
    assert_false(is_sample(buffer_view(&message)));
}

static void a_number_past_its_bound_is_zero_and_so_is_the_rest(void **state)
{
    (void)state;
    const uint64_t numbers[] = {8, 1};
    struct wire wire = {.in = {(const char *)numbers, sizeof numbers}};
    assert_int_equal(wire_number(&wire, 0, 7), 0);
    assert_int_equal(wire_number(&wire, 0, 7), 0);
    assert_false(wire_is_sound(&wire));
}

static struct wire reader_of(struct buffer *message, struct slice bytes)
{
    buffer_clear(message);
    wire_slice(&(struct wire){.out = message}, &bytes, SIZE_MAX);
    return (struct wire){.in = buffer_view(message)};
}

static bool fits_an_array(struct slice bytes)
{
    MESSAGE(message);
    struct wire wire = reader_of(&message, bytes);
    char array[4] = "";
    wire_array(&wire, array, sizeof array);
    return wire_is_sound(&wire);
}

static void a_text_has_one_terminator_within_its_bound(void **state)
{
    (void)state;
    assert_true(fits_an_array(SLICE("abc\0")));
    assert_true(fits_an_array(SLICE("\0")));
    assert_false(fits_an_array(SLICE("")));
    assert_false(fits_an_array(SLICE("abc")));
    assert_false(fits_an_array(SLICE("a\0c\0")));
    assert_false(fits_an_array(SLICE("abcd\0")));
}

static void a_list_is_bounded_in_count_and_length(void **state)
{
    (void)state;
    MESSAGE(message);
    SCOPED(text_list_clear) struct text_list list = {0};
    assert_true(text_list_append(&list, "one") && text_list_append(&list, "two"));
    wire_list(&(struct wire){.out = &message}, &list, 2, 3);
    static const size_t bounds[][2] = {{2, 3}, {1, 3}, {2, 2}};
    for (size_t i = 0; i < COUNT_OF(bounds); i++) {
        struct wire wire = {.in = buffer_view(&message)};
        text_list_clear(&list);
        wire_list(&wire, &list, bounds[i][0], bounds[i][1]);
        assert_int_equal(wire_is_sound(&wire), i == 0);
    }
}

static void a_secret_or_a_tree_must_parse(void **state)
{
    (void)state;
    MESSAGE(message);
    SCOPED(sample_release) struct sample sample = {0};
    struct wire wire = reader_of(&message, SLICE("!!!!"));
    wire_secret(&wire, &sample.secret);
    assert_false(wire_is_sound(&wire));
    wire = reader_of(&message, SLICE("{"));
    wire_json(&wire, &sample.tree, 16);
    assert_false(wire_is_sound(&wire));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_written_reads_back),
        cmocka_unit_test(a_message_must_end_where_its_fields_do),
        cmocka_unit_test(a_number_past_its_bound_is_zero_and_so_is_the_rest),
        cmocka_unit_test(a_text_has_one_terminator_within_its_bound),
        cmocka_unit_test(a_list_is_bounded_in_count_and_length),
        cmocka_unit_test(a_secret_or_a_tree_must_parse),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

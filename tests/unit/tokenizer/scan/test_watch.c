/* Values that are looked for beside the shared index. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <zlib.h>

#include "tests/unit/support/bodies.h"
#include "tokenizer/base/encode.h"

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

/* A worker's present matcher, and all that its entry points to. */
struct present {
    const struct matcher *matcher;
    struct matcher *owned;
    char *name, *placeholder;
    struct secret *value;
};

static void present_release(struct present *present)
{
    matcher_free(&present->owned);
    free(present->name);
    free(present->placeholder);
    secret_free(&present->value);
}

/* The old one is freed first, so that the new one tends to get its address. */
static void switch_to(struct present *present, struct slice value)
{
    present_release(present);
    present->name = strdup("KEY");
    present->placeholder = strdup("coatcheck12345678");
    present->value = secret_new(value);
    const struct matcher_entry entry = {.name = present->name,
                                        .value = present->value,
                                        .placeholder = slice_of(present->placeholder)};
    present->matcher = present->owned = matcher_new(&entry, value.length > 0, MATCHER_SHARED);
}

static void read_name(void *context, const struct finding *finding)
{
    (void)context;
    assert_true(!finding->name || strcmp(finding->name, "KEY") == 0);
}

/* Stored, so that a place in the text is a place in the result too. */
static void append_stored_gzip(struct buffer *out, struct slice text)
{
    z_stream stream = {.next_in = (unsigned char *)text.data, .avail_in = (unsigned)text.length};
    assert_int_equal(deflateInit2(&stream, 0, Z_DEFLATED, GZIP_WINDOW, 8, 0), Z_OK);
    stream.avail_out = (unsigned)text.length + 100;
    stream.next_out = (unsigned char *)buffer_reserve(out, stream.avail_out);
    assert_int_equal(deflate(&stream, Z_FINISH), Z_STREAM_END);
    buffer_commit(out, stream.total_out);
    deflateEnd(&stream);
}

/* In random pieces, with a new matcher of `value` before each. */
static enum guard_status push_switching(struct guard *guard, struct present *present,
                                        struct slice value, struct slice text, struct buffer *out)
{
    enum guard_status status = GUARD_HUNGRY;
    size_t most = (size_t)8 << leaks_random(10);
    while (status == GUARD_HUNGRY && text.length) {
        struct slice piece = slice_take(text, 1 + leaks_random(most));
        text = slice_drop(text, piece.length);
        switch_to(present, value);
        status = leaks_push(guard, piece, leaks_random(4) ? GUARD_FLOWING : GUARD_MORE, out);
    }
    return status;
}

static void promise_4_a_value_that_is_added_in_the_middle_of_itself_does_not_leave(void **state)
{
    (void)state;
    for (int round = 0; round < 300; round++) {
        SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("0", 15);
        LEAKS_TEXT(text);
        LEAKS_TEXT(packed);
        LEAKS_TEXT(encoded);
        LEAKS_TEXT(output);
        bodies_append_prose(&text, leaks->value, 3000);
        append_stored_gzip(&packed, buffer_view(&text));
        struct slice body = buffer_view(round % 3 ? &packed : &text);
        size_t split = slice_find(body, leaks->value) + leaks_random(16);
        /* With no label, it is a container within a container. */
        if (round % 3 == 2) {
            base64_encode(&encoded, body);
            body = buffer_view(&encoded);
            split = split * 4 / 3;
        }

        SCOPED(present_release) struct present present = {0};
        const struct watch watch = {.shared = &present.matcher};
        const struct guard_options options = {
            .rules = {.watch = &watch, .sink.report = read_name},
            .codings = round % 3 == 1 ? SLICE("gzip") : SLICE(""),
        };
        SCOPED(guard_free) struct guard *guard = guard_new(&options);
        assert_int_equal(
            push_switching(guard, &present, SLICE(""), slice_take(body, split), &output),
            GUARD_HUNGRY);
        (void)push_switching(guard, &present, leaks->value, slice_drop(body, split), &output);
        assert_int_equal(leaks_push(guard, SLICE(""), GUARD_END, &output), GUARD_LEAK);
        assert_in_range(buffer_length(&output), 0, split);
    }
}

static void a_run_that_was_clean_is_judged_again_by_a_new_matcher(void **state)
{
    (void)state;
    LEAKS_TEXT(run);
    LEAKS_TEXT(output);
    leaks_append_random(&run, "k", 10000);
    SCOPED(present_release) struct present present = {0};
    const struct watch watch = {.shared = &present.matcher};
    SCOPED(guard_free)
    struct guard *guard = guard_new(&(struct guard_options){.rules.watch = &watch});
    switch_to(&present, SLICE(""));
    assert_int_equal(leaks_push(guard, buffer_view(&run), GUARD_FLOWING, &output), GUARD_HUNGRY);
    switch_to(&present, slice_take(buffer_view(&run), 24));
    assert_int_equal(leaks_push(guard, buffer_view(&run), GUARD_FLOWING, &output), GUARD_LEAK);
}

static void promise_1_a_mask_is_finished_though_its_value_is_removed(void **state)
{
    (void)state;
    for (int round = 0; round < 200; round++) {
        SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("0", 31 + leaks_random(3000));
        LEAKS_TEXT(text);
        LEAKS_TEXT(packed);
        LEAKS_TEXT(output);
        bodies_append_prose(&text, leaks->value, 3000);
        append_stored_gzip(&packed, buffer_view(&text));
        struct slice body = buffer_view(round % 2 ? &packed : &text);
        size_t split = slice_find(body, leaks->value) + 16 + leaks_random(leaks->value.length - 15);

        SCOPED(present_release) struct present present = {0};
        const struct watch watch = {.shared = &present.matcher};
        const struct guard_options options = {
            .rules = {.watch = &watch, .sink.report = read_name},
            .mode = GUARD_MASK_OUTBOUND,
            .codings = round % 2 ? SLICE("gzip") : SLICE(""),
        };
        SCOPED(guard_free) struct guard *guard = guard_new(&options);
        (void)push_switching(guard, &present, leaks->value, slice_take(body, split), &output);
        (void)push_switching(guard, &present, SLICE(""), slice_drop(body, split), &output);
        assert_int_equal(leaks_push(guard, SLICE(""), GUARD_END, &output), GUARD_DONE);
        memset(buffer_bytes(&text) + slice_find(buffer_view(&text), leaks->value), 'X',
               leaks->value.length);
        leaks_assert_equal(buffer_view(&output), buffer_view(&text));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_list_is_searched_even_by_a_guard_that_began_before_it),
        cmocka_unit_test(a_guess_at_a_short_value_is_not_confirmed),
        cmocka_unit_test(promise_4_a_value_that_is_added_in_the_middle_of_itself_does_not_leave),
        cmocka_unit_test(a_run_that_was_clean_is_judged_again_by_a_new_matcher),
        cmocka_unit_test(promise_1_a_mask_is_finished_though_its_value_is_removed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

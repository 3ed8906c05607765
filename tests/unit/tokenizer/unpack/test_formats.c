/* What particular formats ask of the guard: blocks, windows, packets and weak signatures. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tests/unit/support/bodies.h"
#include "tests/unit/support/wraps.h"

/* The secret lies in the second block, and the first ends in the middle of a piece. */
static void no_byte_of_a_later_block_leaves_before_its_verdict(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    static void (*const PACKERS[])(struct buffer *, struct slice) = {wraps_bzip2, wraps_lz4};
    static const size_t BLOCKS[] = {100000, 65536};
    for (size_t i = 0; i < COUNT_OF(PACKERS); i++) {
        LEAKS_TEXT(text);
        LEAKS_TEXT(first);
        LEAKS_TEXT(body);
        LEAKS_TEXT(output);
        leaks_append_random(&text, "ab", BLOCKS[i]);
        PACKERS[i](&first, buffer_view(&text));
        leaks_append_random(&text, "ab", 100);
        buffer_append(&text, leaks->value);
        leaks_append_random(&text, "ab", 60000);
        PACKERS[i](&body, buffer_view(&text));
        for (size_t piece_max = 10; piece_max <= 10000; piece_max *= 10) {
            struct leaks_run result =
                leaks_run(bodies_answer(leaks), buffer_view(&body), piece_max, &output);
            assert_int_equal(result.status, GUARD_LEAK);
            assert_in_range(buffer_length(&output), 1, buffer_length(&first) + 50);
        }
    }
}

/* Bytes that follow a cut stream make its range decoder give the symbols that it had read ahead. */
static void what_left_of_xz_holds_no_secret_however_it_is_continued(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    for (int round = 0; round < 100; round++) {
        LEAKS_TEXT(text);
        LEAKS_TEXT(body);
        LEAKS_TEXT(output);
        bodies_append_prose(&text, leaks->value, 2000);
        wraps_xz(&body, buffer_view(&text), 0);
        assert_int_equal(leaks_run(bodies_answer(leaks), buffer_view(&body), 1, &output).status,
                         GUARD_LEAK);
        leaks_append_random(&output, NULL, 100);
        assert_int_equal(bodies_run(bodies_answer(leaks), &output, LARGE_PIECE), GUARD_DONE);
    }
}

static void a_pack_is_read_across_side_band_packets_of_any_size(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    for (int round = 0; round < 600; round++) {
        bool has_secret = leaks_random(2);
        LEAKS_TEXT(body);
        bodies_append_prose(&body, has_secret ? leaks->value : SLICE("nothing"), 600);
        wraps_apply(WRAP_GIT, &body);
        wraps_side_band(&body, (size_t)1 << leaks_random(10));
        buffer_clear(&leaks->findings);
        assert_int_equal(bodies_run(bodies_answer(leaks), &body, (size_t)1 << leaks_random(12)),
                         has_secret ? GUARD_LEAK : GUARD_DONE);
        if (!has_secret)
            assert_string_equal(buffer_string(&leaks->findings), "");
    }
}

static void a_window_is_charged_as_it_fills(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    static const char zeros[1 << 20];
    struct guard_options options = bodies_outbound(leaks);
    options.budget = &(struct budget){.limit = 4 << 20};
    LEAKS_TEXT(text);
    for (size_t mebibytes = 1; mebibytes <= 4; mebibytes += 3) {
        while (buffer_length(&text) < mebibytes << 20)
            buffer_append(&text, (struct slice){zeros, sizeof zeros});
        LEAKS_TEXT(body);
        wraps_xz(&body, buffer_view(&text), 8);
        assert_int_equal(bodies_run(options, &body, 500),
                         mebibytes == 1 ? GUARD_DONE : GUARD_OVERLOADED);
        assert_int_equal(options.budget->used, 0);
    }
}

static void a_magic_that_is_not_read_refuses_only_at_a_start(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    const struct slice magics[] = {
        SLICE("7z\xbc\xaf\x27\x1c"),     SLICE("Rar!\x1a\x07\0"),
        SLICE("Rar!\x1a\x07\1\0"),       SLICE("LZIP\1"),
        SLICE("MSCF\0\0\0\0"),           SLICE("\x1f\x9d\x90"),
        SLICE("\x89LZO\0\r\n\x1a\n"),    SLICE("\377DCB"),
        SLICE("\x02\x21\x4c\x18"),       SLICE("\x27\xb5\x2f\xfd"),
        SLICE("\x28\xb5\x2f\xfd\0\xb0"),
    };
    for (size_t i = 0; i < COUNT_OF(magics) * 20; i++) {
        for (size_t prefix = 0; prefix <= 1; prefix++) {
            LEAKS_TEXT(body);
            leaks_append_random(&body, "e", prefix);
            buffer_append(&body, magics[i % COUNT_OF(magics)]);
            buffer_append(&body, SLICE("\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"));
            static const enum wrap AROUND[] = {WRAP_TAR, WRAP_XZ, WRAP_MULTIPART};
            if (leaks_random(4))
                wraps_apply(AROUND[leaks_random(COUNT_OF(AROUND))], &body);
            assert_int_equal(
                bodies_run(bodies_outbound(leaks), &body, (size_t)1 << leaks_random(10)),
                prefix ? GUARD_DONE : GUARD_UNSCANNABLE);
        }
    }
}

static void text_that_looks_like_a_container_keeps_no_event_waiting(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    static const char *const WORDS[] = {"x^",       "x^2 + y^2", "BZh91AY&SY", "H4sIAAAAAAAAA",
                                        "eJzLSM",   "PACK",      "ustar",      "/Td6WFoAAA",
                                        "KLUv/QBY", "hC"};
    struct guard_options options = bodies_answer(leaks);
    SCOPED(guard_free) struct guard *guard = guard_new(&options);
    for (int round = 0; round < 5000; round++) {
        LEAKS_TEXT(event);
        LEAKS_TEXT(output);
        buffer_printf(&event, "data: {\"text\":\"%s", WORDS[leaks_random(COUNT_OF(WORDS))]);
        leaks_append_random(&event, LEAKS_ALNUM " ", leaks_random(12));
        buffer_append_text(&event, leaks_random(2) ? "\"}\n\n" : "\"}\r\n\r\n");
        assert_int_equal(leaks_push(guard, buffer_view(&event), GUARD_FLOWING, &output),
                         GUARD_HUNGRY);
        leaks_assert_equal(buffer_view(&output), buffer_view(&event));
    }
}

static void a_pause_in_a_coded_response_releases_no_half_block(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    LEAKS_TEXT(text);
    LEAKS_TEXT(body);
    LEAKS_TEXT(output);
    buffer_append(&text, leaks->value);
    leaks_append_random(&text, LEAKS_ALNUM, 20000);
    wraps_bzip2(&body, buffer_view(&text));
    buffer_clear(&text);
    wraps_deflate(&text, buffer_view(&body), GZIP_WINDOW, 1);
    struct guard_options options = bodies_answer(leaks);
    options.codings = SLICE("gzip");
    SCOPED(guard_free) struct guard *guard = guard_new(&options);
    struct slice most = slice_take(buffer_view(&text), buffer_length(&text) - 100);
    assert_int_equal(leaks_push(guard, most, GUARD_SILENCE, &output), GUARD_HUNGRY);
    assert_int_equal(buffer_length(&output), 0);
}

/* In x86-64 code, this ends a comparison with 0x2fffd. To zlib it opens a long stored block. */
static void repeated_false_starts_are_not_nesting(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    LEAKS_TEXT(body);
    for (int i = 0; i < 1000; i++) {
        leaks_append_random(&body, "\xff\x48\x8b", 150);
        buffer_append(&body, SLICE("\x78\1\0\0\xfd\xff\2\0"));
    }
    assert_int_equal(bodies_run(bodies_outbound(leaks), &body, LARGE_PIECE), GUARD_DONE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_byte_of_a_later_block_leaves_before_its_verdict),
        cmocka_unit_test(what_left_of_xz_holds_no_secret_however_it_is_continued),
        cmocka_unit_test(a_pack_is_read_across_side_band_packets_of_any_size),
        cmocka_unit_test(a_window_is_charged_as_it_fills),
        cmocka_unit_test(a_magic_that_is_not_read_refuses_only_at_a_start),
        cmocka_unit_test(text_that_looks_like_a_container_keeps_no_event_waiting),
        cmocka_unit_test(a_pause_in_a_coded_response_releases_no_half_block),
        cmocka_unit_test(repeated_false_starts_are_not_nesting),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

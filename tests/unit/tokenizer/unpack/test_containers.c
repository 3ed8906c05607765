/* The guard on bodies that hold containers. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "tests/unit/support/bodies.h"
#include "tests/unit/support/wraps.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/scan/body_scan.h"

static void wrap_at_random(struct buffer *body)
{
    for (size_t depth = 1 + leaks_random(6); depth > 0; depth--) {
        wraps_apply((enum wrap)leaks_random(WRAP_BASE64), body);
        if (!leaks_random(4))
            wraps_apply(WRAP_BASE64, body);
        if (!leaks_random(4))
            wraps_apply(WRAP_MULTIPART, body);
    }
}

static void random_nestings_are_refused_only_with_a_secret(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    for (int round = 0; round < 1500; round++) {
        bool has_secret = leaks_random(2);
        bool is_large = round % 50 == 0;
        LEAKS_TEXT(body);
        bodies_append_prose(&body, has_secret ? leaks->value : SLICE("nothing"),
                            is_large ? 400000 : 300);
        wrap_at_random(&body);

        struct guard_options options = bodies_outbound(leaks);
        options.mode = leaks_random(2) ? GUARD_MASK_OUTBOUND : GUARD_REFUSE_OUTBOUND;
        if (!leaks_random(3))
            options = bodies_answer(leaks);
        if (!leaks_random(4)) {
            wraps_apply(WRAP_GZIP, &body);
            options.codings = SLICE("gzip");
        }
        options.whole = buffer_length(&body) <= GUARD_WHOLE_MAX && leaks_random(2);
        buffer_clear(&leaks->findings);
        size_t piece_max = is_large ? LARGE_PIECE : (size_t)1 << leaks_random(12);
        assert_int_equal(bodies_run(options, &body, piece_max),
                         has_secret ? GUARD_LEAK : GUARD_DONE);
        if (!has_secret)
            assert_string_equal(buffer_string(&leaks->findings), "");
    }
}

/* Zstd gives nothing of a block until its end, yet the bytes before that hold its literals. */
static void no_byte_of_a_zstd_block_leaves_before_its_verdict(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    for (int round = 0; round < 4; round++) {
        LEAKS_TEXT(text);
        LEAKS_TEXT(body);
        LEAKS_TEXT(output);
        buffer_append(&text, leaks->value);
        leaks_append_random(&text, LEAKS_ALNUM, 100000);
        wraps_zstd(&body, buffer_view(&text));
        struct guard_options options = bodies_outbound(leaks);
        if (round) {
            buffer_clear(&text);
            wraps_deflate(&text, buffer_view(&body), GZIP_WINDOW, 1);
            options.codings = round > 1 ? SLICE("gzip") : SLICE("");
            options.mode = round > 2 ? GUARD_MASK_OUTBOUND : GUARD_REFUSE_OUTBOUND;
        }
        struct slice sent = buffer_view(round ? &text : &body);
        assert_int_equal(leaks_run(options, sent, 50, &output).status, GUARD_LEAK);
        assert_in_range(buffer_length(&output), 0, 200);
    }
}

static void what_left_before_a_refusal_holds_no_secret(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    for (int round = 0; round < 300; round++) {
        LEAKS_TEXT(body);
        LEAKS_TEXT(output);
        bodies_append_prose(&body, leaks->value, 2000);
        wrap_at_random(&body);
        assert_int_equal(leaks_run(bodies_outbound(leaks), buffer_view(&body), 200, &output).status,
                         GUARD_LEAK);
        assert_int_equal(bodies_run(bodies_outbound(leaks), &output, LARGE_PIECE), GUARD_DONE);
    }
}

static void a_large_archive_streams_in_fixed_memory(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    LEAKS_TEXT(body);
    leaks_append_random(&body, LEAKS_ALNUM, 6 << 20);
    wraps_apply(WRAP_ZSTD, &body);
    wraps_apply(WRAP_ZSTD, &body);
    wraps_apply(WRAP_BASE64, &body);
    struct guard_options options = bodies_outbound(leaks);
    options.budget = &(struct budget){.limit = 5 << 20};
    assert_int_equal(bodies_run(options, &body, LARGE_PIECE), GUARD_DONE);
    options.budget = &(struct budget){.limit = 100000};
    assert_int_equal(bodies_run(options, &body, LARGE_PIECE), GUARD_OVERLOADED);
    assert_int_equal(options.budget->used, 0);
}

static void a_finding_names_its_path_from_the_inside_out(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    LEAKS_TEXT(body);
    hex_encode(&body, leaks->value);
    wraps_apply(WRAP_ZIP, &body);
    wraps_apply(WRAP_TAR, &body);
    LEAKS_TEXT(packed);
    wraps_deflate(&packed, buffer_view(&body), GZIP_WINDOW, 9);
    wraps_apply(WRAP_BASE64, &packed);
    assert_int_equal(bodies_run(bodies_outbound(leaks), &packed, LARGE_PIECE), GUARD_LEAK);
    assert_string_equal(buffer_string(&leaks->findings), "secret:hex+zip+tar+gzip+base64 ");
}

static void a_container_past_the_depth_is_unscannable(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    for (enum wrap wrap = WRAP_GZIP; wrap < WRAP_ZLIB; wrap++) {
        LEAKS_TEXT(body);
        buffer_append_text(&body, "nothing");
        for (int depth = 0; depth < ARCHIVE_SCAN_DEPTH_MAX; depth++)
            wraps_apply(wrap, &body);
        assert_int_equal(bodies_run(bodies_outbound(leaks), &body, 500), GUARD_DONE);
        wraps_apply(wrap, &body);
        assert_int_equal(bodies_run(bodies_outbound(leaks), &body, 500), GUARD_UNSCANNABLE);
    }
}

static void a_body_that_expands_far_takes_many_steps(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    static const char zeros[1 << 20];
    LEAKS_TEXT(body);
    LEAKS_TEXT(output);
    for (int i = 0; i < 300; i++)
        wraps_zstd(&body, (struct slice){zeros, sizeof zeros});
    struct guard_options options = bodies_outbound(leaks);
    SCOPED(guard_free) struct guard *guard = guard_new(&options);
    struct slice input = buffer_view(&body);
    size_t steps = 1;
    enum guard_status status;
    while ((status = guard_step(guard, &input, GUARD_END, &output)) == GUARD_BUSY)
        steps++;
    assert_int_equal(status, GUARD_DONE);
    assert_true(steps > 1000);
}

static void damage_passes_with_one_finding_and_hides_no_later_container(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    for (int round = 0; round < 100; round++) {
        LEAKS_TEXT(text);
        LEAKS_TEXT(body);
        leaks_append_random(&text, "etaoin shr\n", 2000);
        for (int i = 0; i < 3; i++) {
            wraps_deflate(&body, buffer_view(&text), GZIP_WINDOW, 6);
            buffer_truncate(&body, buffer_length(&body) - 1 - leaks_random(500));
        }
        buffer_clear(&leaks->findings);
        assert_int_equal(bodies_run(bodies_outbound(leaks), &body, 300), GUARD_DONE);
        assert_string_equal(buffer_string(&leaks->findings), "unreadable_container:gzip ");

        buffer_truncate(&body, 100 + leaks_random(400));
        buffer_append(&text, leaks->value);
        wraps_deflate(&body, buffer_view(&text), GZIP_WINDOW, 6);
        assert_int_equal(bodies_run(bodies_outbound(leaks), &body, 300), GUARD_LEAK);
    }
}

static void a_container_that_is_cut_short_does_not_hide_the_next(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    static const enum wrap CUT[] = {WRAP_GZIP, WRAP_ZIP, WRAP_TAR};
    for (size_t round = 0; round < 1500; round++) {
        LEAKS_TEXT(body);
        bodies_append_prose(&body, SLICE("nothing"), 1500);
        wraps_apply(CUT[round % COUNT_OF(CUT)], &body);
        buffer_truncate(&body, leaks_random(buffer_length(&body)));
        buffer_append_text(&body, "\r\n--edge\r\n\r\n");

        LEAKS_TEXT(text);
        LEAKS_TEXT(next);
        bodies_append_prose(&text, leaks->value, 1500);
        wraps_deflate(&next, buffer_view(&text), GZIP_WINDOW, 6);
        if (leaks_random(2))
            wraps_apply((enum wrap)leaks_random(WRAP_MULTIPART), &next);
        buffer_append(&body, buffer_view(&next));
        buffer_clear(&leaks->findings);
        assert_int_equal(bodies_run(bodies_outbound(leaks), &body, 300), GUARD_LEAK);
    }
}

/* Its one file has four bytes, so 508 zeros would fill the block. */
static void append_unended_tar(struct buffer *out, size_t zeros)
{
    LEAKS_TEXT(tar);
    buffer_append_text(&tar, "text");
    wraps_apply(WRAP_TAR, &tar);
    buffer_append(out, slice_take(buffer_view(&tar), buffer_length(&tar) - 1024 - 508 + zeros));
}

static void a_tar_needs_no_end_blocks(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    for (size_t zeros = 0; zeros <= 1024; zeros += 127) {
        LEAKS_TEXT(body);
        append_unended_tar(&body, zeros);
        assert_int_equal(bodies_run(bodies_outbound(leaks), &body, 300), GUARD_DONE);
        assert_string_equal(buffer_string(&leaks->findings), "");
    }
}

/* A pause releases all that is held, so nothing may wait unsearched for a tar's next header. */
static void a_container_after_an_unended_tar_is_searched_at_once(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    for (size_t zeros = 0; zeros <= 508; zeros += 127) {
        LEAKS_TEXT(body);
        LEAKS_TEXT(text);
        LEAKS_TEXT(output);
        append_unended_tar(&body, zeros);
        buffer_append_text(&body, "\r\n--edge\r\n\r\n");
        leaks_append_random(&text, "e", 200);
        buffer_append(&text, leaks->value);
        wraps_deflate(&body, buffer_view(&text), GZIP_WINDOW, 6);
        struct guard_options options = bodies_outbound(leaks);
        SCOPED(guard_free) struct guard *guard = guard_new(&options);
        assert_int_equal(leaks_push(guard, buffer_view(&body), GUARD_SILENCE, &output), GUARD_LEAK);
        assert_int_equal(buffer_length(&output), 0);
    }
}

static void only_zeros_may_pad_a_zip_entry(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    static const struct {
        size_t zeros;
        const char *sequel, *findings;
    } CASES[] = {
        {1, "PK\1\2", ""},
        {121, "PK\1\2", ""},
        {4096, "PK\1\2", ""},
        {4200, "PK\1\2", "unreadable_container:zip "},
        {121, "-PK\1\2", "unreadable_container:zip "},
    };
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        LEAKS_TEXT(body);
        buffer_append(&body, SLICE("PK\3\4\x14\0\0\0\0\0timecrc.\4\0\0\0\4\0\0\0\4\0\0\0nametext"));
        for (size_t zeros = 0; zeros < CASES[i].zeros; zeros++)
            buffer_append(&body, SLICE("\0"));
        buffer_append_text(&body, CASES[i].sequel);
        buffer_clear(&leaks->findings);
        assert_int_equal(bodies_run(bodies_outbound(leaks), &body, 30), GUARD_DONE);
        assert_string_equal(buffer_string(&leaks->findings), CASES[i].findings);
    }
}

/* A gzip header whose extra field takes the next 65,535 bytes. */
#define GREEDY_GZIP SLICE("\x1f\x8b\x08\4time\2\3\xff\xff")

static void two_cut_members_after_whole_ones_hide_nothing(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    LEAKS_TEXT(body);
    for (int i = 0; i < 3; i++)
        wraps_deflate(&body, SLICE("nothing"), GZIP_WINDOW, 6);
    buffer_append(&body, GREEDY_GZIP);
    buffer_append(&body, GREEDY_GZIP);
    LEAKS_TEXT(text);
    leaks_append_random(&text, "etaoin shr\n", 5000);
    buffer_append(&text, leaks->value);
    wraps_deflate(&body, buffer_view(&text), GZIP_WINDOW, 6);
    assert_int_equal(bodies_run(bodies_outbound(leaks), &body, 300), GUARD_LEAK);
}

static void fill_up_to(struct buffer *body, size_t length)
{
    leaks_append_random(body, "\xff", length - buffer_length(body));
}

/* The third cut member takes the last one's start. */
static void the_guard_goes_back_for_each_cut_member(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    LEAKS_TEXT(body);
    LEAKS_TEXT(text);
    buffer_append(&body, GREEDY_GZIP);
    buffer_append(&body, GREEDY_GZIP);
    fill_up_to(&body, 20000);
    buffer_append(&body, GREEDY_GZIP);
    fill_up_to(&body, 70000);
    leaks_append_random(&text, "etaoin shr\n", 5000);
    buffer_append(&text, leaks->value);
    wraps_deflate(&body, buffer_view(&text), GZIP_WINDOW, 6);
    fill_up_to(&body, 100000);
    assert_int_equal(bodies_run(bodies_outbound(leaks), &body, 1500), GUARD_LEAK);
}

static void going_back_counts_as_expansion(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    LEAKS_TEXT(text);
    for (int i = 0; i < 32; i++) {
        buffer_append(&text, GREEDY_GZIP);
        leaks_append_random(&text, "\xff", 32768);
    }
    LEAKS_TEXT(body);
    for (int mebibytes = 0; mebibytes < 1500; mebibytes++)
        wraps_zstd(&body, buffer_view(&text));
    assert_int_equal(bodies_run(bodies_outbound(leaks), &body, LARGE_PIECE), GUARD_UNSCANNABLE);
}

static void corrupted_nestings_pass_unchanged(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    size_t refusals = 0;
    for (int round = 0; round < 1500; round++) {
        LEAKS_TEXT(body);
        bodies_append_prose(&body, SLICE("nothing"), 300);
        for (int depth = 0; depth < 2; depth++) {
            wraps_apply((enum wrap)leaks_random(WRAP_BASE64), &body);
            buffer_bytes(&body)[leaks_random(buffer_length(&body))] = (char)leaks_random(256);
        }
        enum guard_status status = bodies_run(bodies_outbound(leaks), &body, 100);
        assert_true(status == GUARD_DONE || status == GUARD_UNSCANNABLE);
        refusals += status == GUARD_UNSCANNABLE;
    }
    /* Damage may happen to spell an encrypted entry, an unknown method or a huge window. */
    assert_in_range(refusals, 0, 30);
}

static void bare_magic_numbers_are_no_containers(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    static const char *const MAGICS[] = {
        "\x1f\x8b\x08\xe0", "PK\3\4\xff", "PACK", "ustar", "BZh9", "H4sI/"};
    LEAKS_TEXT(body);
    for (int i = 0; i < 20000; i++) {
        buffer_append_text(&body, MAGICS[leaks_random(COUNT_OF(MAGICS))]);
        leaks_append_random(&body, NULL, leaks_random(100));
    }
    assert_int_equal(bodies_run(bodies_outbound(leaks), &body, 5000), GUARD_DONE);
    assert_string_equal(buffer_string(&leaks->findings), "");
}

static void a_response_to_a_request_with_no_secret_is_not_unpacked(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    LEAKS_TEXT(body);
    buffer_append_text(&body, "nothing");
    for (int depth = 0; depth < 7; depth++)
        wraps_apply(WRAP_GZIP, &body);
    struct guard_options options = bodies_outbound(leaks);
    options.mode = GUARD_MASK_INBOUND;
    assert_int_equal(bodies_run(options, &body, 500), GUARD_DONE);
}

static void entries_side_by_side_are_not_nested(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    LEAKS_TEXT(body);
    for (int i = 0; i < 200; i++) {
        LEAKS_TEXT(entries);
        bodies_append_prose(&entries, SLICE("nothing"), 300);
        wraps_apply(WRAP_ZIP, &entries);
        buffer_append(&body, buffer_view(&entries));
    }
    assert_int_equal(bodies_run(bodies_outbound(leaks), &body, 100), GUARD_DONE);
    assert_string_equal(buffer_string(&leaks->findings), "");
}

static void silence_releases_every_byte_and_matching_goes_on(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    for (int round = 0; round < 200; round++) {
        bool has_secret = leaks_random(2);
        LEAKS_TEXT(body);
        LEAKS_TEXT(output);
        bodies_append_prose(&body, has_secret ? leaks->value : SLICE("nothing"), 300);
        wrap_at_random(&body);
        struct guard_options options = bodies_outbound(leaks);
        SCOPED(guard_free) struct guard *guard = guard_new(&options);
        enum guard_status status = GUARD_HUNGRY;
        for (struct slice rest = buffer_view(&body); rest.length && status == GUARD_HUNGRY;) {
            assert_int_equal(buffer_length(&output), buffer_length(&body) - rest.length);
            struct slice message = slice_take(rest, 1 + leaks_random(50));
            rest = slice_drop(rest, message.length);
            if (round % 2) {
                status = leaks_push(guard, message, GUARD_FLOWING, &output);
                message = SLICE("");
            }
            if (status == GUARD_HUNGRY)
                status = leaks_push(guard, message, GUARD_SILENCE, &output);
        }
        assert_int_equal(status, has_secret ? GUARD_LEAK : GUARD_HUNGRY);
    }
}

static void half_a_zstd_block_asks_for_no_release(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    LEAKS_TEXT(output);
    struct guard_options options = bodies_outbound(leaks);
    SCOPED(guard_free) struct guard *guard = guard_new(&options);
    assert_int_equal(leaks_push(guard, SLICE("word"), GUARD_FLOWING, &output), GUARD_HUNGRY);
    assert_true(guard_holds_back(guard));
    struct slice half = SLICE("\x28\xb5\x2f\xfd\0\0\x05\x10\0literals");
    assert_int_equal(leaks_push(guard, half, GUARD_FLOWING, &output), GUARD_HUNGRY);
    assert_false(guard_holds_back(guard));
}

static void false_starts_take_many_steps_and_hide_nothing(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("tok_", 40);
    static const char *const STARTS[] = {"H4sI", "UEsD", "BZh", "PK\3\4"};
    for (size_t i = 0; i < COUNT_OF(STARTS); i++) {
        LEAKS_TEXT(body);
        LEAKS_TEXT(output);
        while (buffer_length(&body) < 60000)
            buffer_append_text(&body, STARTS[i]);
        wraps_deflate(&body, leaks->value, GZIP_WINDOW, 6);
        struct guard_options options = bodies_outbound(leaks);
        SCOPED(guard_free) struct guard *guard = guard_new(&options);
        struct slice input = buffer_view(&body);
        assert_int_equal(guard_step(guard, &input, GUARD_END, &output), GUARD_BUSY);
        assert_int_equal(leaks_push(guard, input, GUARD_END, &output), GUARD_LEAK);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_nestings_are_refused_only_with_a_secret),
        cmocka_unit_test(no_byte_of_a_zstd_block_leaves_before_its_verdict),
        cmocka_unit_test(what_left_before_a_refusal_holds_no_secret),
        cmocka_unit_test(a_large_archive_streams_in_fixed_memory),
        cmocka_unit_test(a_finding_names_its_path_from_the_inside_out),
        cmocka_unit_test(a_container_past_the_depth_is_unscannable),
        cmocka_unit_test(a_body_that_expands_far_takes_many_steps),
        cmocka_unit_test(damage_passes_with_one_finding_and_hides_no_later_container),
        cmocka_unit_test(a_container_that_is_cut_short_does_not_hide_the_next),
        cmocka_unit_test(a_tar_needs_no_end_blocks),
        cmocka_unit_test(a_container_after_an_unended_tar_is_searched_at_once),
        cmocka_unit_test(only_zeros_may_pad_a_zip_entry),
        cmocka_unit_test(two_cut_members_after_whole_ones_hide_nothing),
        cmocka_unit_test(the_guard_goes_back_for_each_cut_member),
        cmocka_unit_test(going_back_counts_as_expansion),
        cmocka_unit_test(corrupted_nestings_pass_unchanged),
        cmocka_unit_test(bare_magic_numbers_are_no_containers),
        cmocka_unit_test(a_response_to_a_request_with_no_secret_is_not_unpacked),
        cmocka_unit_test(entries_side_by_side_are_not_nested),
        cmocka_unit_test(silence_releases_every_byte_and_matching_goes_on),
        cmocka_unit_test(half_a_zstd_block_asks_for_no_release),
        cmocka_unit_test(false_starts_take_many_steps_and_hide_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The guard on bodies that have content codings. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#define ZLIB_CONST
#include <brotli/encode.h>
#include <snappy-c.h>
#include <zlib.h>
#include <zstd.h>

#include "tests/unit/support/leaks.h"
#include "tokenizer/unpack/chain.h"

enum coding {
    GZIP,
    ZLIB,
    RAW,
    BROTLI,
    ZSTD,
    CODINGS
};

static const char *const NAMES[] = {"gzip", "deflate", "Deflate", "br", "zstd"};

/* Compresses a stream, and flushes after each write. */
struct packer {
    enum coding coding;
    z_stream zlib;
    BrotliEncoderState *brotli;
    ZSTD_CCtx *zstd;
};

static void packer_open(struct packer *packer, enum coding coding)
{
    static const int WINDOWS[] = {[GZIP] = 31, [ZLIB] = 15, [RAW] = -15};
    *packer = (struct packer){.coding = coding};
    if (coding == BROTLI) {
        packer->brotli = BrotliEncoderCreateInstance(NULL, NULL, NULL);
        BrotliEncoderSetParameter(packer->brotli, BROTLI_PARAM_QUALITY, 3);
    } else if (coding == ZSTD) {
        packer->zstd = ZSTD_createCCtx();
        ZSTD_CCtx_setParameter(packer->zstd, ZSTD_c_checksumFlag, (int)leaks_random(2));
    } else {
        assert_int_equal(deflateInit2(&packer->zlib, 1, Z_DEFLATED, WINDOWS[coding], 8, 0), Z_OK);
    }
}

/* The last write closes the packer. */
static void packer_write(struct packer *packer, struct buffer *out, struct slice text, bool last)
{
    size_t capacity = text.length * 2 + 1024;
    size_t room = capacity;
    uint8_t *next = (uint8_t *)buffer_reserve(out, capacity);
    const uint8_t *bytes = (const uint8_t *)text.data;
    if (packer->coding == BROTLI) {
        assert_true(BrotliEncoderCompressStream(
            packer->brotli, last ? BROTLI_OPERATION_FINISH : BROTLI_OPERATION_FLUSH, &text.length,
            &bytes, &room, &next, NULL));
    } else if (packer->coding == ZSTD) {
        ZSTD_inBuffer input = {bytes, text.length, 0};
        ZSTD_outBuffer output = {next, room, 0};
        assert_int_equal(
            ZSTD_compressStream2(packer->zstd, &output, &input, last ? ZSTD_e_end : ZSTD_e_flush),
            0);
        room -= output.pos;
    } else {
        packer->zlib.next_in = bytes;
        packer->zlib.avail_in = (uInt)text.length;
        packer->zlib.next_out = next;
        packer->zlib.avail_out = (uInt)room;
        assert_int_equal(deflate(&packer->zlib, last ? Z_FINISH : Z_SYNC_FLUSH),
                         last ? Z_STREAM_END : Z_OK);
        room = packer->zlib.avail_out;
    }
    buffer_commit(out, capacity - room);
    if (last) {
        BrotliEncoderDestroyInstance(packer->brotli);
        ZSTD_freeCCtx(packer->zstd);
        deflateEnd(&packer->zlib);
    }
}

static void pack(struct buffer *out, struct slice text, enum coding coding)
{
    struct packer packer;
    packer_open(&packer, coding);
    packer_write(&packer, out, text, true);
}

/* Applies random codings to `body`, and lists them in `names`. */
static void pack_stack(struct buffer *body, struct buffer *names, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        enum coding coding = (enum coding)leaks_random(CODINGS);
        struct buffer packed = BUFFER_UP_TO(body->limit);
        pack(&packed, buffer_view(body), coding);
        buffer_release(body);
        *body = packed;
        buffer_printf(names, "%s%s", i ? ", identity ," : "", NAMES[coding]);
    }
}

static enum guard_status status_of(const char *codings, struct slice body, struct leaks *leaks)
{
    LEAKS_TEXT(output);
    struct guard_options options = {.rules = leaks->rules, .codings = slice_of(codings)};
    return leaks_run(options, body, 7, &output).status;
}

static void promise_6_a_clean_body_goes_on_as_it_came(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("ghp_", 36);
    for (size_t round = 0; round < 120; round++) {
        LEAKS_TEXT(plain);
        LEAKS_TEXT(body);
        LEAKS_TEXT(names);
        LEAKS_TEXT(output);
        /* Some sizes fill a decoder's output exactly. */
        size_t size = round % 3 ? leaks_random(300000) : leaks_random(6) * CHAIN_PIECE_MAX;
        leaks_append_random(&plain, round % 2 ? "ab \n" : NULL, size);
        buffer_append(&body, buffer_view(&plain));
        pack_stack(&body, &names, round % 4 ? 1 : 1 + leaks_random(5));

        struct budget budget = {.limit = 256 << 20};
        struct guard_options options = {.rules = leaks->rules,
                                        .mode = (enum guard_mode)leaks_random(3),
                                        .codings = buffer_view(&names),
                                        .whole = buffer_length(&body) <= GUARD_WHOLE_MAX &&
                                                 leaks_random(2),
                                        .budget = &budget};
        struct leaks_run run =
            leaks_run(options, buffer_view(&body), (size_t)64 << leaks_random(14), &output);
        assert_int_equal(run.status, GUARD_DONE);
        assert_int_equal(run.decoded, options.mode == GUARD_MASK_OUTBOUND);
        leaks_assert_equal(buffer_view(&output), buffer_view(run.decoded ? &plain : &body));
        assert_int_equal(budget.used, 0);
    }
}

static void a_secret_is_refused_or_goes_on_decoded_and_masked(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("ghp_", 36);
    for (size_t round = 0; round < 60; round++) {
        LEAKS_TEXT(masked);
        LEAKS_TEXT(body);
        LEAKS_TEXT(names);
        LEAKS_TEXT(output);
        leaks_append_random(&body, "aaaaaaab ", leaks_random(200000));
        buffer_append(&masked, buffer_view(&body));
        buffer_append(&masked, buffer_view(&leaks->placeholder));
        buffer_append(&body, leaks->value);
        pack_stack(&body, &names, 1 + round % 3);

        struct guard_options options = {
            .rules = leaks->rules, .codings = buffer_view(&names), .whole = round % 2};
        assert_int_equal(leaks_run(options, buffer_view(&body), 5000, &output).status, GUARD_LEAK);
        for (options.mode = GUARD_MASK_OUTBOUND; options.mode <= GUARD_MASK_INBOUND;
             options.mode++) {
            struct leaks_run run =
                leaks_run(options, buffer_view(&body), options.whole ? 99 : 1 << 30, &output);
            assert_int_equal(run.status, GUARD_DONE);
            assert_true(run.decoded);
            leaks_assert_equal(buffer_view(&output), buffer_view(&masked));
        }
    }
}

static void events_stay_live_and_a_late_secret_cuts_the_stream(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("ghp_", 36);
    for (enum coding coding = GZIP; coding < CODINGS; coding++) {
        struct guard_options options = {
            .rules = leaks->rules, .mode = GUARD_MASK_INBOUND, .codings = slice_of(NAMES[coding])};
        SCOPED(guard_free) struct guard *guard = guard_new(&options);
        struct packer packer;
        LEAKS_TEXT(body);
        LEAKS_TEXT(output);
        packer_open(&packer, coding);
        for (int event = 0; event < 20; event++) {
            packer_write(&packer, &body, SLICE("data: {\"text\":\"hello\"}\n\n"), false);
            struct slice fresh = slice_drop(buffer_view(&body), buffer_length(&output));
            assert_int_equal(leaks_push(guard, fresh, GUARD_FLOWING, &output), GUARD_HUNGRY);
            leaks_assert_equal(buffer_view(&output), buffer_view(&body));
        }
        size_t sent = buffer_length(&body);
        packer_write(&packer, &body, slice_take(leaks->value, 19), false);
        size_t first = buffer_length(&body);
        assert_int_equal(
            leaks_push(guard, slice_drop(buffer_view(&body), sent), GUARD_FLOWING, &output),
            GUARD_HUNGRY);
        assert_true(guard_holds_back(guard));
        packer_write(&packer, &body, slice_drop(leaks->value, 19), true);
        assert_int_equal(
            leaks_push(guard, slice_drop(buffer_view(&body), first), GUARD_END, &output),
            GUARD_LEAK);
        assert_int_equal(buffer_length(&output), sent);
    }
}

static void assert_half_a_block_waits(size_t first_size)
{
    SCOPED(guard_free)
    struct guard *guard = guard_new(&(struct guard_options){.codings = SLICE("zstd")});
    struct packer packer;
    LEAKS_TEXT(text);
    LEAKS_TEXT(body);
    LEAKS_TEXT(output);
    leaks_append_random(&text, "ab ", first_size);
    packer_open(&packer, ZSTD);
    packer_write(&packer, &body, buffer_view(&text), false);
    size_t first = buffer_length(&body);
    buffer_clear(&text);
    leaks_append_random(&text, "cd ", 9000);
    packer_write(&packer, &body, buffer_view(&text), true);
    assert_int_equal(
        leaks_push(guard, slice_take(buffer_view(&body), first + 500), GUARD_SILENCE, &output),
        GUARD_HUNGRY);
    /* The next block's header, of three bytes, holds no data. */
    assert_in_range(buffer_length(&output), first, first + 3);
}

static void half_a_zstd_block_waits_even_through_silence(void **state)
{
    (void)state;
    assert_half_a_block_waits(1000);
    assert_half_a_block_waits(100000);
}

static void later_members_and_skipped_parts_are_scanned(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("ghp_", 36);
    LEAKS_TEXT(body);
    for (enum coding coding = GZIP; coding < CODINGS; coding += ZSTD) {
        LEAKS_TEXT(text);
        buffer_clear(&body);
        pack(&body, SLICE("one"), coding);
        pack(&body, SLICE(""), coding);
        assert_int_equal(status_of(NAMES[coding], buffer_view(&body), leaks), GUARD_DONE);
        leaks_append_random(&text, LEAKS_ALNUM, 2000);
        buffer_append(&text, leaks->value);
        pack(&body, buffer_view(&text), coding);
        assert_int_equal(status_of(NAMES[coding], buffer_view(&body), leaks), GUARD_LEAK);
    }

    buffer_clear(&body);
    buffer_append(&body, SLICE("\x50\x2a\x4d\x18\x28\0\0\0"));
    buffer_append(&body, buffer_view(&leaks->placeholder));
    assert_int_equal(status_of("zstd", buffer_view(&body), leaks), GUARD_DONE);
    memcpy(buffer_bytes(&body) + 8, leaks->value.data, leaks->value.length);
    assert_int_equal(status_of("zstd", buffer_view(&body), leaks), GUARD_LEAK);

    LEAKS_TEXT(output);
    LEAKS_TEXT(outer);
    buffer_clear(&body);
    buffer_append(&body, SLICE("\x1f\x8b\x08\x08\0\0\0\0\0\x03"));
    buffer_append(&body, leaks->value);
    struct guard_options options = {.rules = leaks->rules, .codings = SLICE("gzip")};
    assert_int_equal(leaks_run(options, buffer_view(&body), 1, &output).status, GUARD_LEAK);
    assert_int_equal(buffer_length(&output), 0);
    leaks_append_random(&body, LEAKS_ALNUM, 2000);
    pack(&outer, buffer_view(&body), BROTLI);
    assert_int_equal(status_of("gzip, br", buffer_view(&outer), leaks), GUARD_LEAK);
}

static void what_cannot_be_read_is_unscannable(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("ghp_", 36);
    for (enum coding coding = GZIP; coding < CODINGS; coding++) {
        LEAKS_TEXT(body);
        pack(&body, SLICE("some text, some text, some text"), coding);
        assert_int_equal(status_of(NAMES[coding], SLICE(""), leaks), GUARD_DONE);
        for (size_t cut = 1; cut < buffer_length(&body); cut++)
            assert_int_equal(status_of(NAMES[coding], slice_take(buffer_view(&body), cut), leaks),
                             GUARD_UNSCANNABLE);
        buffer_append_text(&body, "trailing text");
        assert_int_equal(status_of(NAMES[coding], buffer_view(&body), leaks), GUARD_UNSCANNABLE);
    }
    assert_int_equal(status_of("compress", SLICE("x"), leaks), GUARD_UNSCANNABLE);
    assert_int_equal(status_of("compress", SLICE(""), leaks), GUARD_DONE);
    assert_true(guard_reads_coding(SLICE("GZip")) && !guard_reads_coding(SLICE("dcz")));

    LEAKS_TEXT(body);
    LEAKS_TEXT(names);
    pack_stack(&body, &names, 6);
    assert_int_equal(status_of(buffer_string(&names), buffer_view(&body), leaks),
                     GUARD_UNSCANNABLE);
}

static void a_damaged_body_ends_and_returns_its_memory(void **state)
{
    (void)state;
    for (int round = 0; round < 400; round++) {
        LEAKS_TEXT(body);
        LEAKS_TEXT(names);
        LEAKS_TEXT(output);
        leaks_append_random(&body, "\\\\%%&#;ux0a2 \n", leaks_random(3000));
        pack_stack(&body, &names, 1 + leaks_random(2));
        buffer_bytes(&body)[leaks_random(buffer_length(&body))] = (char)leaks_random(256);
        struct budget budget = {.limit = 256 << 20};
        struct guard_options options = {.codings = buffer_view(&names), .budget = &budget};
        enum guard_status status = leaks_run(options, buffer_view(&body), 200, &output).status;
        assert_true(status == GUARD_DONE || status == GUARD_UNSCANNABLE);
        assert_true(slice_starts_with(buffer_view(&body), buffer_view(&output)));
        assert_int_equal(budget.used, 0);
    }
}

/* Bytes that no label fits: plain ones, or a coding with damage or with other bytes after it. */
static void a_wrong_label_changes_nothing_and_hides_no_secret(void **state)
{
    (void)state;
    SCOPED(leaks_free) struct leaks *leaks = leaks_new_token("ghp_", 36);
    static const char *const labels[] = {"gzip",   "deflate", "br",          "zstd",    "lz4",
                                         "snappy", "xz",      "aws-chunked", "gzip, br"};
    for (size_t round = 0; round < 3000; round++) {
        LEAKS_TEXT(text);
        LEAKS_TEXT(body);
        LEAKS_TEXT(output);
        bool holds_secret = round % 2;
        leaks_append_random(&text, "abc {}\":\n", leaks_random(600));
        buffer_append(&text, holds_secret ? leaks->value : SLICE("nothing"));
        const char *label = labels[leaks_random(COUNT_OF(labels))];
        size_t shape = leaks_random(4);
        if (shape == 0) {
            leaks_append_random(&body, NULL, leaks_random(8));
            buffer_append(&body, buffer_view(&text));
        } else if (shape == 1) {
            pack(&body, buffer_view(&text), leaks_random(2) ? GZIP : ZSTD);
        } else {
            enum coding coding = (enum coding)leaks_random(CODINGS);
            label = NAMES[coding];
            pack(&body, shape == 2 ? buffer_view(&text) : SLICE("first"), coding);
            leaks_append_random(&body, NULL, 1 + leaks_random(20));
            pack(&body, shape == 3 ? buffer_view(&text) : SLICE("last"), GZIP);
        }
        struct budget budget = {.limit = 256 << 20};
        const struct guard_options options = {.rules = leaks->rules,
                                              .mode = GUARD_MASK_INBOUND,
                                              .codings = slice_of(label),
                                              .labels = GUARD_LABELS_HINT,
                                              .whole = leaks_random(2),
                                              .budget = &budget};
        buffer_clear(&leaks->findings);
        struct leaks_run run =
            leaks_run(options, buffer_view(&body), (size_t)1 << leaks_random(11), &output);
        assert_int_equal(budget.used, 0);
        if (holds_secret) {
            assert_non_null(strstr(buffer_string(&leaks->findings), "secret:"));
            assert_false(slice_contains(buffer_view(&output), leaks->value));
            assert_false(slice_equal(buffer_view(&output), buffer_view(&body)) && !shape);
        } else {
            assert_int_equal(run.status, GUARD_DONE);
            leaks_assert_equal(buffer_view(&output), buffer_view(&body));
        }
    }
}

static void a_snappy_block_ends_where_the_library_ended_it(void **state)
{
    (void)state;
    for (size_t round = 0; round < 300; round++) {
        LEAKS_TEXT(text);
        LEAKS_TEXT(block);
        LEAKS_TEXT(output);
        /* 895 bytes give a block the first two bytes of a framed stream. */
        size_t size = round ? leaks_random((size_t)1 << leaks_random(19)) : 895;
        leaks_append_random(&text, round % 2 ? "aaaaaaab" : NULL, size);
        size_t length = snappy_max_compressed_length(size);
        char *room = buffer_reserve(&block, length);
        assert_int_equal(snappy_compress(buffer_string(&text), size, room, &length), SNAPPY_OK);
        buffer_commit(&block, length);

        struct budget budget = {.limit = 8 << 20};
        const struct guard_options options = {
            .mode = GUARD_MASK_OUTBOUND, .codings = SLICE("snappy"), .budget = &budget};
        size_t piece_max = 1 + size / 50;
        assert_int_equal(leaks_run(options, buffer_view(&block), piece_max, &output).status,
                         GUARD_DONE);
        leaks_assert_equal(buffer_view(&output), buffer_view(&text));
        struct slice cut = slice_take(buffer_view(&block), length - 1);
        assert_int_equal(leaks_run(options, cut, piece_max, &output).status,
                         cut.length ? GUARD_UNSCANNABLE : GUARD_DONE);
        budget.limit = size / 2;
        assert_int_equal(leaks_run(options, buffer_view(&block), piece_max, &output).status,
                         GUARD_OVERLOADED);
        assert_int_equal(budget.used, 0);
    }
}

static void assert_unscannable(const char *codings, struct slice body, const char *cause)
{
    SCOPED(guard_free)
    struct guard *guard = guard_new(&(struct guard_options){.codings = slice_of(codings)});
    LEAKS_TEXT(output);
    assert_int_equal(leaks_push(guard, body, GUARD_FLOWING, &output), GUARD_UNSCANNABLE);
    assert_non_null(strstr(guard_problem(guard), cause));
}

static void promise_8_no_header_buys_a_large_window(void **state)
{
    (void)state;
    assert_unscannable("zstd", SLICE("\x28\xb5\x2f\xfd\x00\xb0"), "window");
    assert_unscannable("zstd", SLICE("\x27\xb5\x2f\xfd\x00\x88"), "not valid");
    assert_unscannable("br", SLICE("\x11\x1e\x00\x00"), "not valid");
}

static void promise_8_decoders_are_charged(void **state)
{
    (void)state;
    for (enum coding coding = GZIP; coding < CODINGS; coding++) {
        LEAKS_TEXT(text);
        LEAKS_TEXT(body);
        leaks_append_random(&text, "a", 100000);
        pack(&body, buffer_view(&text), coding);
        struct budget budget = {.limit = 20000};
        struct guard_options options = {.codings = slice_of(NAMES[coding]), .budget = &budget};
        assert_int_equal(leaks_run(options, buffer_view(&body), 9, &text).status, GUARD_OVERLOADED);
        assert_int_equal(budget.used, 0);
    }
}

static void promise_8_a_step_and_waiting_are_bounded(void **state)
{
    (void)state;
    LEAKS_TEXT(text);
    LEAKS_TEXT(body);
    leaks_append_random(&text, " ", 1 << 20);
    pack(&body, buffer_view(&text), ZSTD);
    SCOPED(guard_free)
    struct guard *guard = guard_new(&(struct guard_options){.codings = SLICE("zstd")});
    struct slice input = buffer_view(&body);
    assert_int_equal(guard_step(guard, &input, GUARD_END, &text), GUARD_BUSY);

    buffer_clear(&body);
    buffer_append(&body, SLICE("\x1f\x8b\x08\x08\0\0\0\0\0\x03"));
    leaks_append_random(&body, "n", 17 << 20);
    assert_unscannable("gzip", buffer_view(&body), "decodes to nothing");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(promise_6_a_clean_body_goes_on_as_it_came),
        cmocka_unit_test(a_secret_is_refused_or_goes_on_decoded_and_masked),
        cmocka_unit_test(events_stay_live_and_a_late_secret_cuts_the_stream),
        cmocka_unit_test(half_a_zstd_block_waits_even_through_silence),
        cmocka_unit_test(later_members_and_skipped_parts_are_scanned),
        cmocka_unit_test(what_cannot_be_read_is_unscannable),
        cmocka_unit_test(a_damaged_body_ends_and_returns_its_memory),
        cmocka_unit_test(a_wrong_label_changes_nothing_and_hides_no_secret),
        cmocka_unit_test(a_snappy_block_ends_where_the_library_ended_it),
        cmocka_unit_test(promise_8_no_header_buys_a_large_window),
        cmocka_unit_test(promise_8_decoders_are_charged),
        cmocka_unit_test(promise_8_a_step_and_waiting_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The leak guard: escapes, spellings, masks, credentials by shape, codings and nested containers.
 */
#include <zlib.h>

#include "tests/fuzz/support/bait.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/scan/detect.h"
#include "tokenizer/unpack/chain.h"
#include "tokenizer/unpack/signature.h"

enum {
    /* A bomb is cut short here, long before the guard would give up on it. */
    BUSY_STEPS_MAX = 16,
    DECODED_MAX = 1024 * 1024,
    MEMORY_MAX = 32 * 1024 * 1024,
};

struct passage {
    enum guard_status status; /* GUARD_BUSY if it was cut short */
    bool decoded;
};

static struct passage pass(struct guard_options options, struct slice body, fuzz_cutter *cut,
                           struct buffer *out)
{
    struct budget budget = {.limit = MEMORY_MAX};
    options.rules = bait_rules();
    options.budget = &budget;
    struct guard *guard = guard_new(&options);
    REQUIRE(guard);
    enum guard_status status = GUARD_HUNGRY;
    for (unsigned busy = 0; status == GUARD_HUNGRY;) {
        struct slice piece = cut(&body);
        do {
            size_t before = buffer_length(out);
            status = guard_step(guard, &piece, body.length ? GUARD_FLOWING : GUARD_END, out);
            REQUIRE(buffer_length(out) - before <= GUARD_OUTPUT_MAX);
        } while (status == GUARD_BUSY && ++busy < BUSY_STEPS_MAX);
        REQUIRE(status != GUARD_HUNGRY || (!piece.length && body.length));
    }
    const struct passage passage = {status, guard_commit(guard)};
    guard_free(&guard);
    REQUIRE(budget.used == 0);
    return passage;
}

/* A text, and a stream however it is split, hold a secret or do not. What is clean is unchanged. */
static void text(struct slice input)
{
    const struct scan_rules rules = bait_rules();
    enum scan_result result = scan_text(&rules, input);
    REQUIRE(result == SCAN_SECRET || !bait_key_is_in(input));

    FUZZ_TEXT(masked);
    buffer_append(&masked, input);
    REQUIRE(scan_mask(&rules, buffer_bytes(&masked), input.length) == result);
    REQUIRE(!bait_key_is_in(buffer_view(&masked)));
    REQUIRE(slice_equal(buffer_view(&masked), input) == (result == SCAN_CLEAN));

    FUZZ_TEXT(out);
    const struct guard_options inbound = {.mode = GUARD_MASK_INBOUND};
    REQUIRE(pass(inbound, input, fuzz_cut_small, &out).status == GUARD_DONE);
    REQUIRE(buffer_length(&out) == input.length && !bait_key_is_in(buffer_view(&out)));
    REQUIRE(slice_equal(buffer_view(&out), input) == (result == SCAN_CLEAN));
}

static void names_and_credentials(struct slice input)
{
    struct scan_rules rules = bait_rules();
    rules.credentials = CREDENTIALS_REFUSED;
    REQUIRE(scan_host(&rules, slice_take(input, 253)) != SCAN_FAILED);
    (void)detect_refuses(&rules, (struct detect_window){.text = input});
    (void)detect_refuses(&rules, (struct detect_window){input, true, true, false});
    FUZZ_TEXT(masked);
    buffer_append(&masked, input);
    detect_mask(&rules, buffer_bytes(&masked), input.length);
}

/* A line with the mode and the Content-Encoding, then the body. No output decodes to the secret. */
static void body(struct slice input)
{
    struct slice line = slice_cut(&input, '\n');
    if (!line.length)
        return;
    const struct guard_options options = {.mode = (unsigned char)line.data[0] % 3,
                                          .whole = line.data[0] & 4,
                                          .answers_secret = line.data[0] & 8,
                                          .labels = (unsigned char)line.data[0] / 48 %
                                                    (GUARD_LABELS_MIDWAY + 1),
                                          .codings = slice_drop(line, 1)};
    FUZZ_TEXT(out);
    const struct passage passage = pass(options, input, fuzz_cut_small, &out);
    REQUIRE(!bait_key_is_in(buffer_view(&out)));
    if (passage.status == GUARD_DONE && !passage.decoded) {
        REQUIRE(buffer_length(&out) == input.length);
        REQUIRE(options.mode != GUARD_REFUSE_OUTBOUND || slice_equal(buffer_view(&out), input));
    }
    struct coding_list codings;
    if (passage.decoded || coding_list_parse(&codings, options.codings) || !codings.count)
        return;
    SCOPED(buffer_release) struct buffer plain = BUFFER_UP_TO(DECODED_MAX);
    enum unpack_status status = unpack_whole(&codings, buffer_view(&out), NULL, &plain);
    REQUIRE(status == UNPACK_EXPANDS_TOO_FAR || !bait_key_is_in(buffer_view(&plain)));
}

static void gzip_encode(struct buffer *out, struct slice bytes)
{
    z_stream stream = {.next_in = (Bytef *)bytes.data, .avail_in = (uInt)bytes.length};
    REQUIRE(deflateInit2(&stream, 1, Z_DEFLATED, 16 + 9, 1, Z_DEFAULT_STRATEGY) == Z_OK);
    stream.avail_out = (uInt)deflateBound(&stream, bytes.length);
    stream.next_out = (Bytef *)buffer_reserve(out, stream.avail_out);
    REQUIRE(deflate(&stream, Z_FINISH) == Z_STREAM_END && deflateEnd(&stream) == Z_OK);
    buffer_commit(out, stream.total_out);
}

static void percent_encode_all(struct buffer *out, struct slice bytes)
{
    for (size_t i = 0; i < bytes.length; i++)
        buffer_printf(out, "%%%02x", (unsigned char)bytes.data[i]);
}

/* Three lines: before the secret, after it, and before their encoding. It is always refused. */
static void planted(struct slice input)
{
    static void (*const encoders[])(struct buffer *, struct slice) = {
        buffer_append, base64_encode, base64url_encode, hex_encode, percent_encode_all, gzip_encode,
    };
    struct slice choice = slice_take(input, 1);
    input = slice_drop(input, 1);
    FUZZ_TEXT(plain);
    buffer_append(&plain, slice_cut(&input, '\n'));
    buffer_append_text(&plain, bait_make("key").text);
    buffer_append(&plain, slice_cut(&input, '\n'));
    FUZZ_TEXT(sent);
    buffer_append(&sent, input);
    buffer_append_text(&sent, "\"");
    size_t start = buffer_length(&sent), chosen = slice_hash(choice) % COUNT_OF(encoders);
    encoders[chosen](&sent, buffer_view(&plain));
    /* The stated limit: a container that is cut short can take the next one's start for its own. */
    const struct surroundings whole = {.is_start = true};
    if (encoders[chosen] == gzip_encode && signature_find(buffer_view(&sent), whole).offset < start)
        return;

    FUZZ_TEXT(out);
    const struct guard_options outbound = {.mode = GUARD_REFUSE_OUTBOUND};
    REQUIRE(pass(outbound, buffer_view(&sent), fuzz_cut_small, &out).status != GUARD_DONE);
}

const struct fuzz_parser fuzz_parsers[] = {
    {'t', text}, {'n', names_and_credentials}, {'b', body}, {'p', planted}, {0},
};

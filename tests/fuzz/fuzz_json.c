/* The streaming JSON reader, against itself in other pieces and against json_locate. */
#include <inttypes.h>

#include "tests/fuzz/support/fuzz.h"
#include "tokenizer/base/json_locate.h"
#include "tokenizer/base/json_stream.h"

static const struct json_node keys[] = {
    {"value", 1, keys, .keep = 8, .alias = "Value"},
    {"pieces", 2, keys, .take = JSON_TAKE_PIECES},
    {"raw", 3, .take = JSON_TAKE_RAW, .keep = 32},
    {"text", 4, .take = JSON_TAKE_TEXT, .keep = 32},
    {JSON_ANY_KEY, .id = 5},
    {0},
};

struct transcript {
    struct buffer *out;
    size_t settled; /* the length without the pieces of a string that has not ended */
};

static void transcribe(void *context, const struct json_event *event)
{
    struct transcript *transcript = context;
    REQUIRE(event->key.length <= JSON_STREAM_KEY_MAX);
    buffer_append(transcript->out, event->key);
    buffer_append(transcript->out, event->text);
    if (event->kind == JSON_PIECE)
        return;
    REQUIRE(event->kind == JSON_DOUBTFUL_KEY || event->text.length <= event->length);
    buffer_printf(transcript->out, " %d %d %u %" PRIu64 "\n", event->kind, event->node->id,
                  event->arrays, event->length);
    transcript->settled = buffer_length(transcript->out);
}

static bool read_text(struct buffer *out, struct slice text, fuzz_cutter *cut)
{
    struct budget budget = {.limit = JSON_STREAM_KEEP_USUAL};
    struct transcript transcript = {.out = out};
    struct json_stream *stream = json_stream_new(keys, transcribe, &transcript, &budget);
    REQUIRE(stream);
    while (text.length)
        json_stream_feed(stream, cut(&text));
    enum json_stream_state state = json_stream_finish(stream);
    json_stream_free(&stream);
    REQUIRE(state != JSON_STREAM_OPEN && state != JSON_STREAM_NO_MEMORY && !budget.used);
    buffer_truncate(out, transcript.settled);
    return state == JSON_STREAM_COMPLETE;
}

static void ignore(void *context, struct slice value, bool exact)
{
    (void)context, (void)value, (void)exact;
}

static void fuzz_stream(struct slice input)
{
    FUZZ_TEXT(whole);
    FUZZ_TEXT(small);
    bool is_valid = read_text(&whole, input, fuzz_cut_whole);
    REQUIRE(read_text(&small, input, fuzz_cut_small) == is_valid);
    REQUIRE_SAME(&whole, &small);

    /* The two readers stop at different depths. */
    size_t openings = 0;
    for (size_t i = 0; i < input.length; i++)
        openings += input.data[i] == '{' || input.data[i] == '[';
    if (openings <= JSON_STREAM_SELECTED_MAX)
        REQUIRE(json_locate(input, SLICE(""), ignore, NULL) == is_valid);
}

const struct fuzz_parser fuzz_parsers[] = {{'s', fuzz_stream}, {0}};

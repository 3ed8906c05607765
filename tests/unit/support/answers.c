#include "tests/unit/support/answers.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#define TEXT(name) SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(16 << 20)

void append_quoted(struct buffer *out, const char *text)
{
    for (; *text; text++)
        buffer_append_byte(out, (char)(*text == '\'' ? '"' : *text));
}

void describe_answer(struct buffer *out, const struct model_answer *answer)
{
    const struct usage *usage = &answer->usage;
    if (answer->has_usage)
        buffer_printf(out, "%s %" PRIu64 "+%" PRIu64, answer->usage_is_final ? "final" : "early",
                      usage->input, usage->output);
    else
        buffer_append_text(out, answer->usage_is_final ? "final" : "none");
    if (usage->cache_read)
        buffer_printf(out, "+%" PRIu64 "r", usage->cache_read);
    if (usage->cache_write)
        buffer_printf(out, "+%" PRIu64 "w", usage->cache_write);
    for (size_t i = 0; i < answer->step_count; i++) {
        const struct model_step *step = &answer->steps[i];
        buffer_printf(out, " %.*s(%.*s%s)", SLICE_ARGS(buffer_view(&step->name)),
                      SLICE_ARGS(buffer_view(&step->arguments)), step->is_cut ? "..." : "");
    }
    if (answer->steps_omitted)
        buffer_printf(out, " +%zu", answer->steps_omitted);
    buffer_replace(out, SLICE("\""), SLICE("'"));
}

static void read_in_pieces(struct slice body, size_t size, enum answer_ending ending,
                           struct budget *budget, struct model_answer *answer)
{
    SCOPED(model_reader_free)
    struct model_reader *reader = model_reader_new(SLICE("text/plain"), true, budget, answer);
    assert_non_null(reader);
    for (; body.length; body = slice_drop(body, size))
        model_reader_feed(reader, slice_take(body, size));
    if (ending == ENDS_WELL)
        model_reader_finish(reader);
}

void read_answer(struct slice body, enum answer_ending ending, struct model_answer *answer)
{
    static const size_t sizes[] = {1, 2, 3, 7, 61, 5000};
    TEXT(whole);
    read_in_pieces(body, SIZE_MAX, ending, NULL, answer);
    describe_answer(&whole, answer);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct budget budget = {.limit = 4 << 20};
        struct model_answer other = {0};
        TEXT(text);
        read_in_pieces(body, sizes[i], ending, &budget, &other);
        describe_answer(&text, &other);
        assert_string_equal(buffer_string(&text), buffer_string(&whole));
        /* Of a string that is cut, the JSON reader may still hold a piece. */
        if (ending == ENDS_WELL)
            assert_int_equal(other.output_seen, answer->output_seen);
        model_answer_release(&other);
        assert_int_equal(budget.used, 0);
    }
}

void expect_bytes(struct slice body, enum answer_ending ending, const char *wanted)
{
    SCOPED(model_answer_release) struct model_answer answer = {0};
    TEXT(text);
    read_answer(body, ending, &answer);
    describe_answer(&text, &answer);
    assert_string_equal(buffer_string(&text), wanted);
}

void expect_answer(const char *body, const char *wanted)
{
    TEXT(bytes);
    append_quoted(&bytes, body);
    expect_bytes(buffer_view(&bytes), ENDS_WELL, wanted);
}

void expect_cut_answer(const char *body, const char *wanted)
{
    TEXT(bytes);
    append_quoted(&bytes, body);
    expect_bytes(buffer_view(&bytes), IS_CUT, wanted);
}

/* The answers of models, over HTTP and on a WebSocket. */
#include "proxy/action/model_answer.h"
#include "tests/fuzz/support/fuzz.h"

enum {
    AMPLE = 4 << 20
};

typedef void answer_feeder(struct slice input, fuzz_cutter *cut, struct budget *budget,
                           struct model_answer *answer);

static void feed_body(struct slice input, fuzz_cutter *cut, struct budget *budget,
                      struct model_answer *answer)
{
    SCOPED(model_reader_free)
    struct model_reader *reader = model_reader_new(SLICE(""), true, budget, answer);
    while (input.length)
        model_reader_feed(reader, cut(&input));
    model_reader_finish(reader);
}

/* Each line is a message. */
static void feed_messages(struct slice input, fuzz_cutter *cut, struct budget *budget,
                          struct model_answer *answer)
{
    SCOPED(model_reader_free)
    struct model_reader *reader = model_reader_new_for_messages(true, budget);
    while (input.length) {
        for (struct slice message = slice_cut(&input, '\n'); message.length;)
            model_reader_feed(reader, cut(&message));
        struct model_event event = model_reader_end_message(reader);
        REQUIRE(!event.status || event.kind == MODEL_EVENT_ERROR);
        model_reader_apply(reader, answer);
    }
}

static void describe(answer_feeder *feed, struct slice input, fuzz_cutter *cut, size_t memory,
                     struct buffer *usage, struct buffer *steps)
{
    struct budget budget = {.limit = memory};
    struct model_answer answer = {0};
    feed(input, cut, &budget, &answer);
    const uint64_t counts[] = {answer.usage.input,      answer.usage.output,
                               answer.usage.cache_read, answer.usage.cache_write,
                               answer.has_usage,        answer.usage_is_final};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        REQUIRE(counts[i] <= USAGE_TOKENS_MAX && (answer.has_usage || !counts[i]));
        buffer_append_number(usage, counts[i]);
        buffer_append_byte(usage, ' ');
    }
    REQUIRE(answer.output_seen <= input.length && answer.step_count <= MODEL_STEPS_MAX);
    for (size_t i = 0; i < answer.step_count; i++) {
        const struct model_step *step = &answer.steps[i];
        buffer_append(steps, buffer_view(&step->name));
        buffer_append_text(steps, step->is_cut ? " cut " : " ");
        buffer_append(steps, buffer_view(&step->arguments));
    }
    buffer_append_number(steps, answer.steps_omitted);
    model_answer_release(&answer);
    REQUIRE(budget.used == 0);
}

/* How the input is cut changes nothing, and a want of memory changes no usage. */
static void compare(answer_feeder *feed, struct slice input)
{
    FUZZ_TEXT(usage);
    FUZZ_TEXT(steps);
    FUZZ_TEXT(other_usage);
    FUZZ_TEXT(other_steps);
    describe(feed, input, fuzz_cut_whole, AMPLE, &usage, &steps);
    describe(feed, input, fuzz_cut_small, AMPLE, &other_usage, &other_steps);
    REQUIRE_SAME(&usage, &other_usage);
    REQUIRE_SAME(&steps, &other_steps);
    buffer_clear(&other_usage);
    describe(feed, input, fuzz_cut_whole, input.length % 4 * 500, &other_usage, &other_steps);
    REQUIRE_SAME(&usage, &other_usage);
}

static void fuzz_body(struct slice input)
{
    compare(feed_body, input);
}

static void fuzz_messages(struct slice input)
{
    compare(feed_messages, input);
}

const struct fuzz_parser fuzz_parsers[] = {{'b', fuzz_body}, {'m', fuzz_messages}, {0}};

#include "proxy/action/answer_usage.h"

#include <stdlib.h>

#include "tokenizer/base/ascii.h"

enum {
    BYTES_PER_TOKEN = 3
};

static uint64_t larger(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static uint64_t sum(uint64_t a, uint64_t b)
{
    return smaller(a + b, USAGE_TOKENS_MAX);
}

/* Rounds up. A string is taken too, since Google writes some integers so. */
static bool to_count(const struct json_event *event, uint64_t *count)
{
    char text[JSON_STREAM_KEEP_USUAL + 1];
    if (!event->length || event->length != event->text.length ||
        !ascii_is_digit(event->text.data[0]) || !slice_to_string(event->text, text, sizeof text))
        return false;
    char *end = NULL;
    double value = strtod(text, &end);
    *count = value < (double)USAGE_TOKENS_MAX ? (uint64_t)value : USAGE_TOKENS_MAX;
    *count = sum(*count, (double)*count < value);
    return !*end;
}

bool answer_usage_read_count(struct answer_counts *counts, const struct json_event *event)
{
    uint64_t count = 0;
    if (!to_count(event, &count))
        return false;
    const int kind = event->node->id;
    counts->of[kind] = larger(counts->of[kind], count);
    counts->stated |= 1U << kind;
    return true;
}

void answer_usage_add_iteration(struct usage *total, const struct answer_counts *iteration)
{
    total->input = sum(total->input, iteration->of[COUNT_INPUT]);
    total->output = sum(total->output, iteration->of[COUNT_OUTPUT]);
    total->cache_read = sum(total->cache_read, iteration->of[COUNT_READ]);
    total->cache_write = sum(total->cache_write, iteration->of[COUNT_WRITTEN]);
}

static struct usage larger_of_each(const struct usage *a, const struct usage *b)
{
    return (struct usage){larger(a->input, b->input), larger(a->output, b->output),
                          larger(a->cache_read, b->cache_read),
                          larger(a->cache_write, b->cache_write)};
}

static struct usage normalised(const struct answer_counts *counts)
{
    const uint64_t *of = counts->of;
    struct usage usage = {
        .output = sum(of[COUNT_OUTPUT], of[COUNT_THOUGHTS]),
        .cache_read = larger(of[COUNT_READ], of[COUNT_READ_OF_INPUT]),
        .cache_write = larger(of[COUNT_WRITTEN], of[COUNT_WRITTEN_OF_INPUT]),
    };
    uint64_t cached = usage.cache_read + usage.cache_write;
    uint64_t input = of[COUNT_PROMPT] ? of[COUNT_PROMPT] : of[COUNT_INPUT];
    uint64_t included =
        of[COUNT_PROMPT] ? cached : of[COUNT_READ_OF_INPUT] + of[COUNT_WRITTEN_OF_INPUT];
    /* A count that is less than its cached part cannot have included that. */
    usage.input = sum(included <= input ? input - included : input, of[COUNT_TOOL_PROMPT]);

    /* Some providers count reasoning in the total alone, and some embeddings have only a total. */
    uint64_t explained = usage.input + usage.output + cached;
    uint64_t *remainder = input ? &usage.output : &usage.input;
    *remainder = sum(*remainder, larger(of[COUNT_TOTAL], explained) - explained);
    return usage;
}

static void take_counts(struct model_answer *answer, const struct answer_message *message)
{
    struct model_tally *tally = &answer->tally;
    const struct usage latest = normalised(&message->counts);
    tally->stated = larger_of_each(&tally->stated, &latest);
    /*
     * Counts are cumulative, and only the input may fall: an early one may be a guess, or may not
     * know of the cache yet. But gateways write 0 for what they have already said.
     */
    bool states_input = message->counts.stated & (1U << COUNT_INPUT | 1U << COUNT_PROMPT);
    if (states_input && !message->is_damaged && (latest.input || latest.cache_read))
        tally->stated.input = latest.input;
    /* Anthropic's own totals leave out some iterations, such as those that compact the context. */
    tally->iterations = larger_of_each(&tally->iterations, &message->iterations);
    answer->usage = larger_of_each(&tally->stated, &tally->iterations);
    answer->has_usage = true;
}

/* Responses sends its output up to three times: in deltas, in each finished item, and as a list. */
static void count_written(struct model_tally *tally, const struct answer_message *message)
{
    if (message->type == ANSWER_ITEM_DONE) {
        uint64_t repeated = smaller(message->written, tally->unrepeated);
        tally->unrepeated -= repeated;
        tally->written += message->written - repeated;
    } else {
        tally->unrepeated += message->written;
        tally->written += message->written;
    }
    tally->written = larger(tally->written, message->listed);
}

static uint64_t as_tokens(uint64_t bytes)
{
    return smaller((bytes + BYTES_PER_TOKEN - 1) / BYTES_PER_TOKEN, USAGE_TOKENS_MAX);
}

void answer_usage_preview(struct model_answer *answer, const struct answer_message *message)
{
    struct model_tally tally = answer->tally;
    count_written(&tally, message);
    answer->output_seen = as_tokens(tally.written);
}

void answer_usage_close(struct model_answer *answer)
{
    /* A gateway that does not know the counts may fill in zeros. */
    answer->usage_is_final =
        answer->tally.is_current && (answer->usage.output || !answer->tally.written);
}

void answer_usage_end_stream(struct model_answer *answer)
{
    if (answer->tally.choices == answer->tally.stopped)
        answer_usage_close(answer);
}

void answer_usage_apply(struct model_answer *answer, const struct answer_message *message)
{
    struct model_tally *tally = &answer->tally;
    const uint64_t written_before = tally->written;
    count_written(tally, message);
    answer->output_seen = as_tokens(tally->written);

    bool is_early = message->type == ANSWER_CREATED || message->type == ANSWER_UNDER_WAY ||
                    message->is_unfinished;
    bool has_counts = message->counts.stated != 0;
    /* Counts from before a choice stopped may lack its thinking, which need not be shown. */
    bool has_gone_on = tally->written > written_before || message->stopped & ~tally->stopped;
    tally->choices |= message->choices | is_early;
    tally->stopped |= message->stopped;
    if (has_counts)
        take_counts(answer, message);
    if (has_counts || has_gone_on || message->is_damaged) {
        tally->is_current = has_counts && !is_early && !message->is_damaged;
        answer->usage_is_final = false;
    }
    if (message->type == ANSWER_ENDED || message->type == ANSWER_STREAM_END ||
        message->has_last_counts || (tally->stopped && tally->choices == tally->stopped))
        answer_usage_close(answer);
}

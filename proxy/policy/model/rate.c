#include "proxy/policy/model/rate.h"

#include "proxy/base/usage.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/base/duration.h"

enum {
    GROUP_DIGITS = 3,
    THOUSAND = 1000,
};

static bool parse_window(struct slice window, int64_t *window_ms, struct error *error)
{
    const char one_unit[] = {'1', window.data[0]};
    return duration_parse(window.length == 1 ? (struct slice){one_unit, sizeof one_unit} : window,
                          window_ms, error);
}

bool rate_parse(const char *text, struct rate *rate, struct error *error)
{
    *rate = (struct rate){0};
    if (!text)
        return true;
    struct slice window = slice_of(text);
    if (!slice_to_number(slice_cut(&window, '/'), RATE_COUNT_MAX, &rate->count) || !rate->count ||
        !window.length)
        return error_set(error, "a rate is N/DURATION, as in 100/1h, with N from 1 to %d",
                         RATE_COUNT_MAX);
    return parse_window(window, &rate->window_ms, error);
}

/* Only whole groups of three follow a separator, so that a decimal comma is not misread. */
static bool parse_grouped(struct slice text, uint64_t *count)
{
    if (!text.length || !ascii_is_digit(text.data[text.length - 1]) ||
        !slice_to_number(slice_cut_at_any(&text, ",_"), USAGE_TOKENS_MAX, count))
        return false;
    while (text.length && *count <= USAGE_TOKENS_MAX) {
        struct slice digits = slice_cut_at_any(&text, ",_");
        uint64_t group = 0;
        if (digits.length != GROUP_DIGITS || !slice_to_number(digits, THOUSAND, &group))
            return false;
        *count = *count * THOUSAND + group;
    }
    return *count <= USAGE_TOKENS_MAX;
}

/* What a last letter multiplies by, or 0. */
static uint64_t scale_of(struct slice text)
{
    uint64_t scale = 1;
    for (const char *letter = "kmb"; *letter; letter++) {
        scale *= THOUSAND;
        if (text.length && ascii_lower(text.data[text.length - 1]) == *letter)
            return scale;
    }
    return 0;
}

static bool parse_tokens(struct slice text, uint64_t *count)
{
    uint64_t scale = scale_of(text);
    if (!scale)
        return parse_grouped(text, count);
    struct slice fraction = slice_take(text, text.length - 1);
    if (!slice_to_number(slice_cut(&fraction, '.'), USAGE_TOKENS_MAX / scale, count))
        return false;
    *count *= scale;
    for (size_t i = 0; i < fraction.length; i++) {
        scale /= 10;
        if (!scale || !ascii_is_digit(fraction.data[i]))
            return false;
        *count += scale * (uint64_t)(fraction.data[i] - '0');
    }
    return *count <= USAGE_TOKENS_MAX;
}

bool token_budget_parse(const char *text, struct rate *budget, struct error *error)
{
    *budget = (struct rate){0};
    if (!text)
        return true;
    struct slice window = slice_of(text);
    if (!parse_tokens(slice_cut(&window, '/'), &budget->count) || !budget->count || !window.length)
        return error_set(error, "a budget of tokens is N/DURATION, as in 2000000/1d, 2M/1d or "
                                "500k/1h, with N from 1 to 1000B");
    return parse_window(window, &budget->window_ms, error);
}

typedef bool rate_parser(const char *text, struct rate *rate, struct error *error);

static bool narrows(rate_parser *parse, const char *before, const char *after)
{
    struct rate was, is;
    return !before ||
           (after && parse(before, &was, ERROR_IGNORED) && parse(after, &is, ERROR_IGNORED) &&
            is.count <= was.count && is.window_ms >= was.window_ms);
}

bool rate_narrows(const char *before, const char *after)
{
    return narrows(rate_parse, before, after);
}

bool token_budget_narrows(const char *before, const char *after)
{
    return narrows(token_budget_parse, before, after);
}

#include "proxy/policy/model/rate.h"

#include "tokenizer/base/duration.h"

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
    const char one_unit[] = {'1', window.data[0]};
    return duration_parse(window.length == 1 ? (struct slice){one_unit, sizeof one_unit} : window,
                          &rate->window_ms, error);
}

bool rate_narrows(const char *before, const char *after)
{
    struct rate old, new;
    return !before || (after && rate_parse(before, &old, ERROR_IGNORED) &&
                       rate_parse(after, &new, ERROR_IGNORED) &&
                       new.count <= old.count &&new.window_ms >= old.window_ms);
}

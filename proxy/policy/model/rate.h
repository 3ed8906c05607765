/* At most so many requests in any stretch of time of a given length: `N/DURATION`. */
#pragma once

#include "tokenizer/base/error.h"
#include "tokenizer/base/slice.h"

enum {
    RATE_COUNT_MAX = 1000 * 1000,
    USES_MAX = 1000 * 1000 * 1000,
};

struct rate {
    uint64_t count; /* 0: no limit */
    int64_t window_ms;
};

/* `100/1h`, or `100/h`. NULL is no limit. */
MUST_CHECK bool rate_parse(const char *text, struct rate *rate, struct error *error);
/* Whether `after` lets nothing pass that `before` did not. */
bool rate_narrows(const char *before, const char *after);

/* At most so many requests, or tokens, in any stretch of time of a given length: `N/DURATION`. */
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

/* The same for a model's tokens. N may also be written as 2M, 500k, 1.5M, 2,000,000 or 2_000_000.
 */
MUST_CHECK bool token_budget_parse(const char *text, struct rate *budget, struct error *error);
bool token_budget_narrows(const char *before, const char *after);

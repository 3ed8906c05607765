/* How often each asker may call the API. Threads share it, and its memory is fixed. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "tokenizer/base/compiler.h"

/* Each is counted apart, so that a flood of one kind shuts out no other. */
enum throttle_kind {
    THROTTLE_OPERATOR,
    THROTTLE_BAD_TOKEN,
    THROTTLE_PUBLIC,
    THROTTLE_KINDS,
};

struct throttle_rate {
    unsigned per_second, burst;
};

struct throttle_rate throttle_rate_of(enum throttle_kind kind);

struct throttle;

/* NULL without memory. */
MUST_CHECK struct throttle *throttle_new(void);
void throttle_free(struct throttle **throttle);

/* Whether the asker has room for one more request. If so, `cost` requests are counted. */
MUST_CHECK bool throttle_admits(struct throttle *throttle, enum throttle_kind kind, uint64_t asker,
                                unsigned cost, int64_t now_ms);

/* The tokens of a call to a model. Each is counted in just one of the four. */
#pragma once

#include <stdint.h>

/* No count is higher, so that sums are exact in JSON and cannot overflow. */
#define USAGE_TOKENS_MAX UINT64_C(1000000000000)

struct usage {
    uint64_t input; /* neither read from the cache nor written to it */
    uint64_t output, cache_read, cache_write;
};

/* What counts against a budget. */
static inline uint64_t usage_counted(const struct usage *usage)
{
    return usage->input + usage->output + usage->cache_write;
}

/* How many threads can work at once. */
#pragma once

#include <sched.h>
#include <stddef.h>

/* Of those that this process may use: at least 1, and at most `most`. */
static inline size_t processors_count(size_t most)
{
    cpu_set_t set;
    size_t count = sched_getaffinity(0, sizeof set, &set) ? 1 : (size_t)CPU_COUNT(&set);
    return count < most ? count : most;
}

#include "proxy/base/processors.h"

#include <sched.h>

size_t processors_count(size_t most)
{
    cpu_set_t set;
    size_t count = sched_getaffinity(0, sizeof set, &set) ? 1 : (size_t)CPU_COUNT(&set);
    return count < most ? count : most;
}

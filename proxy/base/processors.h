/* How many threads can work at once. */
#pragma once

#include <stddef.h>

/* Of those that this process may use: at least 1, and at most `most`. */
size_t processors_count(size_t most);

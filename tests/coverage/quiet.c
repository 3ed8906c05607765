/*
 * Linked only into the build that counts lines. In a sandbox the counters' files cannot be reached,
 * and gcov's complaints would mix with the output that tests compare.
 */
#include <stdio.h>

/* NOLINTNEXTLINE(bugprone-reserved-identifier): libgcov has this name for where it complains */
extern FILE *__gcov_error_file;

/* gcov also writes before each exec. A stream with no functions discards, and needs no descriptor.
 */
__attribute__((constructor)) static void silence_gcov(void)
{
    __gcov_error_file = fopencookie(NULL, "w", (cookie_io_functions_t){0});
}

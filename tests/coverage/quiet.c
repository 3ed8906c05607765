/*
 * Linked only into the build that counts lines. In a sandbox the counters' files cannot be reached,
 * and gcov's complaints would mix with the output that tests compare.
 */
#include <stdlib.h>

/* It runs just before gcov writes, so that no child inherits the variable. */
__attribute__((destructor)) static void silence_gcov(void)
{
    (void)setenv("GCOV_ERROR_FILE", "/dev/null", 1);
}

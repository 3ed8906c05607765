/*
 * Linked only into the build that counts lines. In a sandbox the counters' files cannot be reached,
 * and gcov's complaints would mix with the output that tests compare.
 */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* The linker chooses these names. NOLINTBEGIN(bugprone-reserved-identifier) */
__typeof__(vfprintf) __wrap_vfprintf, __real_vfprintf;
__typeof__(fprintf) __wrap_fprintf;

/* $GCOV_ERROR_FILE would not do, since some complaints go straight to stderr. */
int __wrap_vfprintf(FILE *stream, const char *format, va_list arguments)
{
    return strstr(format, "profiling:") ? 0 : __real_vfprintf(stream, format, arguments);
}

int __wrap_fprintf(FILE *stream, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = __wrap_vfprintf(stream, format, arguments);
    va_end(arguments);
    return length;
}
/* NOLINTEND(bugprone-reserved-identifier) */

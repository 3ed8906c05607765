#include "tokenizer/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

PRINTF_LIKE(3, 0)
static void compose(struct error *error, const char *cause, const char *format, va_list arguments)
{
    (void)vsnprintf(error->text, sizeof error->text, format, arguments);
    size_t used = strlen(error->text);
    if (cause)
        (void)snprintf(error->text + used, sizeof error->text - used, ": %s", cause);
}

bool error_set(struct error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    compose(error, NULL, format, arguments);
    va_end(arguments);
    return false;
}

bool error_set_errno(struct error *error, const char *format, ...)
{
    char space[128];
    const char *cause = strerror_r(errno, space, sizeof space);
    va_list arguments;
    va_start(arguments, format);
    compose(error, cause, format, arguments);
    va_end(arguments);
    return false;
}

bool error_prefix(struct error *error, const char *format, ...)
{
    const struct error cause = *error;
    va_list arguments;
    va_start(arguments, format);
    compose(error, cause.text, format, arguments);
    va_end(arguments);
    return false;
}

bool error_no_memory(struct error *error)
{
    return error_set(error, "out of memory");
}

void *allocate_zeroed(size_t count, size_t size, struct error *error)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        error_no_memory(error);
    return memory;
}

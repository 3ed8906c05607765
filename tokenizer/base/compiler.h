/* The few compiler extensions that the code relies on, under short names. */
#pragma once

#include <stddef.h>

/* A result that the caller may not ignore. */
#define MUST_CHECK __attribute__((warn_unused_result))

/* Calls `release` with the variable's address when it goes out of scope. */
#define SCOPED(release) __attribute__((cleanup(release)))

/* Spares a large scratch array on a hot path the zeroing that hardened builds give each local. */
#if __has_attribute(uninitialized)
#define UNINITIALIZED __attribute__((uninitialized))
#else
#define UNINITIALIZED
#endif

#define PRINTF_LIKE(format_at, arguments_at) \
    __attribute__((format(printf, format_at, arguments_at)))

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* The struct of `type` in which `pointer` is the address of `member`. */
#define CONTAINER_OF(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* Starts a program that inherits nothing but what it is given. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

#include "tokenizer/base/compiler.h"

/* This very program, even once its file has been replaced. */
#define SPAWN_OWN_PROGRAM "/proc/self/exe"

struct spawn_plan {
    const char *program;
    const char *const *arguments, *const *environment; /* NULL ends each */
    /* The child's descriptors from 0 on. It has no others, and the caller keeps these. */
    const int *fds;
    size_t fd_count;
};

/* -1 with errno set. */
MUST_CHECK pid_t spawn(const struct spawn_plan *plan);

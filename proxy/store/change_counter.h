/*
 * A number in a file beside the store, which rises after each commit that concerns a running
 * server. A worker cannot open the store, but it maps this file, and so learns of a change with no
 * message and no system call. The number is only a signal, and nothing is decided by its value.
 */
#pragma once

#include <limits.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/types.h>

#include "tokenizer/base/error.h"

struct change_counter {
    char path[PATH_MAX];
    _Atomic uint64_t *value; /* NULL while the file cannot be mapped, as on a full disk */
    ino_t inode;
};

/* It makes the file if it can. No server runs without one, so a command can do without. */
MUST_CHECK bool change_counter_open(struct change_counter *counter, const char *directory,
                                    struct error *error);
void change_counter_close(struct change_counter *counter);

void change_counter_raise(const struct change_counter *counter);
/* False once the file has been moved or replaced, after which others raise another. */
bool change_counter_is_in_place(const struct change_counter *counter);
/* A descriptor for reading, which belongs to the caller; or -1. */
MUST_CHECK int change_counter_share(const struct change_counter *counter, struct error *error);

/*
 * The file beside the store by which each commit that concerns a running server is made known to
 * it: see proxy/ipc/change_signal.h.
 */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "proxy/ipc/change_signal.h"
#include "tokenizer/base/error.h"

struct change_counter {
    char path[PATH_MAX];
    struct change_signal *value; /* NULL while the file cannot be mapped, as on a full disk */
    ino_t inode;
};

/* It makes the file if it can. No server runs without one, so a command can do without. */
MUST_CHECK bool change_counter_open(struct change_counter *counter, const char *directory,
                                    struct error *error);
void change_counter_close(struct change_counter *counter);

/* With `gives_notice`, it first leaves any server a few milliseconds to load the change. */
void change_counter_raise(const struct change_counter *counter, bool gives_notice);
/* False once the file has been moved or replaced, after which others raise another. */
bool change_counter_is_in_place(const struct change_counter *counter);
/* A descriptor for reading, which belongs to the caller; or -1. */
MUST_CHECK int change_counter_share(const struct change_counter *counter, struct error *error);

/* Visiting all that a path holds, in order of name, without leaving it by a symbolic link. */
#pragma once

#include <stdbool.h>

#include "tokenizer/base/slice.h"

/* Each `path` is valid during the call only. */
struct tree_visitor {
    /* For each entry of a folder: its name, and if it is a symbolic link, then its target. */
    void (*name)(void *context, struct slice path, struct slice name);
    /* For each regular file. The descriptor is borrowed. */
    void (*file)(void *context, struct slice path, int fd);
    /* For what has no content to keep: a FIFO, a socket, a device, the kernel's own folders. */
    void (*skipped)(void *context, struct slice path, const char *why);
    void (*failed)(void *context, struct slice path, const char *why);
    void *context;
};

/* `root` itself may be a symbolic link, and fails if it is neither a file nor a folder. */
void tree_visit(const char *root, const struct tree_visitor *visitor);

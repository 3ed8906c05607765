/* Limits which files a process can open, where the kernel has Landlock: Linux 5.13 and later. */
#pragma once

#include "tokenizer/base/error.h"
#include "tokenizer/base/text_list.h"

/* 0 if the kernel lacks it, or a container's filter keeps it from us. */
long landlock_version(void);

/*
 * From here on this thread, and those that it starts, can read these files and all under these
 * folders, and can open, make, change or remove no other. A path that does not exist is left out.
 * Where the kernel can see to it, they also cannot signal another process.
 *
 * It does nothing without Landlock. The process must already have given up new privileges.
 */
MUST_CHECK bool landlock_restrict(const char *const *readable, size_t count, struct error *error);

struct landlock_paths {
    const char *listable;             /* a folder, which can be locked and synced too */
    const struct text_list *readable; /* files, and folders with all that is under them */
    const struct text_list *writable; /* the same, where files can also be made and removed */
};

/* The same, for a process that works on files. */
MUST_CHECK bool landlock_restrict_to(const struct landlock_paths *paths, struct error *error);

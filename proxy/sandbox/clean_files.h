/*
 * Remembers which files an earlier search found clean of registered secrets, so that the next
 * need not read them.
 *
 * A file is known by its inode and the time at which that last changed, which no process can set
 * back. Each entry is a hash that is keyed by the secrets, so a new secret voids them all.
 */
#pragma once

#include <sys/stat.h>

#include "proxy/policy/snapshot/snapshot.h"
#include "proxy/sandbox/file_scan.h"
#include "proxy/sandbox/own_home.h"

struct clean_files;

/* With what the last run in this home has saved. NULL without memory. */
MUST_CHECK struct clean_files *clean_files_load(const struct own_home *home,
                                                const struct snapshot *snapshot);
void clean_files_free(struct clean_files **files);

/*
 * Threads may share these two. Add each file whose verdict is below FILE_SECRET, whether it was
 * known or has been read.
 */
bool clean_files_have(const struct clean_files *files, const struct stat *status,
                      enum file_verdict *verdict);
void clean_files_add(struct clean_files *files, const struct stat *status,
                     enum file_verdict verdict);

/* What was added is all that the next run will know. A failure only costs that run time. */
void clean_files_save(struct clean_files *files, const struct own_home *home);

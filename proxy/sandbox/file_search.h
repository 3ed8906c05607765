/*
 * Searches the files that a command will see for those that it must not see as they are.
 * The search goes through the sandbox's own root, so it misses nothing that is in sight there.
 *
 * Some files are passed over for their place, such as git's objects. A command can move a folder,
 * and would move a covered file to such a place. So one that was ever covered is never passed over.
 */
#pragma once

#include "proxy/policy/snapshot/snapshot.h"
#include "proxy/sandbox/private_home.h"

enum {
    /* A masked copy is kept in memory, so a longer file gets none. */
    FILE_MASKED_MAX = 16 * 1024 * 1024,
};

/* Its maker fills the first four, which are borrowed. */
struct file_search {
    int root;
    const struct mounts *mounts;
    const struct snapshot *snapshot;
    const struct private_home *home; /* which remembers the files that were clean */

    /* What was found, as real paths in order. */
    struct text_list secrets;     /* files with a registered secret */
    struct text_list credentials; /* the project's own files that may hold an unregistered one */
    struct text_list partly_read; /* of the project's files, those that may hold anything */
    struct text_list covered;     /* HISTORY_COVERED */
    struct text_list dotenvs;     /* files to be read as such, whatever they hold */
    struct text_list links;       /* that give a file the name of a dotenv file */
    struct text_list known;       /* HISTORY_DOTENVS, which count whatever their names and places */
    struct text_list unreadable;  /* to us, though the command could change that; and pipes */
    struct text_list closed;      /* sockets, and what the system keeps for root alone */
    struct text_list git_marks;   /* each HEAD and .git where the command can write */
};

void file_search_release(struct file_search *search);

MUST_CHECK bool file_search_run(struct file_search *search, struct error *error);

/* False if a secret lies in a container, where no mask reaches it, or if that cannot be told. */
bool file_scan_is_maskable(const struct matcher *matcher, struct slice content);

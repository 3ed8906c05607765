/*
 * Searches the files that a command will see, and covers those that it must not see as they are.
 * The search goes through the sandbox's own root, so it misses nothing that is in sight there.
 *
 * No file is passed over for its name or its place. A command can move a folder, and would move a
 * covered file to where the next run does not look.
 */
#pragma once

#include "proxy/policy/snapshot.h"
#include "proxy/preset/shelf.h"
#include "proxy/sandbox/clean_files.h"
#include "proxy/sandbox/covers.h"

enum {
    FILE_SEARCH_ANY_MAX = 1024 * 1024,
    FILE_SEARCH_TEXT_MAX = 16 * 1024 * 1024,
};

/* Its maker fills the first five, which are borrowed. */
struct file_search {
    int root;
    const struct mounts *mounts;
    const struct snapshot *snapshot;
    const struct shelf *shelf;
    struct clean_files *clean;

    /* What was found, as real paths in order. */
    struct text_list secrets;    /* files with a registered secret */
    struct text_list dotenvs;    /* files to be read as such, whatever they hold */
    struct text_list links;      /* that give a file the name of a dotenv file */
    struct text_list unreadable; /* to us, though the command could change that */
    struct text_list closed;     /* sockets, and what the system keeps for root alone */
    struct text_list git_marks;  /* each HEAD and .git where the command can write */
    struct text_list masked;     /* those that file_search_cover showed with masks */
};

void file_search_release(struct file_search *search);

MUST_CHECK bool file_search_run(struct file_search *search, struct error *error);
/* Covers what was found, and says on stderr which files were masked. */
MUST_CHECK bool file_search_cover(struct file_search *search, struct covers *covers,
                                  struct error *error);
/* For a covered file that the host has changed: shows its new content, masked. */
void file_search_renew(const struct file_search *search, struct covers *covers, const char *path);

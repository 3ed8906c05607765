/*
 * How git finds a repository, by gitrepository-layout(5). A git folder is what it calls $GIT_DIR.
 */
#pragma once

#include "proxy/sandbox/mounts.h"

/* Whether a path's last name is .git; or either that or HEAD. Some file systems ignore case. */
bool git_is_pointer_name(const char *path);
bool git_is_mark(const char *name);

/* Whether a folder has an entry of this name, of any type. */
bool git_has_entry(const char *folder, const char *name);
/* It says yes for more folders than git would, never for fewer. */
bool git_is_folder(const char *folder);

/* Whether a file is an object or a pack of a repository, or an object of its LFS. */
bool git_is_object(const char *path);
/* Whether it is the configuration in a git folder. */
bool git_is_config(const char *path);

/* Adds the git folder of each mark that is a HEAD. False without memory. */
MUST_CHECK bool git_list_folders(const struct text_list *marks, struct text_list *folders);

/* Whether a value of core.hooksPath names a folder within each checkout. */
bool git_is_relative(const char *path);
/* Whether a folder of hooks has one that is no sample. */
bool git_has_live_hook(const char *folder);
/* Whether a git folder is as a clone leaves it: with no hook, and only harmless settings. */
bool git_is_plain(const char *folder);
/* The nearest folder above `path` that has a .git, as far as the command can see. */
MUST_CHECK bool git_find_checkout(const struct mounts *mounts, const char *path,
                                  char top[static PATH_MAX]);

/*
 * Where a pointer leads, as a real path: a .git that is a file or a link, or a commondir or gitdir
 * file. Only the folder that holds it need be real. False if it leads nowhere.
 */
MUST_CHECK bool git_follow(const char *pointer, char target[static PATH_MAX]);

/*
 * The same, if it leads there by no link, and so cannot lead elsewhere later or for another
 * process.
 */
MUST_CHECK bool git_follow_plain(const char *pointer, char target[static PATH_MAX]);
/* Whether core.bare or core.worktree give a git folder another checkout than this one. */
bool git_has_other_checkout(const char *folder, const char *checkout);

/*
 * Where the working folder is a worktree or a submodule, adds the git folder that lies outside it.
 */
void git_add_outer_folder(struct mounts *mounts, const char *folder);

enum {
    GIT_PENDING_FILES = 3
};

/* Adds the path of each link within these git folders. git writes through one without a word. */
MUST_CHECK bool git_find_links(const struct text_list *folders, struct text_list *links,
                               struct error *error);
/*
 * Of the files that say how a stopped rebase or cherry-pick goes on, gives the path of one, and
 * adds its lines that name a program. False if it exists and cannot be read.
 */
MUST_CHECK bool git_read_pending(const char *folder, size_t number, char path[static PATH_MAX],
                                 struct text_list *lines);

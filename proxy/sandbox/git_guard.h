/*
 * Keeps a command from choosing what the user's git will run outside.
 *
 * The hooks and the configuration of each repository are made read-only, with every file that could
 * point git at others. That cannot cover a repository that the command makes, and it must be free
 * to clone. So the state of each is also noted here, for git_review.h to compare with after the
 * run.
 */
#pragma once

#include <time.h>

#include "proxy/sandbox/overmounts.h"

enum git_part_kind {
    GIT_CONFIG,
    GIT_HOOKS,   /* a folder */
    GIT_POINTER, /* a .git that is no folder, a commondir or a gitdir */
    GIT_OTHER,   /* a link on the way to one of those, or a hook that a link leads to */
};

/* Something that was made read-only, as it was then. */
struct git_part {
    char *path;
    enum git_part_kind kind;
    int fd;                  /* so that no other file can get its inode's number */
    struct text_list before; /* a configuration's NAME=VALUE; a pointer's target */
    bool is_stub;            /* it only holds a place, and goes with the last run that needs it */
};

/* Its maker fills the first three, which are borrowed. */
struct git_guard {
    const struct mounts *mounts;
    struct overmounts *overmounts;
    const struct text_list *hook_paths; /* core.hooksPath, from the user's own settings */

    struct timespec began;
    struct text_list guarded; /* git folders */
    struct text_list
        loose; /* the identities of bare ones that no .git leads to, as tests keep them */
    struct text_list links;   /* the identities of those within any git folder */
    struct text_list pending; /* the programs that stopped rebases had yet to run */
    struct text_list obeyed;  /* the files and folders that git obeys, wherever they lie */
    struct git_part *parts;
    size_t part_count;
};

/*
 * `folder` is the working one, and `marks` are the paths of all entries named HEAD or .git, in
 * order.
 */
MUST_CHECK bool git_guard_start(struct git_guard *guard, const char *folder,
                                const struct text_list *marks, struct error *error);
/* What was made read-only at this path, or NULL. */
const struct git_part *git_guard_part(const struct git_guard *guard, const char *path);
/* Once the command is gone. It removes the stubs. */
void git_guard_release(struct git_guard *guard);

/*
 * What a sandbox's file system is made of. It begins empty and read-only, so whatever no entry
 * names is not there. Of two entries that hold a path, the deeper one decides.
 */
#pragma once

#include <limits.h>

#include "tokenizer/base/error.h"
#include "tokenizer/base/text_list.h"

/* Of two entries for one path, the later kind wins. */
enum mount_kind {
    MOUNT_LINK,      /* a symbolic link, as the host has it */
    MOUNT_DEVICES,   /* the harmless ones */
    MOUNT_TEMPORARY, /* empty and writable, in memory */
    MOUNT_HOME,      /* the command's own home */
    /* These five show the host's files. */
    MOUNT_SYSTEM,   /* read-only */
    MOUNT_PROGRAMS, /* read-only, and searched for secrets */
    MOUNT_WRITE,    /* searched, and its git repositories are protected */
    MOUNT_READ,     /* read-only, and searched */
    MOUNT_SHOW,     /* as the user has it */
    /* These two are empty and read-only. */
    MOUNT_HIDE,
    MOUNT_FORBID, /* and no deeper entry counts, so no option can show the home or the master key */
};

struct mount {
    char *path; /* real: absolute, with no links or dots */
    enum mount_kind kind;
    char *source; /* the host's path, or a link's target; NULL if it is the same as `path` */
};

/* Start it as {0}. */
struct mounts {
    struct mount *items;
    size_t count;
    struct text_list hidden;        /* all that was hidden or forbidden, with an effect or not */
    struct text_list ever_writable; /* see HISTORY_FOLDERS */
    bool failed; /* there was no memory for an entry; mounts_settle reports that */
};

void mounts_release(struct mounts *mounts);

void mounts_add(struct mounts *mounts, enum mount_kind kind, const char *path, const char *source);

/*
 * Finds the real place of an absolute path. False if it is missing, or leads through a link that
 * some command could have made, and aimed at anything.
 */
MUST_CHECK bool mounts_resolve(const struct mounts *mounts, const char *path,
                               char real[static PATH_MAX]);
/* The same, and adds the links on the way, so that the path can be spelled alike inside. */
MUST_CHECK bool mounts_follow(struct mounts *mounts, const char *path, char real[static PATH_MAX]);
/* Adds what such a path leads to, unless that is in sight already, or is hidden. It accepts NULL.
 */
void mounts_offer(struct mounts *mounts, enum mount_kind kind, const char *path);

/* The entry that decides on a real path, or NULL. */
const struct mount *mounts_find(const struct mounts *mounts, const char *path);
/*
 * Whether the command sees the host's file at this real path; whether an entry there is this kind.
 */
bool mounts_shows(const struct mounts *mounts, const char *path);
bool mounts_is(const struct mounts *mounts, const char *path, enum mount_kind kind);
/* Whether the command of this run or of an earlier one could have put something there. */
bool mounts_was_writable(const struct mounts *mounts, const char *path);
/* Whether it lies within anything that is hidden or forbidden, whatever deeper entries say. */
bool mounts_hides(const struct mounts *mounts, const char *path);

/* Once all are added: puts them in the order of mounting, and drops those that have no effect. */
MUST_CHECK bool mounts_settle(struct mounts *mounts, struct error *error);
/* After that: the entry for this very path, or NULL. It is quick, and threads may share it. */
const struct mount *mounts_at(const struct mounts *mounts, const char *path);
/* The entry that holds this one, or NULL. */
const struct mount *mounts_above(const struct mounts *mounts, const struct mount *mount);

bool mount_is_folder(const struct mount *mount);

/* bubblewrap's options for the settled entries. It cannot hide a single file: see overmounts.h. */
MUST_CHECK bool mounts_append_options(const struct mounts *mounts, struct text_list *words);

/*
 * Mounts over single files and folders of a sandbox that is set up. The host's files do not change.
 *
 * When the host puts a new file in the place of an old one, as editors and git do, the kernel takes
 * the mount off. So each place is watched, and mounted over again.
 */
#pragma once

#include <limits.h>

#include "proxy/sandbox/mounts.h"
#include "tokenizer/base/buffer.h"

enum {
    OVERMOUNTS_CHECK_MS = 100
};

struct overmounts;

/*
 * `root` is the sandbox's, and `helper` the socket of netns_helper.h; both are borrowed. `folder`
 * is an empty and read-only one inside, which takes the files that are made for the command.
 */
MUST_CHECK struct overmounts *overmounts_new(int root, int helper, const char *folder,
                                             struct error *error);
void overmounts_free(struct overmounts **overmounts);

/* Makes a file in that folder, and gives its path. */
MUST_CHECK bool overmounts_publish(struct overmounts *overmounts, const char *name,
                                   struct slice content, char path[static PATH_MAX],
                                   struct error *error);

/* Each of these takes a real path as the command sees it. A link at its end is not followed. */

/* Shows this content in the file's place, read-only. It may be called again with newer content. */
MUST_CHECK bool overmounts_replace(struct overmounts *overmounts, const char *path,
                                   struct slice content, struct error *error);
/* Shows an empty file or folder, read-only. */
MUST_CHECK bool overmounts_hide(struct overmounts *overmounts, const char *path,
                                struct error *error);
/* Makes it read-only. */
MUST_CHECK bool overmounts_freeze(struct overmounts *overmounts, const char *path,
                                  struct error *error);
/* Keeps the folders that lie between `top` and `path` from being moved, by making each a mount. */
MUST_CHECK bool overmounts_pin_way(struct overmounts *overmounts, const char *top, const char *path,
                                   struct error *error);

/* Where what was covered at `path` is now, since the command can move its folder. */
MUST_CHECK bool overmounts_locate(const struct overmounts *overmounts, const char *path,
                                  char place[static PATH_MAX]);

/* Readable when the host may have changed a covered file. No event tells of a folder made anew. */
int overmounts_events(const struct overmounts *overmounts);
/*
 * Call it on an event, and every OVERMOUNTS_CHECK_MS. Covers again what has come off. `changed`
 * gets the first path of each file that may be new.
 */
MUST_CHECK bool overmounts_renew(struct overmounts *overmounts, struct text_list *changed,
                                 struct error *error);

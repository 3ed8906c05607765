/*
 * The command's own home, which lasts from run to run. The command can leave anything there, so it
 * is touched from outside only one name at a time, and no link in it is followed.
 *
 * Its folder on the host has `home/`, which the command sees, and `given/`, which it does not. That
 * keeps each file as it was last put into the home, to tell whether the command has changed it.
 */
#pragma once

#include "proxy/sandbox/mounts.h"
#include "tokenizer/base/buffer.h"

enum {
    PRIVATE_HOME_FILE_MAX = 16 * 1024 * 1024
};

struct private_home {
    char place[PATH_MAX];  /* where the command sees it: the real path of the user's home */
    char folder[PATH_MAX]; /* on the host */
    const struct mounts *mounts;
};

/*
 * Makes the home if it is new, and adds it to `mounts`, which must outlive it. `label` helps a
 * person to find its folder, and `identity` tells it from all others.
 */
MUST_CHECK bool private_home_open(struct private_home *home, struct mounts *mounts,
                                  const char *label, const char *identity, struct error *error);
/* Once the mounts are settled: makes their places and links, and moves aside what is in the way. */
MUST_CHECK bool private_home_prepare(const struct private_home *home, struct error *error);

enum home_part {
    HOME_SEEN,
    HOME_GIVEN,
};

/* Each `name` is a path relative to the part. A missing or odd file reads as empty. */
void private_home_read(const struct private_home *home, enum home_part part, const char *name,
                       struct buffer *out);
/* It does nothing where a mount lies over the file, or the command has put a link in the way. */
MUST_CHECK bool private_home_write(const struct private_home *home, enum home_part part,
                                   const char *name, struct slice content, struct error *error);

/*
 * Keeps a file up to date for as long as the command leaves it alone. Empty content removes it. If
 * the command's own version stays in the place of newer content, `warns` has that said on stderr.
 */
MUST_CHECK bool private_home_give(const struct private_home *home, const char *name,
                                  struct slice content, bool warns, struct error *error);

/* Paths that a command may have tampered with, and so are followed one name at a time. */
#pragma once

#include <limits.h>

#include "tokenizer/base/buffer.h"

enum {
    PATH_DIGEST_SIZE = 2 * 12 + 1 /* 12 bytes in hex */
};

/* Whether `path` is `folder` or lies below it. Both are absolute, with no links or dots. */
bool path_is_within(const char *path, const char *folder);

/* Whether a real folder is, or holds, what `path` leads to. `path` may be NULL. */
bool path_holds(const char *folder, const char *path);
/* The last name of a path, and all before that. */
const char *path_name(const char *path);
void path_parent(char parent[static PATH_MAX], const char *path);
/* Whether a name fits one of the globs, which NULL ends. `flags` are those of fnmatch. */
bool name_fits_any(const char *name, const char *const *globs, int flags);
/* `name` if it is absolute, or else below `folder`. False if that is too long. */
MUST_CHECK bool path_from(char path[static PATH_MAX], const char *folder, struct slice name);

enum path_outcome {
    PATH_FOUND,
    PATH_LAST_MISSING,   /* the result is where the last name would be */
    PATH_FOLDER_MISSING, /* the result is the first folder on the way that is missing */
    PATH_FAILED,
};

/* Told of each symbolic link on the way, by its real place. False stops the search. */
typedef bool path_link_visitor(void *context, const char *link, const char *target);

/* Like realpath, for an absolute path. */
enum path_outcome path_resolve(const char *path, char real[static PATH_MAX],
                               path_link_visitor *visit, void *context);

/*
 * Where `name` leads from a real folder, if it must lead there for every process and for good: by
 * no link, and by no `..` after a name. False if it is missing, or is not so plain.
 */
MUST_CHECK bool path_resolve_plain(const char *folder, struct slice name,
                                   char real[static PATH_MAX]);

/*
 * Opens an absolute path below the folder `root`, or with AT_FDCWD on the host, and follows no link
 * at all. With O_PATH, a last name that is a link is opened itself. -1 with errno set.
 */
MUST_CHECK int path_open(int root, const char *path, int flags);
/* The same on the host, to append a regular file. False for anything else, or past the buffer's
 * cap. */
MUST_CHECK bool path_read_file(const char *path, struct buffer *out);

/*
 * Names a file for as long as it exists, wherever it is moved; empty if it does not exist. It
 * begins with the inode's number in 20 digits.
 */
struct file_identity {
    char text[64];
};
struct file_identity path_identity(int folder, const char *name);

/*
 * Stands for a path, which may hold anything, where that is not to be written down. False without
 * memory.
 */
MUST_CHECK bool path_digest(const char *path, char digest[static PATH_DIGEST_SIZE]);

/* A path that leads to what a descriptor has open, wherever that was moved. */
struct descriptor_path {
    char text[sizeof "/proc/self/fd/2147483647/" + NAME_MAX];
};
/* `name` is that of an entry, if the descriptor is a folder's, or else empty. */
struct descriptor_path path_of_descriptor(int fd, const char *name);

/* Gives an entry a free name that begins with its own and the suffix. False with errno set. */
MUST_CHECK bool path_move_aside(int folder, const char *name, const char *suffix,
                                char moved[static NAME_MAX + 1]);

/*
 * Paths, folders, and small files that are read or written whole. Errors name the path. Descriptors
 * stay the caller's.
 */
#pragma once

#include <dirent.h>
#include <limits.h>
#include <signal.h>
#include <sys/types.h>

#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"

MUST_CHECK bool path_join(char path[static PATH_MAX], const char *folder, const char *name,
                          struct error *error);
/* coatcheck's folder under the XDG `variable`, or else under `fallback` in the user's home. */
MUST_CHECK bool path_of_xdg(char path[static PATH_MAX], const char *variable, const char *fallback,
                            struct error *error);

/* Makes the folder and whichever of its parents are missing. */
MUST_CHECK bool folder_make(const char *path, mode_t mode, struct error *error);
/* Waits for the folder's advisory lock. Closing the result releases it; -1 for a failure. */
MUST_CHECK int folder_lock(const char *path, struct error *error);
/*
 * Others would wait for a lock for as long as Ctrl-Z had stopped its holder. Between these two
 * calls such a stop is blocked, unless another thread takes it.
 */
sigset_t stop_signals_block(void);
void stop_signals_restore(const sigset_t *before);
/* Until the end of the block. It comes before the lock, so that the lock is released first. */
#define BLOCK_STOP_SIGNALS()                                                             \
    __attribute__((unused)) SCOPED(stop_signals_restore) const sigset_t signals_before = \
        stop_signals_block()
/* Makes the names in a folder durable. */
MUST_CHECK bool folder_sync(const char *path, struct error *error);

/* The next entry but for . and .., or NULL. */
const struct dirent *folder_next(DIR *folder);
/* Accepts NULL; fits SCOPED. */
void folder_close(DIR **folder);

/* Accepts -1; fits SCOPED. */
void file_close(int *fd);
/* Appends all that is left. It stops early, with `out` failed but no error, at the buffer's cap. */
MUST_CHECK bool file_read(int fd, const char *name, struct buffer *out, struct error *error);
/* All of it. A failure leaves errno set. */
MUST_CHECK bool file_write(int fd, struct slice content);
/* False while a write would wait, as on a terminal after Ctrl-S or a pipe that nobody reads. */
bool stderr_has_room(void);

/*
 * Locks one byte of a file that exists, among all threads and processes, unless that is locked
 * already: then `*lock` is -1. The lock lasts until every copy of the descriptor is closed. That is
 * open only for reading, so a process that is not trusted may hold it. A failure leaves errno set.
 */
MUST_CHECK bool file_try_lock(const char *path, off_t byte, int *lock);
/* It takes no lock, which another that asked at the same time would mistake for a holder's. */
MUST_CHECK bool file_test_lock(const char *path, off_t byte, bool *is_locked);

enum file_clash {
    FILE_KEEP, /* a file that is there already stays, and that is no error */
    FILE_REPLACE,
};

/* Readers, and a crash, see the whole file or none of it. */
MUST_CHECK bool file_publish(const char *path, struct slice content, mode_t mode,
                             enum file_clash clash, struct error *error);

/*
 * Reads all of `fd` into the empty `out`, as UTF-8 with no byte order mark and with LF at the ends
 * of lines. A file longer than the buffer's cap, or with a NUL, is an error. `name` is for errors.
 */
MUST_CHECK bool text_file_read(int fd, const char *name, struct buffer *out, struct error *error);

/* The number of the line that holds `text.data[offset]`, from 1. */
size_t text_file_line(struct slice text, size_t offset);

/*
 * Puts bodies on a chain, in the file that it was given. Bodies wait unchained and the head moves
 * only over whole lines that the kernel took, so the chain holds whichever write fails.
 * While the disk has no room, the file is unlocked between tries, so that a pruning can take it.
 * Nothing here syncs. The caller provides the locking.
 */
#pragma once

#include "proxy/audit/writer.h"

struct audit_appender {
    const struct audit_backend *backend;
    EVP_MD_CTX *hasher;
    struct audit_file file; /* `fd` is -1 until there is one */
    struct audit_head head;
    uint64_t unsigned_lines;
    bool after_crash; /* for the next header to say */
    bool resuming;    /* this file ends in the `close` of an earlier writer */
    bool has_records; /* in this file */
    bool unusable;    /* this file must not be written again */
    bool too_large;   /* this file has met the limit on a file's size */
    bool lacks_room;  /* the last write met a full disk, so this file is unlocked */
    int64_t written_ms;
    int64_t day; /* of this file's records, in UTC, counted from 1970 */
    uint64_t full_size;

    struct buffer waiting; /* bodies, each with a newline */
    uint64_t dropped;      /* those that found no room there */
    struct buffer lines;

    bool failing;
    struct error failure; /* the latest */
};

/* False while a pruning holds the file. It does not wait. */
MUST_CHECK bool audit_file_lock(const struct audit_file *file);

/* The backend must outlive the appender. Release the appender even if this fails. */
MUST_CHECK bool audit_appender_init(struct audit_appender *appender,
                                    const struct audit_backend *backend, struct error *error);
void audit_appender_release(struct audit_appender *appender);

/* Turns to another file. The caller closes the previous one. */
void audit_appender_use(struct audit_appender *appender, const struct audit_file *file);
/* Closes a file that has been removed, whose space and inode the next one may need. */
bool audit_appender_drop_removed(struct audit_appender *appender);
/* Whether its file is missing, altered, full, of a past day, or ahead of the clock. */
bool audit_appender_needs_file(struct audit_appender *appender);

/* Keeps the body for a later write. The record of a leak has room that no other can take. */
void audit_appender_defer(struct audit_appender *appender, struct slice body, bool is_leak);
/* Writes what waits, usually in one system call. What fails to be written goes on waiting. */
bool audit_appender_flush(struct audit_appender *appender);
/* Writes what waits and then this body, which on failure is forgotten. */
MUST_CHECK bool audit_appender_write(struct audit_appender *appender, struct slice body);

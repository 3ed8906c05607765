/*
 * Appends to the audit log. Each writer has a chain and files of its own, and threads may share it.
 * Nothing here waits for a disk to sync, but for opening, closing, and the records of changes and
 * runs. A writer holds no key and opens no file: it asks its backend. For the one that a home
 * provides, see proxy/audit/files/open.h.
 */
#pragma once

#include <limits.h>

#include "proxy/audit/record.h"

enum {
    AUDIT_FILE_SIZE_DEFAULT = 32 << 20
};

/* A file that is open for appending and locked, and that the catalog knows. */
struct audit_file {
    int fd;         /* the writer closes it */
    int chain_lock; /* the backend's: while any copy is open, no other writer takes the chain */
    struct audit_name name;
    char path[PATH_MAX]; /* for noticing that it has been removed or replaced */
    uint64_t inode, size;
    int64_t modified_ms; /* when it was opened */

    /* How the chain stood before this writer. It reads these from its first file only. */
    struct audit_head head;
    bool after_crash; /* the last writer did not close its file, or that has been altered */
};

/* Where a file ends, and the line that ends there. */
struct audit_mark {
    uint64_t size;
    struct audit_head head;
    bool closed; /* by a writer that stopped in good order */
};

/*
 * All that a writer needs privilege for. A worker's backend makes each call a message to keyd, so
 * the one behind that trusts no argument. The writer never names a chain, and so can neither reach
 * the files of others nor have anything signed but a new head of its own chain.
 *
 * `sign` and `trim` are called by whichever thread is recording, and must not wait for a disk to
 * sync. The others may wait, and come one at a time.
 */
struct audit_backend {
    void *context;
    char public_key[AUDIT_KEY_DIGITS + 1];

    /* The chain's next file, which is empty. Only the first may be one that is being continued. */
    bool (*open_file)(void *context, struct audit_file *file, struct error *error);
    bool (*sign)(void *context, const struct audit_head *head,
                 char signature[static AUDIT_SIGNATURE_DIGITS + 1]);
    /* Cuts the chain's file of this number back to `size`, if that takes only a torn line. */
    bool (*trim)(void *context, uint32_t number, uint64_t size);
    /* Tells the catalog how much of the latest file is on the disk, so that a cut is noticed. */
    bool (*anchor)(void *context, uint32_t number, const struct audit_mark *synced);
    /* Indexes a little of the chain's finished files. True if there is more to do. */
    bool (*index)(void *context);
    /* Gives up the chain, and frees the context. */
    void (*close)(void *context);
};

struct audit_writer;

/*
 * Takes the backend, even on failure. A log that cannot be written yet is no error here. Opening
 * and closing may make the backend write to the store, so this thread must hold no transaction.
 */
MUST_CHECK struct audit_writer *audit_writer_new(const struct audit_backend *backend,
                                                 struct error *error);
/* False, with the reason, while the writer has no file that it can use. */
MUST_CHECK bool audit_has_file(struct audit_writer *writer, struct error *error);
/* Whether its last try failed. It looks at its file each second, and tries again by itself. */
bool audit_is_failing(struct audit_writer *writer);
/* Writes and signs what is left. */
void audit_close(struct audit_writer **writer);

/* A new file is begun soon after this many bytes, and each day. */
void audit_rotate_at(struct audit_writer *writer, uint64_t size);

/* Told of each request that has ended, folded or not, on the thread that records it. */
struct audit_observer {
    void (*note)(void *context, const struct audit_request *request); /* may be NULL */
    void *context;
};

/* Before any request is recorded. */
void audit_observe(struct audit_writer *writer, struct audit_observer observer);

/*
 * True once the kernel has the record. If false, the request must be neither held nor sent. For one
 * that is held, it is called again on its release: see audit_record_begin.
 */
MUST_CHECK bool audit_begin(struct audit_writer *writer, const struct audit_request *request);
/* The outcome of a request that audit_begin recorded. It reaches the file within a second. */
void audit_end(struct audit_writer *writer, const struct audit_request *request);
/*
 * A request that ended without audit_begin: nothing was sent. A flood of these from one agent or
 * source is folded into few records with a count: see flood.h.
 */
void audit_unsent(struct audit_writer *writer, const struct audit_request *request);

/* Writes and syncs. It may write to the store, so this thread must hold no transaction. */
MUST_CHECK bool audit_change(struct audit_writer *writer, const struct audit_change *change,
                             struct error *error);

/* Before any request is recorded: each that this writer records then has the run's id. */
void audit_join_run(struct audit_writer *writer, const char id[static AUDIT_ID_SIZE]);
/* Both write and sync, as audit_change does. The start is recorded at the time in the run's id. */
MUST_CHECK bool audit_run_start(struct audit_writer *writer, const struct audit_run *run,
                                struct error *error);
MUST_CHECK bool audit_run_end(struct audit_writer *writer, const struct audit_run *run,
                              struct error *error);

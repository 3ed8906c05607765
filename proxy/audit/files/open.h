/*
 * Opens a writer on a home's audit log. This is the privileged side of the writer's backend (see
 * proxy/audit/writer.h): it holds the audit key and the chain's lock, makes the files, and keeps
 * the store's catalog of them.
 */
#pragma once

#include "proxy/audit/writer.h"
#include "proxy/store/home.h"

/* As audit_writer_new. The home must outlive the writer. */
MUST_CHECK struct audit_writer *audit_open(const struct home *home, struct error *error);
/* Only the backend, for a writer in another process. */
MUST_CHECK bool audit_open_backend(struct audit_backend *backend, const struct home *home,
                                   struct error *error);
/* As audit_change for each, with a writer that is opened for the purpose. */
MUST_CHECK bool audit_record_changes(const struct home *home, const struct audit_change *changes,
                                     size_t count, struct error *error);
/* Finishes the last file of a chain that has no writer, by beginning another. */
MUST_CHECK bool audit_rotate_idle(const struct home *home, const char *chain, struct error *error);

/* Whether the log's disk has no block left for this process. It writes nothing. */
bool audit_disk_is_full(const struct home *home);
/* Tries what a new writer must do to the home's files, and leaves no record. */
MUST_CHECK bool audit_try_writing(const struct home *home, struct error *error);

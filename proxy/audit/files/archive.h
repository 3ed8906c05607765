/*
 * Compressed files. Ours are in Zstandard's seekable format: frames that can each be read alone,
 * and then a table of their sizes. What zstd or gzip made is first unpacked into a temporary file.
 */
#pragma once

#include "proxy/audit/files/catalog.h"

struct audit_archive;

/* It borrows `fd`. */
MUST_CHECK struct audit_archive *audit_archive_open(int fd, enum audit_form form,
                                                    struct error *error);
void audit_archive_close(struct audit_archive **archive);

/* These two speak of the content. Fewer bytes than asked for are read only at its end. */
uint64_t audit_archive_size(const struct audit_archive *archive);
MUST_CHECK bool audit_archive_read(struct audit_archive *archive, uint64_t offset, char *bytes,
                                   size_t *size, struct error *error);

/* Compresses all of one file into another. */
MUST_CHECK bool audit_archive_write(int from, int to, struct error *error);

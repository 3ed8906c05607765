/* Reads the lines of audit files, compressed or still growing, through a bounded window. */
#pragma once

#include "proxy/audit/files/archive.h"

enum audit_read {
    AUDIT_READ_LINE,
    AUDIT_READ_END,
    AUDIT_READ_TORN,    /* the end, after bytes that lack their newline */
    AUDIT_READ_MISSING, /* there is no such file */
    AUDIT_READ_SPOILED, /* it cannot be unpacked, and the error says why */
    AUDIT_READ_ERROR,
};

/* Set `folder`, and zero the rest. */
struct audit_source {
    const char *folder;

    bool is_open;
    int fd;
    struct audit_archive *archive;
    struct audit_name name;
    char *window;
    size_t length, capacity;
    uint64_t window_offset;
};

/*
 * The line that starts at `*offset`, which then moves past it. The text has no newline and lives
 * until the next call. A line longer than the format allows comes in pieces.
 */
MUST_CHECK enum audit_read audit_source_read(struct audit_source *source,
                                             const struct audit_name *name, uint64_t *offset,
                                             struct slice *text, struct error *error);
/* The length of the content, or 0 if the file cannot be opened. */
uint64_t audit_source_size(struct audit_source *source, const struct audit_name *name);
/* Frees the window and closes the file. The source stays usable. */
void audit_source_release(struct audit_source *source);

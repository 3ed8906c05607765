/*
 * The content of one audit file at a time, compressed or still growing: its lines, read through a
 * bounded window, and where in it a time is to be found. A source owns its descriptor and window.
 */
#pragma once

#include "proxy/audit/files/catalog.h"

enum audit_read {
    AUDIT_READ_LINE,
    AUDIT_READ_END,
    AUDIT_READ_TORN,    /* the end, after bytes that lack their newline */
    AUDIT_READ_MISSING, /* there is no such file */
    AUDIT_READ_SPOILED, /* it cannot be unpacked, and the error says why */
    AUDIT_READ_ERROR,
};

/* Where in a chain a line starts. */
struct audit_place {
    uint32_t file; /* 0 for no place */
    uint64_t offset;
};

int audit_place_compare(struct audit_place a, struct audit_place b);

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
/* Frees the window and closes the file. The source stays usable. */
void audit_source_release(struct audit_source *source);

/* Moves `*offset` to the start of the next line, unless it is 0, and says when that was written. */
MUST_CHECK bool audit_source_probe(struct audit_source *source, const struct audit_name *name,
                                   uint64_t *offset, int64_t *written_ms);
/* 0, or the start of one of the last lines to be written before this time. */
uint64_t audit_source_search(struct audit_source *source, const struct audit_name *name,
                             int64_t time_ms);

/*
 * One pass over a finished file, to find its span of time for the catalog. A reader passes over the
 * files that lie outside its period, and reads any that has no span. Start from zeros but for the
 * name.
 */
struct audit_indexer {
    struct audit_name name;
    uint64_t offset;
    char first_id[AUDIT_ID_LENGTH + 1];
    char earliest[AUDIT_TIME_SIZE], latest[AUDIT_TIME_SIZE];
    struct audit_span span; /* zeros until AUDIT_READ_END, and after it if no time was found */
};

/* Takes in about `budget` bytes. AUDIT_READ_LINE means that there are more. */
MUST_CHECK enum audit_read audit_indexer_read(struct audit_indexer *indexer,
                                              struct audit_source *source, uint64_t budget,
                                              struct error *error);

/* Compresses all of one file into another. */
MUST_CHECK bool audit_archive_write(int from, int to, struct error *error);

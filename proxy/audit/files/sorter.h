/*
 * Hands out one chain's records in order of time. A request is two lines, which may lie far apart.
 * So a sorter collects a bounded batch of beginnings, looks ahead for their ends, and remembers
 * only where each line is.
 */
#pragma once

#include "proxy/audit/files/cursor.h"
#include "proxy/audit/files/integrity.h"
#include "proxy/audit/files/query.h"

/* What the sorters of one reader share. */
struct audit_listing {
    const struct home *home;
    struct audit_query query;
    struct audit_catalog files; /* in the folder; what is written after this is not read */
    struct audit_catalog known; /* in the store, for their spans */
    int64_t since_ms, until_ms;
    char since[AUDIT_TIME_SIZE], until[AUDIT_TIME_SIZE];
    /* Unwanted records are sorted too, so that a position does not depend on the filters. */
    bool tracks_positions;
    bool is_through; /* the query's `through_id` has been taken, whether or not it was wanted */
    uint64_t damaged_lines;
    size_t bytes_copied; /* that all sorters hold */
    struct audit_progress progress;
    uint64_t bytes_done, bytes_due; /* of the period's files */
};

struct audit_sorter;

/* Whether a file may hold a record of the period, or, if `awaits_ends`, the end of one. */
bool audit_listing_needs(const struct audit_listing *listing, const struct audit_entry *file,
                         bool awaits_ends);
/* The offset in a file that passes over what was written before the period. */
uint64_t audit_listing_find_start(const struct audit_listing *listing, struct audit_source *source,
                                  const struct audit_name *name);

/* For the chain of this file. The listing must outlive it. */
MUST_CHECK struct audit_sorter *
audit_sorter_new(struct audit_listing *listing, const struct audit_name *file, struct error *error);
void audit_sorter_free(struct audit_sorter *sorter);
/* Makes the listing stop exactly at the chain's last whole line, which a position has to name. */
MUST_CHECK bool audit_sorter_fix_end(struct audit_sorter *sorter, struct error *error);
/* Starts anew, on the listing's period. */
void audit_sorter_rewind(struct audit_sorter *sorter);

/* The time of the next record, or NULL if there is none. */
MUST_CHECK bool audit_sorter_peek(struct audit_sorter *sorter, const char **time,
                                  struct error *error);
/* Takes that record. `*record` belongs to the caller, and is NULL if it is unwanted or damaged. */
MUST_CHECK bool audit_sorter_take(struct audit_sorter *sorter, cJSON **record, struct error *error);
/* Of the record that was taken last. */
struct audit_record_lines audit_sorter_last_lines(const struct audit_sorter *sorter);
/* What has been taken so far. It must have had its end fixed, and have been peeked at. */
struct audit_position audit_sorter_position(const struct audit_sorter *sorter);

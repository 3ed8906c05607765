/*
 * The log's index: the span of time of each finished file, kept in the store's entry for it. A
 * reader passes over the files that lie outside its period, and reads any that has no span.
 */
#pragma once

#include "proxy/audit/files/source.h"

/* One pass over a file. Start from zeros but for the name. */
struct audit_gauge {
    struct audit_name name;
    uint64_t offset;
    char first_id[AUDIT_ID_LENGTH + 1];
    char earliest[AUDIT_TIME_SIZE], latest[AUDIT_TIME_SIZE];
};

/* Takes in about `budget` bytes. AUDIT_READ_LINE means that there are more. */
MUST_CHECK enum audit_read audit_gauge_read(struct audit_gauge *gauge, struct audit_source *source,
                                            uint64_t budget, struct error *error);
/* Zeros if no time was found. */
struct audit_span audit_gauge_span(const struct audit_gauge *gauge);

/*
 * Gives the records that a query selects as rows, in no order, for adding up. It is several times
 * as fast as the reader, since it works from summaries (see summary.h) and parses each distinct key
 * once. Memory does not grow with the log.
 */
#pragma once

#include "proxy/audit/files/query.h"
#include "proxy/audit/files/split.h"
#include "proxy/audit/files/summary_cache.h"

/* Records that are alike, and lie in one bucket of time. It lasts for the call that gets it. */
struct audit_row {
    const cJSON *record; /* as the reader gives each, but for what split.h leaves out of a key */
    uint64_t count;
    int64_t newest_ms;
    struct audit_amounts amounts; /* of them all */
};

enum audit_rows_result {
    AUDIT_ROWS_OK,
    AUDIT_ROWS_DECLINED, /* only the reader can answer, and the rows so far are to be forgotten */
    AUDIT_ROWS_ERROR,
};

struct audit_rows_request {
    const struct home *home;
    const struct audit_query *query;
    int64_t bucket_ms;                 /* counted from 1970; or 0 */
    struct audit_summary_cache *cache; /* may be NULL */
    /* Any result but AUDIT_ROWS_OK ends the reading, and is its result. */
    enum audit_rows_result (*visit)(void *context, const struct audit_row *row,
                                    struct error *error);
    void *context;
};

MUST_CHECK enum audit_rows_result audit_rows_read(const struct audit_rows_request *request,
                                                  uint64_t *damaged_lines, struct error *error);

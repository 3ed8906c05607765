/* Makes the objects that people and scripts see from the lines of the files. */
#pragma once

#include "proxy/audit/files/query.h"

/*
 * From a record's first line and any `end` or `release`. `*record` belongs to the caller. It stays
 * NULL if the query does not accept it, or if its first line is empty or damaged. The time is not
 * judged.
 */
MUST_CHECK bool audit_assemble(const struct audit_query *query, struct slice start_text,
                               struct slice end_text, cJSON **record, bool *is_damaged,
                               struct error *error);
/* A `gap` of unknown size that no file holds. Its id follows from the two. NULL for no memory. */
MUST_CHECK cJSON *audit_assemble_gap(int64_t time_ms, const char *detail);

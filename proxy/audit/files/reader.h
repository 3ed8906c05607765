/*
 * Reads the log as people and scripts see it: oldest first across all chains, with one object for
 * each request. Memory does not grow with the number of records. Nothing here checks the chains.
 */
#pragma once

#include "proxy/audit/files/integrity.h"
#include "proxy/audit/files/query.h"

struct audit_reader;

/* It sees what has been written so far. The home and the query's texts must outlive it. */
MUST_CHECK struct audit_reader *audit_reader_open(const struct home *home, struct audit_query query,
                                                  struct error *error);
/*
 * The same for the records that come after a cursor, in the order in which they became final: see
 * feed.h. The query's limit is not used. On failure, `*is_refused` says if the cursor is to blame.
 */
MUST_CHECK struct audit_reader *audit_reader_resume(const struct home *home,
                                                    struct audit_query query, const char *after,
                                                    bool *is_refused, struct error *error);
void audit_reader_close(struct audit_reader **reader);

/* `*record` belongs to the caller, and is NULL if there are no more. */
MUST_CHECK bool audit_reader_next(struct audit_reader *reader, cJSON **record, struct error *error);
/*
 * Lets the reader see what has been written since it last looked: this is how to follow. The query
 * must wait for ends, and the reader must have run out.
 */
MUST_CHECK bool audit_reader_refresh(struct audit_reader *reader, struct error *error);
/*
 * The cursor after all that has been given or passed over, if the query wants cursors. It lives
 * until the next call. NULL on failure.
 */
MUST_CHECK const char *audit_reader_cursor(struct audit_reader *reader, struct error *error);

/* For both, `*record` belongs to the caller, and is NULL if there is no such record. */
MUST_CHECK bool audit_first(const struct home *home, struct audit_query query, cJSON **record,
                            struct error *error);
/* `integrity` may be NULL, which spares the check. */
MUST_CHECK bool audit_find(const struct home *home, const char *id, cJSON **record,
                           enum audit_integrity *integrity, struct error *error);

#define AUDIT_NOT_FOUND                                                                       \
    "no record has this id; it may have been pruned, or folded into one record with a flood " \
    "of other refusals"

/* How many lines were passed over because they are not records. */
uint64_t audit_reader_damaged_lines(const struct audit_reader *reader);
/* How many times records were found to be lost after a cursor. A `gap` stands for each. */
uint64_t audit_reader_gaps(const struct audit_reader *reader);

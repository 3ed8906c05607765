/*
 * Reads on from a cursor. Each record comes once, in its final form, and a chain's come in the
 * order in which they settled, so a request that stays open holds back no other. Where records have
 * been lost to the reader, as by pruning, a `gap` is made up to say so, and no filter drops that.
 */
#pragma once

#include "proxy/audit/files/cursor.h"
#include "proxy/audit/files/query.h"

struct audit_feed;

/*
 * It copies the cursor, which is NULL to start from whatever the log still has. The home and the
 * query must outlive it. Refresh it before reading.
 */
MUST_CHECK struct audit_feed *audit_feed_open(const struct home *home,
                                              const struct audit_query *query,
                                              const struct audit_cursor *cursor,
                                              struct error *error);
void audit_feed_close(struct audit_feed **feed);

/* Lets the feed see what has been written since it last looked. */
MUST_CHECK bool audit_feed_refresh(struct audit_feed *feed, struct error *error);
/*
 * Whether the log has the lines that the cursor names. It lacks them if the cursor is of another
 * home, or if the log was rolled back. `*fits` is then false, and `error` says why.
 */
MUST_CHECK bool audit_feed_check(struct audit_feed *feed, bool *fits, struct error *error);

/* `*record` belongs to the caller. It is NULL if there are no more, or the work is used up. */
MUST_CHECK bool audit_feed_next(struct audit_feed *feed, cJSON **record, struct error *error);
/* What has been given or passed over so far. It belongs to the feed. */
const struct audit_cursor *audit_feed_cursor(const struct audit_feed *feed);
/* How many gaps it has made up. */
uint64_t audit_feed_gaps(const struct audit_feed *feed);

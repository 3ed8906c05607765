/*
 * A second thread for sums, which nearly halves the wait for those that are not yet cached. While
 * the sums go through a listing's files from the first, it puts summaries into the cache from the
 * last, until the two meet. It only fills the cache, so no result depends on how far it comes.
 */
#pragma once

#include "proxy/audit/files/sorter.h"
#include "proxy/audit/files/summary_cache.h"

struct audit_read_ahead;

/*
 * It reads the listing's home, catalogs and period, which must stay as they are until it is
 * stopped. NULL if there is no processor or thread to spare, which the others accept.
 */
struct audit_read_ahead *audit_read_ahead_start(const struct audit_listing *listing,
                                                struct audit_summary_cache *cache);
/* The caller has come to the file at this index. */
void audit_read_ahead_reach(struct audit_read_ahead *ahead, size_t index);
void audit_read_ahead_stop(struct audit_read_ahead **ahead);

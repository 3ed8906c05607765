/*
 * Keeps the summaries of segments (see summary.h) in memory, so that sums which are asked for again
 * and again need not read the files each time. It owns copies of them. Threads may share it.
 */
#pragma once

#include "proxy/audit/files/catalog.h"

enum {
    AUDIT_SUMMARY_CACHE_SIZE = 64 << 20
};

/* A segment of a file as that is now. Any write, and any other file by that name, changes it. */
struct audit_segment {
    struct audit_name name;
    uint64_t offset;
    struct audit_file_state {
        uint64_t device, inode;
        int64_t size, modified_ns, changed_ns;
    } state;
};

struct audit_summary_cache;

/* When it has more than `size_max` bytes, it drops the summaries of the oldest records. */
MUST_CHECK struct audit_summary_cache *audit_summary_cache_new(size_t size_max);
void audit_summary_cache_free(struct audit_summary_cache **cache);

/*
 * Call it before the file is read. False if nothing of this file may be cached: it is gone, or was
 * changed so lately that another change could leave its state the same.
 */
MUST_CHECK bool audit_file_state_read(const char *folder, const struct audit_entry *file,
                                      struct audit_file_state *state);

/* Replaces what `summary` held. False if the cache has none. */
MUST_CHECK bool audit_summary_cache_get(struct audit_summary_cache *cache,
                                        const struct audit_segment *segment,
                                        struct buffer *summary);
/* Does nothing if there is no memory. */
void audit_summary_cache_put(struct audit_summary_cache *cache, const struct audit_segment *segment,
                             const struct buffer *summary);

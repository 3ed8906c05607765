/*
 * Keeps the summaries of segments (see summary.h) in memory, so that sums which are asked for again
 * and again need not read the files each time. It owns copies of them. Threads may share it.
 */
#pragma once

#include "proxy/audit/files/summary.h"

enum {
    AUDIT_SUMMARY_CACHE_SIZE = 64 << 20,
    /* A cached summary is of all time, by steps of this length. */
    AUDIT_CACHED_STEP_MS = 60 * 1000,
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

/* As audit_summarize, from the cache if that has the summary. Otherwise it gets a copy. */
MUST_CHECK bool audit_summary_cache_provide(struct audit_summary_cache *cache,
                                            struct audit_summarizer *summarizer,
                                            struct audit_source *source,
                                            const struct audit_segment *segment,
                                            struct buffer *summary, struct error *error);

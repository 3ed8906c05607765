#include "proxy/audit/files/read_ahead.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "proxy/base/processors.h"

enum {
    /* Of summaries, before they are compressed. With more, it would only push out its own. */
    READ_AHEAD_MAX = 4 * AUDIT_SUMMARY_CACHE_SIZE
};

struct audit_read_ahead {
    const struct audit_listing *listing;
    struct audit_summary_cache *cache;
    atomic_size_t reached;
    pthread_t thread;
};

/* The sums meet any error for themselves. */
static void *read_ahead(void *context)
{
    struct audit_read_ahead *ahead = context;
    const struct audit_listing *listing = ahead->listing;
    SCOPED(audit_source_release)
    struct audit_source source = {.folder = home_audit_path(listing->home)};
    SCOPED(audit_summarizer_free)
    struct audit_summarizer *summarizer = audit_summarizer_new(ERROR_IGNORED);
    SCOPED(buffer_release) struct buffer summary = AUDIT_SUMMARY_BUFFER;
    size_t size = 0;
    for (size_t i = listing->files.count; summarizer && i-- && size < READ_AHEAD_MAX;) {
        const struct audit_entry *file = &listing->files.entries[i];
        struct audit_segment segment = {.name = file->name};
        bool has_more = i > ahead->reached && audit_listing_needs(listing, file, false) &&
                        audit_file_state_read(source.folder, file, &segment.state);
        while (has_more && i > ahead->reached &&
               audit_summary_cache_provide(ahead->cache, summarizer, &source, &segment, &summary,
                                           ERROR_IGNORED)) {
            size += buffer_length(&summary);
            segment.offset = audit_summary_head(&summary)->end_offset;
            has_more = !audit_summary_head(&summary)->ends_file;
        }
    }
    return NULL;
}

struct audit_read_ahead *audit_read_ahead_start(const struct audit_listing *listing,
                                                struct audit_summary_cache *cache)
{
    struct audit_read_ahead *ahead = processors_count(2) == 2 ? malloc(sizeof *ahead) : NULL;
    if (!ahead)
        return NULL;
    *ahead = (struct audit_read_ahead){.listing = listing, .cache = cache};
    if (pthread_create(&ahead->thread, NULL, read_ahead, ahead) == 0)
        return ahead;
    free(ahead);
    return NULL;
}

void audit_read_ahead_reach(struct audit_read_ahead *ahead, size_t index)
{
    if (ahead)
        ahead->reached = index;
}

void audit_read_ahead_stop(struct audit_read_ahead **ahead)
{
    if (!*ahead)
        return;
    (*ahead)->reached = SIZE_MAX;
    pthread_join((*ahead)->thread, NULL);
    free(*ahead);
    *ahead = NULL;
}

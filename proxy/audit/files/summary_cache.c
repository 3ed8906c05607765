#include "proxy/audit/files/summary_cache.h"

#include <inttypes.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <zstd.h>

#include "proxy/base/clock.h"

enum {
    /* The coarsest file systems keep times to two seconds. */
    SETTLING_MS = 2000,
    /* Each summary counts as at least this much, which bounds the search for the oldest. */
    CHARGE_MIN = 2048,
    COMPRESSION_LEVEL = 1,
    NS_PER_MS = 1000 * 1000,
};

/* Rows repeat their keys, so compression fits about ten times as many. */
struct cached_summary {
    struct audit_segment segment; /* first, so that a segment is a key of the tree */
    int64_t latest_ms;
    size_t size, packed_size;
    char packed[];
};

struct audit_summary_cache {
    pthread_mutex_t lock;
    void *tree; /* by name and offset, so a summary replaces that of its file's earlier state */
    size_t size, size_max;
};

struct audit_summary_cache *audit_summary_cache_new(size_t size_max)
{
    struct audit_summary_cache *cache = malloc(sizeof *cache);
    if (cache)
        *cache = (struct audit_summary_cache){PTHREAD_MUTEX_INITIALIZER, .size_max = size_max};
    return cache;
}

void audit_summary_cache_free(struct audit_summary_cache **cache)
{
    if (!*cache)
        return;
    tdestroy((*cache)->tree, free);
    pthread_mutex_destroy(&(*cache)->lock);
    free(*cache);
    *cache = NULL;
}

/* It wraps around for a time that is centuries away, and still tells such times apart. */
static int64_t nanoseconds(struct timespec time)
{
    return (int64_t)((uint64_t)time.tv_sec * 1000 * NS_PER_MS + (uint64_t)time.tv_nsec);
}

bool audit_file_state_read(const char *folder, const struct audit_entry *file,
                           struct audit_file_state *state)
{
    char path[PATH_MAX];
    struct stat status;
    if (!audit_path(folder, &file->name, file->form, path, ERROR_IGNORED) ||
        stat(path, &status) != 0)
        return false;
    /* Whoever alters a file can set its time of modification back, but not its time of change. */
    *state = (struct audit_file_state){status.st_dev, status.st_ino, status.st_size,
                                       nanoseconds(status.st_mtim), nanoseconds(status.st_ctim)};
    return imaxabs(clock_wall_ms() - state->changed_ns / NS_PER_MS) > SETTLING_MS;
}

static int compare_places(const void *left, const void *right)
{
    const struct audit_segment *a = left;
    const struct audit_segment *b = right;
    int order = strcmp(a->name.chain, b->name.chain);
    return order ? order
                 : audit_place_compare((struct audit_place){a->name.number, a->offset},
                                       (struct audit_place){b->name.number, b->offset});
}

static struct cached_summary *find(const struct audit_summary_cache *cache,
                                   const struct audit_segment *segment)
{
    struct cached_summary *const *found = tfind(segment, &cache->tree, compare_places);
    return found ? *found : NULL;
}

static bool unpack(const struct cached_summary *cached, struct buffer *summary)
{
    buffer_clear(summary);
    char *room = buffer_reserve(summary, cached->size);
    if (!room ||
        ZSTD_decompress(room, cached->size, cached->packed, cached->packed_size) != cached->size)
        return false;
    buffer_commit(summary, cached->size);
    return true;
}

static bool get(struct audit_summary_cache *cache, const struct audit_segment *segment,
                struct buffer *summary)
{
    pthread_mutex_lock(&cache->lock);
    const struct cached_summary *cached = find(cache, segment);
    bool is_found = cached &&
                    memcmp(&cached->segment.state, &segment->state, sizeof segment->state) == 0 &&
                    unpack(cached, summary);
    pthread_mutex_unlock(&cache->lock);
    return is_found;
}

static size_t charge_of(const struct cached_summary *cached)
{
    return MAX(sizeof *cached + cached->packed_size, CHARGE_MIN);
}

static void drop(struct audit_summary_cache *cache, struct cached_summary *cached)
{
    tdelete(cached, &cache->tree, compare_places);
    cache->size -= charge_of(cached);
    free(cached);
}

static void note_oldest(const void *node, VISIT visit, void *context)
{
    (void)visit;
    struct cached_summary *cached = *(struct cached_summary *const *)node;
    struct cached_summary **oldest = context;
    if (!*oldest || cached->latest_ms < (*oldest)->latest_ms)
        *oldest = cached;
}

static struct cached_summary *pack(const struct audit_segment *segment,
                                   const struct buffer *summary)
{
    const struct slice bytes = buffer_view(summary);
    const size_t bound = ZSTD_compressBound(bytes.length);
    char *packed = malloc(bound);
    size_t size =
        packed ? ZSTD_compress(packed, bound, bytes.data, bytes.length, COMPRESSION_LEVEL) : 0;
    struct cached_summary *cached =
        packed && !ZSTD_isError(size) ? malloc(sizeof *cached + size) : NULL;
    if (cached) {
        *cached = (struct cached_summary){*segment, audit_summary_head(summary)->span.latest_ms,
                                          bytes.length, size};
        memcpy(cached->packed, packed, size);
    }
    free(packed);
    return cached;
}

/* It does nothing if there is no memory. */
static void put(struct audit_summary_cache *cache, const struct audit_segment *segment,
                const struct buffer *summary)
{
    struct cached_summary *cached = pack(segment, summary);
    if (!cached)
        return;
    pthread_mutex_lock(&cache->lock);
    struct cached_summary *earlier = find(cache, segment);
    if (earlier)
        drop(cache, earlier);
    if (tsearch(cached, &cache->tree, compare_places))
        cache->size += charge_of(cached);
    else
        free(cached);
    while (cache->size > cache->size_max) {
        struct cached_summary *oldest = NULL;
        twalk_r(cache->tree, note_oldest, &oldest);
        drop(cache, oldest);
    }
    pthread_mutex_unlock(&cache->lock);
}

bool audit_summary_cache_provide(struct audit_summary_cache *cache,
                                 struct audit_summarizer *summarizer, struct audit_source *source,
                                 const struct audit_segment *segment, struct buffer *summary,
                                 struct error *error)
{
    if (get(cache, segment, summary))
        return true;
    const struct audit_grain grain = {0, INT64_MAX, AUDIT_CACHED_STEP_MS};
    if (!audit_summarize(summarizer, source, &segment->name, segment->offset, grain, summary,
                         error))
        return false;
    /* What kept a file from being read, such as a full temporary folder, may pass. */
    if (!audit_summary_head(summary)->is_cut_short)
        put(cache, segment, summary);
    return true;
}

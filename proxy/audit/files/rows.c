#include "proxy/audit/files/rows.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/audit/files/assemble.h"
#include "proxy/audit/files/read_ahead.h"

enum {
    /* When the keys that have been parsed come to more than this, all are forgotten. */
    PARSED_SIZE_MAX = 2 << 20,
    /* With more open requests than fit in this, the reader takes over, which holds only places. */
    OPEN_SIZE_MAX = 32 << 20,
};

/* What audit_assemble made of two keys. Copies of those lie behind it, in the same allocation. */
struct parsed_keys {
    struct slice start, end;
    cJSON *record; /* NULL if it is unwanted */
    bool is_damaged;
};

/* Its sets are trees, which no choice of keys can slow. */
struct rows_ctx {
    const struct audit_rows_request *request;
    struct error *error;
    enum audit_rows_result result; /* once it is not AUDIT_ROWS_OK, nothing more is done */
    struct audit_listing listing;
    struct audit_source source;
    struct audit_summary_cache *cache; /* NULL if there is none, or its steps do not fit */
    struct audit_summarizer *summarizer;
    struct buffer summary;
    void *parsed; /* of struct parsed_keys */
    void *open;   /* of the chain's beginnings that await an end: struct audit_part, by id */
    size_t parsed_size, open_size;
};

static void fail_for_memory(struct rows_ctx *ctx)
{
    ctx->result = AUDIT_ROWS_ERROR;
    error_no_memory(ctx->error);
}

/* Keys. */

static int compare_keys(const void *left, const void *right)
{
    const struct parsed_keys *a = left;
    const struct parsed_keys *b = right;
    int order = slice_compare(a->start, b->start);
    return order ? order : slice_compare(a->end, b->end);
}

static void free_parsed(void *item)
{
    struct parsed_keys *parsed = item;
    json_free(&parsed->record);
    free(parsed);
}

/* NULL if there is no memory. */
static const struct parsed_keys *parse(struct rows_ctx *ctx, struct slice start, struct slice end)
{
    const struct audit_query *query = ctx->request->query;
    struct parsed_keys *const *found =
        tfind(&(struct parsed_keys){.start = start, .end = end}, &ctx->parsed, compare_keys);
    if (found)
        return *found;
    if (ctx->parsed_size > PARSED_SIZE_MAX) {
        tdestroy(ctx->parsed, free_parsed);
        ctx->parsed = NULL;
        ctx->parsed_size = 0;
    }
    const size_t size = sizeof(struct parsed_keys) + start.length + end.length;
    struct parsed_keys *parsed = malloc(size);
    if (!parsed)
        return NULL;
    char *copy = (char *)(parsed + 1);
    slice_copy(copy, start);
    slice_copy(copy + start.length, end);
    *parsed = (struct parsed_keys){.start = {copy, start.length},
                                   .end = {copy + start.length, end.length}};
    if ((audit_query_may_accept_start(query, start) &&
         !audit_assemble(query, start, end, &parsed->record, &parsed->is_damaged, ctx->error)) ||
        !tsearch(parsed, &ctx->parsed, compare_keys)) {
        free_parsed(parsed);
        return NULL;
    }
    ctx->parsed_size += size;
    return parsed;
}

/* A row is both parts, and so is a beginning that has no end. */
static void give(struct rows_ctx *ctx, const struct audit_part *start, const struct audit_part *end)
{
    if (ctx->result != AUDIT_ROWS_OK)
        return;
    const struct parsed_keys *parsed = parse(ctx, audit_part_start(start), audit_part_end(end));
    if (!parsed) {
        fail_for_memory(ctx);
        return;
    }
    ctx->listing.damaged_lines += parsed->is_damaged ? start->count : 0;
    const struct audit_row row = {parsed->record, start->count, start->newest_ms, end->amounts};
    if (row.record)
        ctx->result = ctx->request->visit(ctx->request->context, &row, ctx->error);
}

/* Requests that span segments. */

static int compare_ids(const void *left, const void *right)
{
    return strcmp(((const struct audit_part *)left)->id, ((const struct audit_part *)right)->id);
}

/* Gives the open request that has the id of `part`, if there is one. `end` may be NULL. */
static void close_request(struct rows_ctx *ctx, const struct audit_part *part,
                          const struct audit_part *end)
{
    struct audit_part *const *found = tfind(part, &ctx->open, compare_ids);
    if (!found)
        return;
    struct audit_part *begin = *found;
    give(ctx, begin, end ? end : begin);
    tdelete(begin, &ctx->open, compare_ids);
    ctx->open_size -= audit_part_size(begin);
    free(begin);
}

static void abandon_requests(struct rows_ctx *ctx)
{
    /* A node of a tree starts with the pointer to its item. */
    while (ctx->open)
        close_request(ctx, *(struct audit_part **)ctx->open, NULL);
}

static void open_request(struct rows_ctx *ctx, const struct audit_part *begin)
{
    /* If an id comes twice, an end belongs to the later beginning. */
    close_request(ctx, begin, NULL);
    const size_t size = audit_part_size(begin);
    struct audit_part *copy = malloc(size);
    if (!copy || !tsearch(memcpy(copy, begin, size), &ctx->open, compare_ids)) {
        free(copy);
        fail_for_memory(ctx);
        return;
    }
    ctx->open_size += size;
    if (ctx->result == AUDIT_ROWS_OK && ctx->open_size > OPEN_SIZE_MAX)
        ctx->result = AUDIT_ROWS_DECLINED;
}

/* The open request takes the key of its release, which is given if no end comes. */
static void release_request(struct rows_ctx *ctx, const struct audit_part *release)
{
    struct audit_part **found = tfind(release, &ctx->open, compare_ids);
    if (!found)
        return;
    struct audit_part head = **found;
    head.end_length = release->end_length;
    const size_t growth = audit_part_size(&head) - audit_part_size(*found);
    struct audit_part *grown = realloc(*found, audit_part_size(&head));
    if (!grown) {
        fail_for_memory(ctx);
        return;
    }
    grown->end_length = head.end_length;
    memcpy(grown->keys + head.start_length, audit_part_end(release).data, head.end_length);
    *found = grown;
    ctx->open_size += growth;
}

/* Segments. */

/* No row of the summary has records both inside and outside the period. */
static void use_summary(struct rows_ctx *ctx)
{
    ctx->listing.damaged_lines += audit_summary_head(&ctx->summary)->damaged_lines;
    const struct audit_part *part = NULL;
    while (ctx->result == AUDIT_ROWS_OK && (part = audit_summary_next(&ctx->summary, part))) {
        bool is_in_period =
            part->newest_ms >= ctx->listing.since_ms && part->newest_ms < ctx->listing.until_ms;
        if (part->kind == AUDIT_PART_ROW && is_in_period)
            give(ctx, part, part);
        else if (part->kind == AUDIT_PART_BEGIN && is_in_period)
            open_request(ctx, part);
        else if (part->kind == AUDIT_PART_END)
            close_request(ctx, part, part);
        else if (part->kind == AUDIT_PART_RELEASE)
            release_request(ctx, part);
        else if (part->kind == AUDIT_PART_STOP)
            abandon_requests(ctx);
    }
}

static bool divides(struct audit_span span, int64_t bound_ms)
{
    return span.earliest_ms < bound_ms && bound_ms <= span.latest_ms;
}

/* A cached summary serves unless the period begins or ends within it. */
static bool provide_summary(struct rows_ctx *ctx, const struct audit_segment *segment,
                            bool uses_cache)
{
    const struct audit_grain exact = {ctx->listing.since_ms, ctx->listing.until_ms,
                                      ctx->request->bucket_ms};
    if (uses_cache) {
        if (!audit_summary_cache_provide(ctx->cache, ctx->summarizer, &ctx->source, segment,
                                         &ctx->summary, ctx->error))
            return false;
        const struct audit_span span = audit_summary_head(&ctx->summary)->span;
        if (!divides(span, exact.since_ms) && !divides(span, exact.until_ms))
            return true;
    }
    return audit_summarize(ctx->summarizer, &ctx->source, &segment->name, segment->offset, exact,
                           &ctx->summary, ctx->error);
}

/* Files. */

static void read_file(struct rows_ctx *ctx, const struct audit_entry *file)
{
    struct audit_segment segment = {.name = file->name};
    const bool is_cacheable =
        ctx->cache && audit_file_state_read(ctx->source.folder, file, &segment.state);
    if (!ctx->open)
        segment.offset = audit_listing_find_start(&ctx->listing, &ctx->source, &file->name);
    /* No other query would start a segment just where this one's period does. */
    for (bool is_whole = !segment.offset; ctx->result == AUDIT_ROWS_OK; is_whole = true) {
        if (!provide_summary(ctx, &segment, is_cacheable && is_whole)) {
            ctx->result = AUDIT_ROWS_ERROR;
            return;
        }
        use_summary(ctx);
        const struct audit_summary *head = audit_summary_head(&ctx->summary);
        if (head->ends_file)
            return;
        segment.offset = head->end_offset;
    }
}

static void read_files(struct rows_ctx *ctx)
{
    struct audit_listing *listing = &ctx->listing;
    const struct audit_entry *files = listing->files.entries;
    const size_t count = listing->files.count;
    for (size_t i = 0; i < count; i++)
        listing->bytes_due += audit_listing_needs(listing, &files[i], false) ? files[i].size : 0;
    SCOPED(audit_read_ahead_stop)
    struct audit_read_ahead *ahead =
        ctx->cache ? audit_read_ahead_start(listing, ctx->cache) : NULL;
    for (size_t i = 0; i < count && ctx->result == AUDIT_ROWS_OK; i++) {
        audit_read_ahead_reach(ahead, i);
        if (files[i].size && audit_listing_needs(listing, &files[i], ctx->open != NULL)) {
            audit_progress_report(ctx->request->query->progress, listing->bytes_done,
                                  listing->bytes_due);
            listing->bytes_done += files[i].size;
            read_file(ctx, &files[i]);
        }
        if (i + 1 == count || !audit_same_chain(&files[i].name, &files[i + 1].name))
            abandon_requests(ctx);
    }
}

/* A key has no id and no path, and rows have no order for a limit to go by. */
static bool needs_reader(const struct audit_query *query)
{
    return query->id || query->limit || query->waits_for_ends ||
           (query->host && query->pattern.path.length);
}

enum audit_rows_result audit_rows_read(const struct audit_rows_request *request,
                                       uint64_t *damaged_lines, struct error *error)
{
    const struct audit_query *query = request->query;
    if (needs_reader(query))
        return AUDIT_ROWS_DECLINED;
    struct rows_ctx ctx = {
        .request = request,
        .error = error,
        .cache = request->bucket_ms % AUDIT_CACHED_STEP_MS ? NULL : request->cache,
        .listing = {.home = request->home,
                    .since_ms = query->since_ms,
                    .until_ms = query->until_ms ? query->until_ms : INT64_MAX},
        .source.folder = home_audit_path(request->home),
        .summarizer = audit_summarizer_new(error),
        .summary = AUDIT_SUMMARY_BUFFER,
    };
    /* Without the store's spans, reading is only slower. */
    if (!audit_catalog_from_store(&ctx.listing.known, request->home, ERROR_IGNORED))
        audit_catalog_release(&ctx.listing.known);
    if (ctx.summarizer && audit_catalog_from_folder(&ctx.listing.files, ctx.source.folder, error))
        read_files(&ctx);
    else
        ctx.result = AUDIT_ROWS_ERROR;
    *damaged_lines = ctx.listing.damaged_lines;
    tdestroy(ctx.open, free);
    tdestroy(ctx.parsed, free_parsed);
    buffer_release(&ctx.summary);
    audit_summarizer_free(&ctx.summarizer);
    audit_source_release(&ctx.source);
    audit_catalog_release(&ctx.listing.files);
    audit_catalog_release(&ctx.listing.known);
    return ctx.result;
}

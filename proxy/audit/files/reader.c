/*
 * A reader first merges the chains' sorters, which list by time what is there. It then hands its
 * position to a feed for what comes later. Given a cursor, it has only the feed.
 */
#include "proxy/audit/files/reader.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proxy/audit/files/feed.h"
#include "proxy/audit/files/sorter.h"

enum {
    STRIDE_MIN = 128 << 10,
    STRIDE_MAX = 32 << 20,
};

struct audit_reader {
    struct audit_listing listing;
    uint64_t surplus; /* records still to be passed over, for the limit */
    struct audit_sorter **sorters;
    struct audit_record_lines last_lines;
    struct audit_cursor listed; /* a position for each sorter */
    struct audit_feed *feed;
    bool is_resumed;
    struct buffer cursor_text;
};

/* The listing. */

/* `*oldest` is NULL if no sorter has a record left. */
static bool find_oldest(struct audit_reader *reader, struct audit_sorter **oldest,
                        struct error *error)
{
    const char *oldest_time = NULL;
    for (size_t i = 0; i < reader->listed.count; i++) {
        const char *time = NULL;
        if (!audit_sorter_peek(reader->sorters[i], &time, error))
            return false;
        if (time && (!oldest_time || strcmp(time, oldest_time) < 0)) {
            oldest_time = time;
            *oldest = reader->sorters[i];
        }
    }
    return true;
}

static bool list_next(struct audit_reader *reader, cJSON **record, struct error *error)
{
    for (*record = NULL;; json_free(record)) {
        struct audit_sorter *oldest = NULL;
        if (!find_oldest(reader, &oldest, error))
            return false;
        if (!oldest || reader->listing.is_through)
            return true;
        if (!audit_sorter_take(oldest, record, error))
            return false;
        reader->last_lines = audit_sorter_last_lines(oldest);
        if (*record && !reader->surplus)
            return true;
        reader->surplus -= *record != NULL;
    }
}

/* Starts anew, on the files as they were listed. */
static void rewind_to(struct audit_reader *reader, int64_t since_ms, int64_t until_ms)
{
    struct audit_listing *listing = &reader->listing;
    listing->since_ms = since_ms;
    listing->until_ms = until_ms;
    bool is_any_time = listing->query.searches_whole_files;
    audit_stamp_time(is_any_time ? 0 : since_ms, listing->since);
    audit_stamp_time(is_any_time ? INT64_MAX : until_ms, listing->until);
    listing->is_through = false;
    listing->bytes_done = listing->bytes_due = 0;
    for (size_t i = 0; i < listing->files.count; i++) {
        if (audit_listing_needs(listing, &listing->files.entries[i], false))
            listing->bytes_due += listing->files.entries[i].size;
    }
    for (size_t i = 0; i < reader->listed.count; i++)
        audit_sorter_rewind(reader->sorters[i]);
}

/* An earlier time than `time_ms`, by about `stride` bytes of log; 0 if there are not so many. */
static int64_t step_back(const struct audit_listing *listing, int64_t time_ms, uint64_t stride)
{
    SCOPED(audit_source_release)
    struct audit_source source = {.folder = home_audit_path(listing->home)};
    int64_t nearest_ms = 0;
    for (size_t start = 0, end = 0; start < listing->files.count; start = end) {
        end = audit_catalog_chain_end(&listing->files, start);
        uint64_t left = stride;
        for (size_t i = end; i-- > start;) {
            const struct audit_entry *file = &listing->files.entries[i];
            if (audit_catalog_span(&listing->known, &file->name).earliest_ms >= time_ms)
                continue;
            uint64_t offset = audit_source_search(&source, &file->name, time_ms);
            uint64_t step = MIN(offset, left);
            offset -= step;
            left -= step;
            int64_t written_ms = 0;
            if (!left && audit_source_probe(&source, &file->name, &offset, &written_ms) &&
                written_ms < time_ms) {
                nearest_ms = MAX(nearest_ms, written_ms);
                break;
            }
        }
    }
    return nearest_ms;
}

/* Finds where the limit begins. It counts a period at a time, and so holds no records. */
static bool count_back(struct audit_reader *reader, int64_t *since_ms, int64_t until_ms,
                       struct error *error)
{
    uint64_t count = 0;
    uint64_t stride = STRIDE_MIN;
    int64_t start_ms = until_ms;
    int64_t first_ms = *since_ms; /* of the earliest period that had any, or else of the latest */
    rewind_to(reader, *since_ms, until_ms);
    const uint64_t bytes_due = reader->listing.bytes_due;
    while (count < reader->listing.query.limit && start_ms > *since_ms) {
        int64_t end_ms = start_ms;
        start_ms = step_back(&reader->listing, end_ms, stride);
        start_ms = MAX(start_ms, *since_ms);
        rewind_to(reader, start_ms, end_ms);
        const uint64_t later = count;
        for (bool has_more = true; has_more; count += has_more) {
            SCOPED(json_free) cJSON *record = NULL;
            if (!list_next(reader, &record, error))
                return false;
            has_more = record != NULL;
        }
        if (count > later || end_ms == until_ms)
            first_ms = start_ms;
        rewind_to(reader, start_ms, until_ms);
        audit_progress_report(reader->listing.query.progress, reader->listing.bytes_due, bytes_due);
        stride = MIN(stride * 2, STRIDE_MAX);
    }
    if (count >= reader->listing.query.limit)
        reader->surplus = count - reader->listing.query.limit;
    reader->listing.damaged_lines = 0;
    *since_ms = first_ms;
    return true;
}

static bool needs_positions(const struct audit_query *query)
{
    return query->wants_cursors || query->waits_for_ends;
}

static bool add_sorters(struct audit_reader *reader, struct error *error)
{
    struct audit_listing *listing = &reader->listing;
    struct audit_catalog *files = &listing->files;
    if (!audit_catalog_from_folder(files, home_audit_path(listing->home), error))
        return false;
    reader->sorters = allocate_zeroed(files->count + 1, sizeof(struct audit_sorter *), error);
    for (size_t i = 0; reader->sorters && i < files->count; i = audit_catalog_chain_end(files, i)) {
        const struct audit_name *file = &files->entries[i].name;
        struct audit_sorter *sorter = audit_sorter_new(listing, file, error);
        reader->sorters[reader->listed.count] = sorter;
        if (!sorter || !audit_cursor_add(&reader->listed, file, error) ||
            (needs_positions(&listing->query) && !audit_sorter_fix_end(sorter, error)))
            return false;
    }
    return reader->sorters != NULL;
}

static bool begin_listing(struct audit_reader *reader, struct error *error)
{
    struct audit_listing *listing = &reader->listing;
    const struct audit_query *query = &listing->query;
    int64_t since_ms = query->since_ms;
    int64_t until_ms = query->until_ms ? query->until_ms : INT64_MAX;
    int64_t id_ms = 0;
    if (query->id && audit_id_time(slice_of(query->id), &id_ms)) {
        since_ms = MAX(since_ms, id_ms - AUDIT_ID_SLACK_MS);
        until_ms = MIN(until_ms, id_ms + AUDIT_ID_SLACK_MS);
    }
    /* Without the store's spans, reading is only slower. */
    if (!audit_catalog_from_store(&listing->known, listing->home, ERROR_IGNORED))
        audit_catalog_release(&listing->known);
    if (!add_sorters(reader, error) ||
        (query->limit && !count_back(reader, &since_ms, until_ms, error)))
        return false;
    listing->progress = query->progress;
    listing->tracks_positions = needs_positions(query);
    rewind_to(reader, since_ms, until_ms);
    return true;
}

static void free_sorters(struct audit_reader *reader)
{
    for (size_t i = 0; reader->sorters && reader->sorters[i]; i++)
        audit_sorter_free(reader->sorters[i]);
    free(reader->sorters);
    reader->sorters = NULL;
    audit_cursor_release(&reader->listed);
}

/* The reader. */

static const struct audit_cursor *cursor_of(struct audit_reader *reader)
{
    if (reader->feed)
        return audit_feed_cursor(reader->feed);
    for (size_t i = 0; i < reader->listed.count; i++)
        reader->listed.positions[i] = audit_sorter_position(reader->sorters[i]);
    return &reader->listed;
}

const char *audit_reader_cursor(struct audit_reader *reader, struct error *error)
{
    buffer_clear(&reader->cursor_text);
    return audit_cursor_format(cursor_of(reader), &reader->cursor_text, error)
               ? buffer_string(&reader->cursor_text)
               : NULL;
}

bool audit_reader_next(struct audit_reader *reader, cJSON **record, struct error *error)
{
    if (!(reader->feed ? audit_feed_next(reader->feed, record, error)
                       : list_next(reader, record, error)))
        return false;
    if (!*record || !reader->listing.query.wants_cursors)
        return true;
    /* A log with too many chains for a cursor can still be listed and followed. */
    size_t chains = reader->feed ? audit_feed_cursor(reader->feed)->count : reader->listed.count;
    bool is_null = !reader->is_resumed && chains > AUDIT_CURSOR_CHAINS_MAX;
    const char *cursor = is_null ? "" : audit_reader_cursor(reader, error);
    if (cursor &&
        (cJSON_AddItemToObjectCS(*record, "cursor",
                                 is_null ? cJSON_CreateNull() : cJSON_CreateString(cursor)) ||
         error_no_memory(error)))
        return true;
    json_free(record);
    return false;
}

bool audit_reader_refresh(struct audit_reader *reader, struct error *error)
{
    const struct audit_listing *listing = &reader->listing;
    if (!reader->feed) {
        reader->feed = audit_feed_open(listing->home, &listing->query, cursor_of(reader), error);
        free_sorters(reader);
    }
    return reader->feed && audit_feed_refresh(reader->feed, error);
}

static struct audit_reader *reader_new(const struct home *home, const struct audit_query *query,
                                       struct error *error)
{
    struct audit_reader *reader = allocate_zeroed(1, sizeof *reader, error);
    if (reader)
        *reader = (struct audit_reader){.listing = {.home = home, .query = *query},
                                        .cursor_text = BUFFER_UP_TO(AUDIT_CURSOR_LENGTH_MAX)};
    return reader;
}

struct audit_reader *audit_reader_open(const struct home *home, struct audit_query query,
                                       struct error *error)
{
    struct audit_reader *reader = reader_new(home, &query, error);
    if (reader && !begin_listing(reader, error))
        audit_reader_close(&reader);
    return reader;
}

struct audit_reader *audit_reader_resume(const struct home *home, struct audit_query query,
                                         const char *after, bool *is_refused, struct error *error)
{
    SCOPED(audit_cursor_release) struct audit_cursor cursor = {0};
    bool is_start = !*after || strcmp(after, AUDIT_CURSOR_START) == 0;
    bool fits = is_start || audit_cursor_parse(slice_of(after), &cursor, error);
    struct audit_reader *reader = fits ? reader_new(home, &query, error) : NULL;
    if (reader) {
        reader->is_resumed = true;
        reader->feed =
            audit_feed_open(home, &reader->listing.query, is_start ? NULL : &cursor, error);
        if (!reader->feed || !audit_feed_refresh(reader->feed, error) ||
            !audit_feed_check(reader->feed, &fits, error) || !fits)
            audit_reader_close(&reader);
    }
    *is_refused = !fits;
    return reader;
}

void audit_reader_close(struct audit_reader **reader)
{
    if (!*reader)
        return;
    free_sorters(*reader);
    audit_feed_close(&(*reader)->feed);
    audit_catalog_release(&(*reader)->listing.files);
    audit_catalog_release(&(*reader)->listing.known);
    buffer_release(&(*reader)->cursor_text);
    free(*reader);
    *reader = NULL;
}

bool audit_first(const struct home *home, struct audit_query query, cJSON **record,
                 struct error *error)
{
    SCOPED(audit_reader_close) struct audit_reader *reader = audit_reader_open(home, query, error);
    return reader && audit_reader_next(reader, record, error);
}

static bool find_checked(const struct home *home, struct audit_query query, cJSON **record,
                         enum audit_integrity *integrity, struct error *error)
{
    SCOPED(audit_reader_close) struct audit_reader *reader = audit_reader_open(home, query, error);
    if (reader && audit_reader_next(reader, record, error) &&
        (!*record || !integrity ||
         audit_integrity_check(home, &reader->last_lines, integrity, error)))
        return true;
    json_free(record);
    return false;
}

bool audit_find(const struct home *home, const char *id, cJSON **record,
                enum audit_integrity *integrity, struct error *error)
{
    struct audit_query query = {0};
    *record = NULL;
    if (!audit_query_set(&query, "id", id, error))
        return error_set(error, "that is not a record's id, which has 26 letters and digits");
    if (!find_checked(home, query, record, integrity, error))
        return false;
    /* A record is out of its place if the clock stepped back, or if its time was altered. */
    query.searches_whole_files = true;
    return *record || find_checked(home, query, record, integrity, error);
}

uint64_t audit_reader_damaged_lines(const struct audit_reader *reader)
{
    return reader->listing.damaged_lines;
}

uint64_t audit_reader_gaps(const struct audit_reader *reader)
{
    return reader->feed ? audit_feed_gaps(reader->feed) : 0;
}

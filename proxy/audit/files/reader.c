/*
 * A cursor for each chain hands out that chain's records in order of time, and the reader merges
 * them. A request is two lines, which may lie far apart. So a cursor collects a bounded batch of
 * beginnings, looks ahead for their ends, and remembers only where each line is.
 */
#include "proxy/audit/files/reader.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proxy/audit/files/chain.h"
#include "proxy/audit/files/source.h"

enum {
    /* How far the time in an id may be from its record's. */
    ID_SLACK_MS = 1000,
    BATCH_MIN = 64,
    BATCH_MAX = 32 * 1024,
    SLOTS_PER_ITEM = 2,
    COPIES_SIZE_MAX = 24 << 20,
    STRIDE_MIN = 128 << 10,
    STRIDE_MAX = 32 << 20,
};

struct audit_place {
    uint32_t file; /* 0 for no place */
    uint64_t offset;
};

/* A line, with a copy of it if that spares unpacking it again and there was room. */
struct audit_line_ref {
    struct audit_place place;
    char *copy;
    size_t length;
};

struct audit_item {
    char id[AUDIT_ID_LENGTH + 1];
    char time[AUDIT_TIME_SIZE];
    bool awaits_end;
    struct audit_line_ref start, end;
};

struct audit_cursor {
    struct audit_reader *reader;
    struct audit_name chain; /* of one of its files */
    struct audit_place position;
    bool at_end;
    bool is_unpacking; /* the line in hand came from a compressed file */
    /* An end may lie far from its beginning, so each has a window of its own. */
    struct audit_source starts, ends;

    /* Those from `next` up to `ready` may be handed out. */
    struct audit_item *items;
    size_t next, ready, count, capacity;

    /* A hash table by id of the items that await an end. A slot holds an index plus 1. */
    uint32_t *slots;
    size_t awaited;
};

struct audit_reader {
    const struct home *home;
    struct audit_query query;
    uint64_t surplus; /* records still to be passed over, for the limit */
    struct audit_cursor *cursors;
    size_t cursor_count;
    struct audit_catalog files; /* in the folder; what is written after this is not read */
    struct audit_catalog known; /* in the store, for their spans */
    int64_t since_ms, until_ms;
    char since[AUDIT_TIME_SIZE], until[AUDIT_TIME_SIZE];
    uint64_t damaged_lines;
    size_t bytes_copied; /* that all cursors hold */
    struct audit_progress progress;
    uint64_t bytes_done, bytes_due; /* of the period's files */
};

/* One pass over the lines of a chain. */
struct audit_walk {
    struct audit_source *source;
    const struct audit_entry *file, *last_file;
    struct audit_place at; /* of the next line */
};

/* What every request has, in this order. */
static const char *const REQUEST_FIELDS[] = {
    "id",      "time",     "agent",    "client",   "method",     "scheme",      "host",
    "port",    "path",     "protocol", "verdict",  "reason",     "rule",        "status",
    "secrets", "findings", "actions",  "bytes_up", "bytes_down", "duration_ms",
};
static const char *const OPTIONAL_FIELDS[] = {
    "inspected", "path_truncated", "detail",  "count",           "reasons", "decided_by",
    "run",       "other_methods",  "turn_of", "actions_omitted", "usage",   "estimated_tokens",
    "steps",     "steps_omitted",  "subject",
};
static const char *const ENVELOPE_FIELDS[] = {"written", "seq", "hash"};

/* Where in the files a period is. */

static struct audit_span span_of(const struct audit_reader *reader, const struct audit_entry *file)
{
    const struct audit_entry *known = audit_catalog_find(&reader->known, &file->name);
    return known && known->span.latest_ms ? known->span : (struct audit_span){0, INT64_MAX};
}

/* Whether a file may hold a record of the period, or, if `awaits_ends`, the end of one. */
static bool needs_file(const struct audit_reader *reader, const struct audit_entry *file,
                       bool awaits_ends)
{
    struct audit_span span = span_of(reader, file);
    if (awaits_ends)
        return span.earliest_ms - ID_SLACK_MS < reader->until_ms;
    return span.earliest_ms < reader->until_ms && span.latest_ms >= reader->since_ms;
}

/* An earlier time than `time_ms`, by about `stride` bytes of log; 0 if there are not so many. */
static int64_t step_back(const struct audit_reader *reader, int64_t time_ms, uint64_t stride)
{
    SCOPED(audit_source_release)
    struct audit_source source = {.folder = home_audit_path(reader->home)};
    int64_t nearest_ms = 0;
    for (size_t start = 0, end = 0; start < reader->files.count; start = end) {
        end = audit_catalog_chain_end(&reader->files, start);
        uint64_t left = stride;
        for (size_t i = end; i-- > start;) {
            const struct audit_entry *file = &reader->files.entries[i];
            if (span_of(reader, file).earliest_ms >= time_ms)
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

/* One chain's cursor. */

/* A writer may still append to one file while the next is empty, so empty ones do not count. */
static struct audit_walk walk_from(const struct audit_cursor *cursor, struct audit_source *source)
{
    const struct audit_catalog *files = &cursor->reader->files;
    struct audit_walk walk = {.source = source, .at = cursor->position};
    for (size_t i = 0; i < files->count; i++) {
        const struct audit_entry *file = &files->entries[i];
        if (file->size && file->name.number >= walk.at.file &&
            audit_same_chain(&file->name, &cursor->chain)) {
            walk.file = walk.file ? walk.file : file;
            walk.last_file = file;
        }
    }
    return walk;
}

/* False if the file holds nothing that the cursor needs. */
static bool walk_enter(struct audit_walk *walk, const struct audit_cursor *cursor)
{
    struct audit_reader *reader = cursor->reader;
    if (!needs_file(reader, walk->file, cursor->awaited))
        return false;
    walk->at = (struct audit_place){.file = walk->file->name.number};
    /*
     * What was written before the period is passed over. A record is written after it arrives,
     * unless the clock steps back in between. A file is searched only if its header shows that it
     * has our format.
     */
    const struct audit_name *name = &walk->file->name;
    struct slice text;
    struct audit_header header;
    if (!cursor->awaited && span_of(reader, walk->file).earliest_ms < reader->since_ms &&
        audit_source_read(walk->source, name, &(uint64_t){0}, &text, ERROR_IGNORED) ==
            AUDIT_READ_LINE &&
        audit_header_parse(text, &header, ERROR_IGNORED))
        walk->at.offset =
            audit_source_search(walk->source, name, reader->since_ms - AUDIT_CLOCK_STEP_MAX_MS);
    if (cursor->count < BATCH_MAX) {
        audit_progress_report(reader->progress, reader->bytes_done, reader->bytes_due);
        reader->bytes_done += walk->file->size;
    }
    return true;
}

/* Gives a line, the end, or an error. */
static enum audit_read walk_next(struct audit_walk *walk, const struct audit_cursor *cursor,
                                 struct slice *text, struct audit_place *place, struct error *error)
{
    for (; walk->file && walk->file <= walk->last_file; walk->file++) {
        const struct audit_entry *file = walk->file;
        if (walk->at.file != file->name.number && !walk_enter(walk, cursor))
            continue;
        if (file == walk->last_file && file->form == AUDIT_FORM_PLAIN &&
            walk->at.offset >= file->size)
            break;
        *place = walk->at;
        enum audit_read read =
            audit_source_read(walk->source, &file->name, &walk->at.offset, text, error);
        if (read == AUDIT_READ_LINE || read == AUDIT_READ_ERROR)
            return read;
        cursor->reader->damaged_lines += read == AUDIT_READ_SPOILED;
    }
    return AUDIT_READ_END;
}

/* The id's slot, or the free one where it belongs. Ids are random, so no agent can pick one. */
static uint32_t *find_slot(const struct audit_cursor *cursor, const char *id)
{
    for (uint32_t hash = slice_hash(slice_of(id));; hash++) {
        uint32_t *slot = &cursor->slots[hash % (cursor->capacity * SLOTS_PER_ITEM)];
        if (!*slot || strcmp(cursor->items[*slot - 1].id, id) == 0)
            return slot;
    }
}

static void index_item(struct audit_cursor *cursor, size_t index)
{
    if (!cursor->items[index].awaits_end)
        return;
    *find_slot(cursor, cursor->items[index].id) = (uint32_t)index + 1;
    cursor->awaited++;
}

static void index_all(struct audit_cursor *cursor)
{
    memset(cursor->slots, 0, cursor->capacity * SLOTS_PER_ITEM * sizeof *cursor->slots);
    cursor->awaited = 0;
    for (size_t i = 0; i < cursor->count; i++)
        index_item(cursor, i);
}

static bool grow(struct audit_cursor *cursor, struct error *error)
{
    size_t capacity = cursor->capacity ? cursor->capacity * 2 : BATCH_MIN;
    struct audit_item *items = reallocarray(cursor->items, capacity, sizeof *items);
    if (!items)
        return error_no_memory(error);
    cursor->items = items;
    uint32_t *slots = reallocarray(cursor->slots, capacity * SLOTS_PER_ITEM, sizeof *slots);
    if (!slots)
        return error_no_memory(error);
    cursor->slots = slots;
    cursor->capacity = capacity;
    index_all(cursor);
    return true;
}

static void stop_awaiting(struct audit_cursor *cursor)
{
    for (size_t i = cursor->count; cursor->awaited && i--;) {
        cursor->awaited -= cursor->items[i].awaits_end;
        cursor->items[i].awaits_end = false;
    }
}

static bool copy_member(struct slice text, char *value, size_t size)
{
    return text.length && slice_to_string(text, value, size);
}

static struct audit_line_ref line_ref_new(const struct audit_cursor *cursor, struct slice text,
                                          struct audit_place place)
{
    bool has_room = cursor->reader->bytes_copied + text.length <= COPIES_SIZE_MAX;
    char *copy = cursor->is_unpacking && has_room ? malloc(text.length) : NULL;
    if (!copy)
        return (struct audit_line_ref){.place = place};
    memcpy(copy, text.data, text.length);
    cursor->reader->bytes_copied += text.length;
    return (struct audit_line_ref){place, copy, text.length};
}

/* No end can follow the death or the exit of the writer that began the request. */
static bool note_ends(struct audit_cursor *cursor, enum audit_kind kind, struct slice text,
                      struct audit_place place, struct error *error)
{
    struct audit_header header = {0};
    if (kind == AUDIT_KIND_FILE && !audit_header_parse(text, &header, error) && header.is_newer)
        return false;
    if (kind == AUDIT_KIND_CLOSE || header.after_crash)
        stop_awaiting(cursor);
    char id[AUDIT_ID_LENGTH + 1];
    if (kind != AUDIT_KIND_END || !cursor->awaited ||
        !copy_member(audit_line_id(text), id, sizeof id))
        return true;
    uint32_t slot = *find_slot(cursor, id);
    if (slot && cursor->items[slot - 1].awaits_end) {
        cursor->items[slot - 1].end = line_ref_new(cursor, text, place);
        cursor->items[slot - 1].awaits_end = false;
        cursor->awaited--;
    }
    return true;
}

static bool collect(struct audit_cursor *cursor, enum audit_kind kind, struct slice text,
                    struct audit_place place, struct error *error)
{
    if (kind != AUDIT_KIND_BEGIN && kind != AUDIT_KIND_REQUEST && kind != AUDIT_KIND_CHANGE &&
        kind != AUDIT_KIND_GAP && kind != AUDIT_KIND_RUN) {
        struct audit_line line;
        cursor->reader->damaged_lines +=
            kind == AUDIT_KIND_UNKNOWN && !audit_line_parse(text, &line);
        return note_ends(cursor, kind, text, place, error);
    }
    struct audit_item item = {.awaits_end = kind == AUDIT_KIND_BEGIN};
    if (!copy_member(audit_line_id(text), item.id, sizeof item.id) ||
        !copy_member(audit_line_time(text), item.time, sizeof item.time)) {
        cursor->reader->damaged_lines++;
        return true;
    }
    const struct audit_query *query = &cursor->reader->query;
    if (strcmp(item.time, cursor->reader->since) < 0 ||
        strcmp(item.time, cursor->reader->until) >= 0 ||
        (query->id && !slice_equal_nocase(slice_of(item.id), slice_of(query->id))) ||
        !audit_query_may_accept_start(query, text))
        return true;
    if (cursor->count == cursor->capacity && !grow(cursor, error))
        return false;
    item.start = line_ref_new(cursor, text, place);
    cursor->items[cursor->count] = item;
    index_item(cursor, cursor->count++);
    return true;
}

/* Fills the batch, and then reads on for as long as ends are awaited. */
static bool scan(struct audit_cursor *cursor, struct error *error)
{
    SCOPED(audit_source_release) struct audit_source source = {.folder = cursor->starts.folder};
    struct audit_walk walk = walk_from(cursor, &source);
    size_t enough = cursor->reader->query.id ? 1 : BATCH_MAX;
    while (cursor->count < enough || cursor->awaited) {
        struct slice text;
        struct audit_place place;
        enum audit_read read = walk_next(&walk, cursor, &text, &place, error);
        if (read != AUDIT_READ_LINE)
            return read == AUDIT_READ_END;
        cursor->is_unpacking = source.archive != NULL;
        bool has_room = cursor->count < BATCH_MAX;
        if (has_room)
            cursor->position = walk.at;
        if (!(has_room ? collect : note_ends)(cursor, audit_kind_of(text), text, place, error))
            return false;
    }
    return true;
}

static int compare(const void *left, const void *right)
{
    const struct audit_item *a = left;
    const struct audit_item *b = right;
    if (a->awaits_end != b->awaits_end)
        return a->awaits_end ? 1 : -1;
    int order = strcmp(a->time, b->time);
    if (order)
        return order;
    const struct audit_place first = a->start.place;
    const struct audit_place second = b->start.place;
    if (first.file != second.file)
        return first.file < second.file ? -1 : 1;
    return (first.offset > second.offset) - (first.offset < second.offset);
}

/* Whether the chain's writer is gone, and we have read all that it wrote. */
static bool is_abandoned(const struct audit_cursor *cursor)
{
    const struct home *home = cursor->reader->home;
    SCOPED(audit_catalog_release) struct audit_catalog files = {0};
    if (audit_chain_is_live(home, cursor->chain.chain) ||
        !audit_catalog_from_folder(&files, home_audit_path(home), ERROR_IGNORED))
        return false;
    for (size_t i = 0; i < files.count; i++) {
        const struct audit_entry *now = &files.entries[i];
        const struct audit_entry *then = audit_catalog_find(&cursor->reader->files, &now->name);
        if (audit_same_chain(&now->name, &cursor->chain) && (!then || then->size != now->size))
            return false;
    }
    return true;
}

static bool refill(struct audit_cursor *cursor, struct error *error)
{
    if (!cursor->capacity && !grow(cursor, error))
        return false;
    if (cursor->next) {
        cursor->count -= cursor->next;
        memmove(cursor->items, cursor->items + cursor->next, cursor->count * sizeof *cursor->items);
        cursor->next = cursor->ready = 0;
    }
    index_all(cursor);
    if (!scan(cursor, error))
        return false;
    if (cursor->awaited && (!cursor->reader->query.waits_for_ends || is_abandoned(cursor)))
        stop_awaiting(cursor);
    qsort(cursor->items, cursor->count, sizeof *cursor->items, compare);
    /* A request is written some time after it arrives, so the later half may yet be overtaken. */
    cursor->at_end = cursor->count < BATCH_MAX;
    cursor->ready = cursor->at_end ? cursor->count - cursor->awaited : cursor->count / 2;
    return true;
}

static void cursor_pop(struct audit_cursor *cursor)
{
    struct audit_item *item = &cursor->items[cursor->next++];
    cursor->reader->bytes_copied -= item->start.length + item->end.length;
    free(item->start.copy);
    free(item->end.copy);
}

static void cursor_rewind(struct audit_cursor *cursor)
{
    while (cursor->next < cursor->count)
        cursor_pop(cursor);
    cursor->position = (struct audit_place){0};
    cursor->next = cursor->ready = cursor->count = 0;
    cursor->at_end = false;
}

/* The reader. */

bool audit_reader_refresh(struct audit_reader *reader, struct error *error)
{
    struct audit_catalog *files = &reader->files;
    if (!audit_catalog_from_folder(files, home_audit_path(reader->home), error))
        return false;
    for (size_t i = 0; i < files->count; i = audit_catalog_chain_end(files, i)) {
        const struct audit_name *file = &files->entries[i].name;
        size_t at = 0;
        while (at < reader->cursor_count && !audit_same_chain(&reader->cursors[at].chain, file))
            at++;
        if (at < reader->cursor_count) {
            reader->cursors[at].at_end = false; /* A cursor that has run out looks again. */
            continue;
        }
        struct audit_cursor *cursors = reallocarray(reader->cursors, at + 1, sizeof *cursors);
        if (!cursors)
            return error_no_memory(error);
        reader->cursors = cursors;
        const struct audit_source source = {.folder = home_audit_path(reader->home)};
        cursors[reader->cursor_count++] = (struct audit_cursor){
            .reader = reader, .chain = *file, .starts = source, .ends = source};
    }
    return true;
}

static void close_sources(struct audit_cursor *cursor)
{
    audit_source_release(&cursor->starts);
    audit_source_release(&cursor->ends);
}

void audit_reader_close(struct audit_reader **reader)
{
    if (!*reader)
        return;
    for (size_t i = 0; i < (*reader)->cursor_count; i++) {
        struct audit_cursor *cursor = &(*reader)->cursors[i];
        close_sources(cursor);
        cursor_rewind(cursor);
        free(cursor->items);
        free(cursor->slots);
    }
    free((*reader)->cursors);
    audit_catalog_release(&(*reader)->files);
    audit_catalog_release(&(*reader)->known);
    free(*reader);
    *reader = NULL;
}

/* `*text` stays empty where there is no place, or its file has gone. */
static bool load(struct audit_source *source, struct audit_name name, struct audit_line_ref line,
                 struct slice *text, struct error *error)
{
    struct audit_place place = line.place;
    *text = (struct slice){line.copy, line.length};
    if (line.copy || !place.file)
        return true;
    name.number = place.file;
    enum audit_read read = audit_source_read(source, &name, &place.offset, text, error);
    if (read != AUDIT_READ_LINE)
        *text = (struct slice){0};
    return read != AUDIT_READ_ERROR;
}

static cJSON *parse(struct audit_reader *reader, struct slice text)
{
    cJSON *json = text.length ? cJSON_ParseWithLength(text.data, text.length) : NULL;
    reader->damaged_lines += text.length && !json;
    return json;
}

static cJSON *take_field(cJSON *start, cJSON *end, const char *key)
{
    cJSON *value = cJSON_DetachItemFromObjectCaseSensitive(end, key);
    return value ? value : cJSON_DetachItemFromObjectCaseSensitive(start, key);
}

static cJSON *make_default(const char *key)
{
    if (strcmp(key, "verdict") == 0)
        return cJSON_CreateString("incomplete");
    return strcmp(key, "actions") == 0 ? cJSON_CreateArray() : cJSON_CreateNull();
}

static bool fill_request(cJSON *request, cJSON *start, cJSON *end)
{
    if (!cJSON_AddStringToObject(request, "kind", "request"))
        return false;
    for (size_t i = 0; i < COUNT_OF(REQUEST_FIELDS); i++) {
        const char *key = REQUEST_FIELDS[i];
        cJSON *value = take_field(start, end, key);
        if (!cJSON_AddItemToObjectCS(request, key, value ? value : make_default(key)))
            return false;
    }
    for (size_t i = 0; i < COUNT_OF(OPTIONAL_FIELDS); i++)
        cJSON_AddItemToObjectCS(request, OPTIONAL_FIELDS[i],
                                take_field(start, end, OPTIONAL_FIELDS[i]));
    return true;
}

/* `*record` stays NULL if the line of the cursor's next item is damaged, or plainly not wanted. */
static bool assemble(struct audit_reader *reader, struct audit_cursor *cursor, cJSON **record,
                     struct error *error)
{
    const struct audit_item *item = &cursor->items[cursor->next];
    struct slice start_text = {0};
    struct slice end_text = {0};
    if (!load(&cursor->starts, cursor->chain, item->start, &start_text, error) ||
        !load(&cursor->ends, cursor->chain, item->end, &end_text, error))
        return false;
    if (!audit_query_may_accept(&reader->query, start_text, end_text))
        return true;
    SCOPED(json_free) cJSON *start = parse(reader, start_text);
    SCOPED(json_free) cJSON *end = parse(reader, end_text);
    struct slice kind = audit_json_text(start, "kind");
    if (slice_equal(kind, SLICE("begin")) || slice_equal(kind, SLICE("request"))) {
        *record = cJSON_CreateObject();
        if (fill_request(*record, start, end))
            return true;
        json_free(record);
        return error_no_memory(error);
    }
    for (size_t i = 0; i < COUNT_OF(ENVELOPE_FIELDS); i++)
        cJSON_DeleteItemFromObjectCaseSensitive(start, ENVELOPE_FIELDS[i]);
    *record = start;
    start = NULL;
    return true;
}

/* The cursor whose next item is the oldest, or NULL if none has one ready. */
static bool find_oldest(struct audit_reader *reader, struct audit_cursor **oldest,
                        struct error *error)
{
    *oldest = NULL;
    for (size_t i = 0; i < reader->cursor_count; i++) {
        struct audit_cursor *cursor = &reader->cursors[i];
        if (cursor->next == cursor->ready && !cursor->at_end && !refill(cursor, error))
            return false;
        if (cursor->next == cursor->ready)
            close_sources(cursor);
        else if (!*oldest || strcmp(cursor->items[cursor->next].time,
                                    (*oldest)->items[(*oldest)->next].time) < 0)
            *oldest = cursor;
    }
    return true;
}

bool audit_reader_next(struct audit_reader *reader, cJSON **record, struct error *error)
{
    for (*record = NULL;; json_free(record)) {
        struct audit_cursor *cursor = NULL;
        if (!find_oldest(reader, &cursor, error) ||
            (cursor && !assemble(reader, cursor, record, error)))
            return false;
        if (!cursor)
            return true;
        cursor_pop(cursor);
        if (!*record || !audit_query_accepts(&reader->query, *record))
            continue;
        if (!reader->surplus)
            return true;
        reader->surplus--;
    }
}

/* Starts anew, on the files as they were listed. */
static void rewind_to(struct audit_reader *reader, int64_t since_ms, int64_t until_ms)
{
    reader->since_ms = since_ms;
    reader->until_ms = until_ms;
    audit_stamp_time(since_ms, reader->since);
    audit_stamp_time(until_ms, reader->until);
    reader->bytes_done = reader->bytes_due = 0;
    for (size_t i = 0; i < reader->files.count; i++) {
        if (needs_file(reader, &reader->files.entries[i], false))
            reader->bytes_due += reader->files.entries[i].size;
    }
    for (size_t i = 0; i < reader->cursor_count; i++)
        cursor_rewind(&reader->cursors[i]);
}

/* Finds where the limit begins. It counts a period at a time, and so holds no records. */
static bool count_back(struct audit_reader *reader, int64_t *since_ms, int64_t until_ms,
                       struct error *error)
{
    uint64_t count = 0;
    uint64_t stride = STRIDE_MIN;
    int64_t start_ms = until_ms;
    rewind_to(reader, *since_ms, until_ms);
    const uint64_t bytes_due = reader->bytes_due;
    while (count < reader->query.limit && start_ms > *since_ms) {
        int64_t end_ms = start_ms;
        start_ms = step_back(reader, end_ms, stride);
        start_ms = MAX(start_ms, *since_ms);
        rewind_to(reader, start_ms, end_ms);
        for (bool has_more = true; has_more; count += has_more) {
            SCOPED(json_free) cJSON *record = NULL;
            if (!audit_reader_next(reader, &record, error))
                return false;
            has_more = record != NULL;
        }
        rewind_to(reader, start_ms, until_ms);
        audit_progress_report(reader->query.progress, reader->bytes_due, bytes_due);
        stride = MIN(stride * 2, STRIDE_MAX);
    }
    if (count >= reader->query.limit)
        reader->surplus = count - reader->query.limit;
    reader->damaged_lines = 0;
    *since_ms = start_ms;
    return true;
}

static bool choose_period(struct audit_reader *reader, struct error *error)
{
    const struct audit_query *query = &reader->query;
    int64_t since_ms = query->since_ms;
    int64_t until_ms = query->until_ms ? query->until_ms : INT64_MAX;
    int64_t id_ms = 0;
    if (query->id && !query->distrusts_id_time && audit_id_time(slice_of(query->id), &id_ms)) {
        since_ms = MAX(since_ms, id_ms - ID_SLACK_MS);
        until_ms = MIN(until_ms, id_ms + ID_SLACK_MS);
    }
    /* Without the store's spans, reading is only slower. */
    if (!audit_catalog_from_store(&reader->known, reader->home, ERROR_IGNORED))
        audit_catalog_release(&reader->known);
    if (!audit_reader_refresh(reader, error) ||
        (query->limit && !count_back(reader, &since_ms, until_ms, error)))
        return false;
    reader->progress = query->progress;
    rewind_to(reader, since_ms, until_ms);
    return true;
}

struct audit_reader *audit_reader_open(const struct home *home, struct audit_query query,
                                       struct error *error)
{
    struct audit_reader *reader = allocate_zeroed(1, sizeof *reader, error);
    if (!reader)
        return NULL;
    *reader = (struct audit_reader){.home = home, .query = query};
    if (!choose_period(reader, error))
        audit_reader_close(&reader);
    return reader;
}

bool audit_first(const struct home *home, struct audit_query query, cJSON **record,
                 struct error *error)
{
    SCOPED(audit_reader_close) struct audit_reader *reader = audit_reader_open(home, query, error);
    return reader && audit_reader_next(reader, record, error);
}

bool audit_find(const struct home *home, const char *id, cJSON **record, struct error *error)
{
    struct audit_query query = {0};
    *record = NULL;
    if (!audit_query_set(&query, "id", id, error))
        return error_set(error, "that is not a record's id, which has 26 letters and digits");
    if (!audit_first(home, query, record, error))
        return false;
    /* A record is out of its place if the clock stepped back before it was written. */
    query.distrusts_id_time = true;
    return *record || audit_first(home, query, record, error);
}

uint64_t audit_reader_damaged_lines(const struct audit_reader *reader)
{
    return reader->damaged_lines;
}

#include "proxy/audit/files/reader.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proxy/audit/files/cursor.h"
#include "proxy/audit/files/source.h"

enum {
    STRIDE_MIN = 128 << 10,
    STRIDE_MAX = 32 << 20,
};

struct lane {
    struct audit_track *track;
    /* An end may lie far from its beginning, so each has a window of its own. */
    struct audit_source starts, ends;
};

struct audit_reader {
    struct audit_query query;
    uint64_t surplus; /* records still to be passed over, for the limit */
    struct audit_survey survey;
    struct lane *lanes;
    size_t lane_count;
};

/* What every request has, in this order. */
static const char *const REQUEST_FIELDS[] = {
    "id",      "time",     "agent",    "client",     "method",      "scheme", "host",
    "port",    "path",     "protocol", "verdict",    "reason",      "rule",   "status",
    "secrets", "findings", "bytes_up", "bytes_down", "duration_ms",
};
static const char *const OPTIONAL_FIELDS[] = {"inspected", "path_truncated", "detail",
                                              "count",     "reasons",        "decided_by",
                                              "run",       "other_methods"};
static const char *const ENVELOPE_FIELDS[] = {"written", "seq", "hash"};

static bool provide_lane(struct audit_reader *reader, const char *chain, struct error *error)
{
    for (size_t i = 0; i < reader->lane_count; i++) {
        if (strcmp(audit_track_chain(reader->lanes[i].track), chain) == 0) {
            audit_track_resume(reader->lanes[i].track);
            return true;
        }
    }
    struct lane *lanes = reallocarray(reader->lanes, reader->lane_count + 1, sizeof *lanes);
    if (!lanes)
        return error_set(error, "out of memory");
    reader->lanes = lanes;
    const struct audit_source source = {.folder = home_audit_path(reader->survey.home)};
    struct audit_track *track = audit_track_new(&reader->survey, chain);
    if (!track)
        return error_set(error, "out of memory");
    lanes[reader->lane_count++] = (struct lane){track, source, source};
    return true;
}

bool audit_reader_refresh(struct audit_reader *reader, struct error *error)
{
    struct audit_catalog *files = &reader->survey.files;
    if (!audit_catalog_from_folder(files, home_audit_path(reader->survey.home), error))
        return false;
    for (size_t i = 0; i < files->count; i++) {
        if (!provide_lane(reader, files->entries[i].name.chain, error))
            return false;
    }
    return true;
}

static void rest_lane(struct lane *lane)
{
    audit_source_release(&lane->starts);
    audit_source_release(&lane->ends);
}

void audit_reader_close(struct audit_reader **reader)
{
    if (!*reader)
        return;
    for (size_t i = 0; i < (*reader)->lane_count; i++) {
        rest_lane(&(*reader)->lanes[i]);
        audit_track_free(&(*reader)->lanes[i].track);
    }
    free((*reader)->lanes);
    audit_survey_release(&(*reader)->survey);
    free(*reader);
    *reader = NULL;
}

/* `*text` stays empty where there is no place, or its file has gone. */
static bool load(struct audit_source *source, const char *chain, struct audit_spot spot,
                 struct slice *text, struct error *error)
{
    struct audit_place place = spot.place;
    *text = (struct slice){spot.copy, spot.length};
    if (spot.copy || !place.file)
        return true;
    struct audit_name name = {.number = place.file};
    memcpy(name.chain, chain, AUDIT_CHAIN_DIGITS);
    enum audit_read read = audit_source_read(source, &name, &place.offset, text, error);
    if (read != AUDIT_READ_LINE)
        *text = (struct slice){0};
    return read != AUDIT_READ_ERROR;
}

static cJSON *parse(struct audit_reader *reader, struct slice text)
{
    cJSON *json = text.length ? cJSON_ParseWithLength(text.data, text.length) : NULL;
    reader->survey.damaged_lines += text.length && !json;
    return json;
}

static cJSON *take_field(cJSON *start, cJSON *end, const char *key)
{
    cJSON *value = cJSON_DetachItemFromObjectCaseSensitive(end, key);
    return value ? value : cJSON_DetachItemFromObjectCaseSensitive(start, key);
}

static bool fill_request(cJSON *request, cJSON *start, cJSON *end)
{
    if (!cJSON_AddStringToObject(request, "kind", "request"))
        return false;
    for (size_t i = 0; i < COUNT_OF(REQUEST_FIELDS); i++) {
        const char *key = REQUEST_FIELDS[i];
        cJSON *value = take_field(start, end, key);
        if (!value)
            value =
                strcmp(key, "verdict") == 0 ? cJSON_CreateString("incomplete") : cJSON_CreateNull();
        if (!cJSON_AddItemToObjectCS(request, key, value))
            return false;
    }
    for (size_t i = 0; i < COUNT_OF(OPTIONAL_FIELDS); i++)
        cJSON_AddItemToObjectCS(request, OPTIONAL_FIELDS[i],
                                take_field(start, end, OPTIONAL_FIELDS[i]));
    return true;
}

/* `*record` stays NULL if the item's line is damaged, or plainly not wanted. */
static bool assemble(struct audit_reader *reader, struct lane *lane, const struct audit_item *item,
                     cJSON **record, struct error *error)
{
    const char *chain = audit_track_chain(lane->track);
    struct slice start_text = {0};
    struct slice end_text = {0};
    if (!load(&lane->starts, chain, item->start, &start_text, error) ||
        !load(&lane->ends, chain, item->end, &end_text, error))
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
        return error_set(error, "out of memory");
    }
    for (size_t i = 0; i < COUNT_OF(ENVELOPE_FIELDS); i++)
        cJSON_DeleteItemFromObjectCaseSensitive(start, ENVELOPE_FIELDS[i]);
    *record = start;
    start = NULL;
    return true;
}

static bool next_in_period(struct audit_reader *reader, cJSON **record, struct error *error)
{
    *record = NULL;
    while (!*record) {
        struct lane *lane = NULL;
        const struct audit_item *oldest = NULL;
        for (size_t i = 0; i < reader->lane_count; i++) {
            const struct audit_item *item = NULL;
            if (!audit_track_peek(reader->lanes[i].track, &item, error))
                return false;
            if (!item) {
                rest_lane(&reader->lanes[i]);
            } else if (!oldest || strcmp(item->time, oldest->time) < 0) {
                oldest = item;
                lane = &reader->lanes[i];
            }
        }
        if (!oldest)
            return true;
        if (!assemble(reader, lane, oldest, record, error))
            return false;
        audit_track_pop(lane->track);
    }
    return true;
}

bool audit_reader_next(struct audit_reader *reader, cJSON **record, struct error *error)
{
    for (;; json_free(record)) {
        if (!next_in_period(reader, record, error))
            return false;
        if (!*record)
            return true;
        if (!audit_query_accepts(&reader->query, *record))
            continue;
        if (!reader->surplus)
            return true;
        reader->surplus--;
    }
}

/* Starts anew, on the files as they were listed. */
static void rewind_to(struct audit_reader *reader, int64_t since_ms, int64_t until_ms)
{
    audit_survey_set_period(&reader->survey, since_ms, until_ms);
    for (size_t i = 0; i < reader->lane_count; i++)
        audit_track_rewind(reader->lanes[i].track);
}

static bool count_rest(struct audit_reader *reader, uint64_t *count, struct error *error)
{
    for (;; ++*count) {
        SCOPED(json_free) cJSON *record = NULL;
        if (!audit_reader_next(reader, &record, error))
            return false;
        if (!record)
            return true;
    }
}

/* Finds where the limit begins. It counts a period at a time, and so holds no records. */
static bool count_back(struct audit_reader *reader, int64_t *since_ms, int64_t until_ms,
                       struct error *error)
{
    uint64_t count = 0;
    uint64_t stride = STRIDE_MIN;
    int64_t start_ms = until_ms;
    rewind_to(reader, *since_ms, until_ms);
    const uint64_t bytes_due = reader->survey.bytes_due;
    while (count < reader->query.limit && start_ms > *since_ms) {
        int64_t end_ms = start_ms;
        start_ms = audit_survey_step_back(&reader->survey, end_ms, stride);
        start_ms = MAX(start_ms, *since_ms);
        rewind_to(reader, start_ms, end_ms);
        if (!count_rest(reader, &count, error))
            return false;
        rewind_to(reader, start_ms, until_ms);
        audit_progress_report(reader->query.progress, reader->survey.bytes_due, bytes_due);
        stride = MIN(stride * 2, STRIDE_MAX);
    }
    if (count >= reader->query.limit)
        reader->surplus = count - reader->query.limit;
    reader->survey.damaged_lines = 0;
    *since_ms = start_ms;
    return true;
}

static bool set_out(struct audit_reader *reader, struct error *error)
{
    const struct audit_query *query = &reader->query;
    int64_t since_ms = query->since_ms;
    int64_t until_ms = query->until_ms ? query->until_ms : INT64_MAX;
    int64_t id_ms = 0;
    if (query->id && !query->distrusts_id_time && audit_id_time(slice_of(query->id), &id_ms)) {
        since_ms = MAX(since_ms, id_ms - AUDIT_ID_SLACK_MS);
        until_ms = MIN(until_ms, id_ms + AUDIT_ID_SLACK_MS);
    }
    struct error ignored; /* without the store's spans, reading is only slower */
    if (!audit_catalog_from_store(&reader->survey.known, reader->survey.home, &ignored))
        audit_catalog_release(&reader->survey.known);
    if (!audit_reader_refresh(reader, error) ||
        (query->limit && !count_back(reader, &since_ms, until_ms, error)))
        return false;
    reader->survey.progress = query->progress;
    rewind_to(reader, since_ms, until_ms);
    return true;
}

struct audit_reader *audit_reader_open(const struct home *home, struct audit_query query,
                                       struct error *error)
{
    struct audit_reader *reader = calloc(1, sizeof *reader);
    if (!reader) {
        error_set(error, "out of memory");
        return NULL;
    }
    reader->query = query;
    reader->survey = (struct audit_survey){.home = home, .query = &reader->query};
    if (!set_out(reader, error))
        audit_reader_close(&reader);
    return reader;
}

static bool find_first(const struct home *home, struct audit_query query, cJSON **record,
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
    if (!find_first(home, query, record, error))
        return false;
    /* A record is out of its place if the clock stepped back before it was written. */
    query.distrusts_id_time = true;
    return *record || find_first(home, query, record, error);
}

uint64_t audit_reader_damaged_lines(const struct audit_reader *reader)
{
    return reader->survey.damaged_lines;
}

#include "proxy/audit/files/cursor.h"

#include <stdlib.h>
#include <string.h>

#include "proxy/audit/files/chain.h"
#include "proxy/audit/files/source.h"

enum {
    BATCH_MIN = 64,
    BATCH_MAX = 32 * 1024,
    SLOTS_PER_ITEM = 2,
    COPIES_SIZE_MAX = 24 << 20,
};

struct audit_track {
    struct audit_survey *survey;
    char chain[AUDIT_CHAIN_DIGITS + 1];
    struct audit_place cursor;
    bool at_end;
    bool is_unpacking; /* the line in hand came from a compressed file */

    /* Those from `next` up to `ready` may be handed out. */
    struct audit_item *items;
    size_t next, ready, count, capacity;

    /* A hash table by id of the items that await an end. A slot holds an index plus 1. */
    uint32_t *slots;
    size_t awaited;
};

/* One pass over the lines of a chain. */
struct walk {
    struct audit_source source;
    const struct audit_entry *file, *last_file;
    struct audit_place at; /* of the next line */
};

struct audit_track *audit_track_new(struct audit_survey *survey, const char *chain)
{
    struct audit_track *track = calloc(1, sizeof *track);
    if (track) {
        track->survey = survey;
        memcpy(track->chain, chain, AUDIT_CHAIN_DIGITS);
    }
    return track;
}

void audit_track_free(struct audit_track **track)
{
    if (!*track)
        return;
    audit_track_rewind(*track);
    free((*track)->items);
    free((*track)->slots);
    free(*track);
    *track = NULL;
}

const char *audit_track_chain(const struct audit_track *track)
{
    return track->chain;
}

/* A writer may still append to one file while the next is empty, so empty ones do not count. */
static struct walk walk_from(const struct audit_track *track, struct audit_place place)
{
    const struct audit_catalog *files = &track->survey->files;
    struct walk walk = {.source.folder = home_audit_path(track->survey->home), .at = place};
    for (size_t i = 0; i < files->count; i++) {
        const struct audit_entry *file = &files->entries[i];
        if (file->size && file->name.number >= place.file &&
            strcmp(file->name.chain, track->chain) == 0) {
            walk.file = walk.file ? walk.file : file;
            walk.last_file = file;
        }
    }
    return walk;
}

static void walk_release(struct walk *walk)
{
    audit_source_release(&walk->source);
}

/* False if the file holds nothing that the track needs. */
static bool walk_enter(struct walk *walk, const struct audit_track *track)
{
    struct audit_survey *survey = track->survey;
    if (!audit_survey_needs(survey, walk->file, track->awaited))
        return false;
    walk->at = (struct audit_place){.file = walk->file->name.number};
    if (!track->awaited)
        walk->at.offset = audit_survey_entrance(survey, &walk->source, walk->file);
    if (track->count < BATCH_MAX) {
        audit_progress_report(survey->progress, survey->bytes_done, survey->bytes_due);
        survey->bytes_done += walk->file->size;
    }
    return true;
}

/* Gives a line, the end, or an error. */
static enum audit_read walk_next(struct walk *walk, const struct audit_track *track,
                                 struct slice *text, struct audit_place *place, struct error *error)
{
    for (; walk->file && walk->file <= walk->last_file; walk->file++) {
        const struct audit_entry *file = walk->file;
        if (walk->at.file != file->name.number && !walk_enter(walk, track))
            continue;
        if (file == walk->last_file && file->form == AUDIT_FORM_PLAIN &&
            walk->at.offset >= file->size)
            break;
        *place = walk->at;
        enum audit_read read =
            audit_source_read(&walk->source, &file->name, &walk->at.offset, text, error);
        if (read == AUDIT_READ_LINE || read == AUDIT_READ_ERROR)
            return read;
        track->survey->damaged_lines += read == AUDIT_READ_SPOILED;
    }
    return AUDIT_READ_END;
}

/* The id's slot, or the free one where it belongs. The hash is FNV-1a. */
static uint32_t *find_slot(const struct audit_track *track, const char *id)
{
    uint32_t hash = UINT32_C(0x811c9dc5);
    for (const char *c = id; *c; c++)
        hash = (hash ^ (unsigned char)*c) * UINT32_C(0x01000193);
    for (;; hash++) {
        uint32_t *slot = &track->slots[hash % (track->capacity * SLOTS_PER_ITEM)];
        if (!*slot || strcmp(track->items[*slot - 1].id, id) == 0)
            return slot;
    }
}

static void index_item(struct audit_track *track, size_t index)
{
    if (!track->items[index].awaits_end)
        return;
    *find_slot(track, track->items[index].id) = (uint32_t)index + 1;
    track->awaited++;
}

static void index_all(struct audit_track *track)
{
    memset(track->slots, 0, track->capacity * SLOTS_PER_ITEM * sizeof *track->slots);
    track->awaited = 0;
    for (size_t i = 0; i < track->count; i++)
        index_item(track, i);
}

static bool grow(struct audit_track *track, struct error *error)
{
    size_t capacity = track->capacity ? track->capacity * 2 : BATCH_MIN;
    struct audit_item *items = reallocarray(track->items, capacity, sizeof *items);
    if (!items)
        return error_set(error, "out of memory");
    track->items = items;
    uint32_t *slots = reallocarray(track->slots, capacity * SLOTS_PER_ITEM, sizeof *slots);
    if (!slots)
        return error_set(error, "out of memory");
    track->slots = slots;
    track->capacity = capacity;
    index_all(track);
    return true;
}

static void stop_awaiting(struct audit_track *track)
{
    for (size_t i = track->count; track->awaited && i--;) {
        track->awaited -= track->items[i].awaits_end;
        track->items[i].awaits_end = false;
    }
}

static bool copy_member(struct slice text, char *value, size_t size)
{
    return text.length && slice_to_string(text, value, size);
}

static struct audit_spot spot_new(const struct audit_track *track, struct slice text,
                                  struct audit_place place)
{
    bool has_room = track->survey->bytes_copied + text.length <= COPIES_SIZE_MAX;
    char *copy = track->is_unpacking && has_room ? malloc(text.length) : NULL;
    if (!copy)
        return (struct audit_spot){.place = place};
    memcpy(copy, text.data, text.length);
    track->survey->bytes_copied += text.length;
    return (struct audit_spot){place, copy, text.length};
}

static void match_end(struct audit_track *track, struct slice text, struct audit_place place)
{
    char id[AUDIT_ID_LENGTH + 1];
    if (!track->awaited || !copy_member(audit_line_id(text), id, sizeof id))
        return;
    uint32_t slot = *find_slot(track, id);
    if (!slot || !track->items[slot - 1].awaits_end)
        return;
    track->items[slot - 1].end = spot_new(track, text, place);
    track->items[slot - 1].awaits_end = false;
    track->awaited--;
}

/* No end can follow the death or the exit of the writer that began the request. */
static bool note_ends(struct audit_track *track, enum audit_kind kind, struct slice text,
                      struct audit_place place, struct error *error)
{
    struct audit_header header = {0};
    if (kind == AUDIT_KIND_FILE && !audit_header_parse(text, &header, error) && header.is_newer)
        return false;
    if (kind == AUDIT_KIND_END)
        match_end(track, text, place);
    else if (kind == AUDIT_KIND_CLOSE || header.after_crash)
        stop_awaiting(track);
    return true;
}

static bool collect(struct audit_track *track, enum audit_kind kind, struct slice text,
                    struct audit_place place, struct error *error)
{
    if (kind != AUDIT_KIND_BEGIN && kind != AUDIT_KIND_REQUEST && kind != AUDIT_KIND_CHANGE &&
        kind != AUDIT_KIND_GAP && kind != AUDIT_KIND_RUN) {
        struct audit_line line;
        track->survey->damaged_lines +=
            kind == AUDIT_KIND_UNKNOWN && !audit_line_parse(text, &line);
        return note_ends(track, kind, text, place, error);
    }
    struct audit_item item = {.awaits_end = kind == AUDIT_KIND_BEGIN};
    if (!copy_member(audit_line_id(text), item.id, sizeof item.id) ||
        !copy_member(audit_line_time(text), item.time, sizeof item.time)) {
        track->survey->damaged_lines++;
        return true;
    }
    if (!audit_survey_wants(track->survey, item.id, item.time) ||
        !audit_query_may_accept_start(track->survey->query, text))
        return true;
    if (track->count == track->capacity && !grow(track, error))
        return false;
    item.start = spot_new(track, text, place);
    track->items[track->count] = item;
    index_item(track, track->count++);
    return true;
}

/* Fills the batch, and then reads on for as long as ends are awaited. */
static bool scan(struct audit_track *track, struct error *error)
{
    SCOPED(walk_release) struct walk walk = walk_from(track, track->cursor);
    size_t enough = track->survey->query->id ? 1 : BATCH_MAX;
    while (track->count < enough || track->awaited) {
        struct slice text;
        struct audit_place place;
        enum audit_read read = walk_next(&walk, track, &text, &place, error);
        if (read != AUDIT_READ_LINE)
            return read == AUDIT_READ_END;
        track->is_unpacking = walk.source.archive != NULL;
        bool has_room = track->count < BATCH_MAX;
        if (has_room)
            track->cursor = walk.at;
        if (!(has_room ? collect : note_ends)(track, audit_kind_of(text), text, place, error))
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

/* Whether the writer is gone, and we have read all that it wrote. */
static bool is_abandoned(const struct audit_track *track)
{
    const struct home *home = track->survey->home;
    SCOPED(audit_catalog_release) struct audit_catalog files = {0};
    struct error ignored;
    if (audit_chain_is_live(home, track->chain) ||
        !audit_catalog_from_folder(&files, home_audit_path(home), &ignored))
        return false;
    for (size_t i = 0; i < files.count; i++) {
        const struct audit_entry *now = &files.entries[i];
        const struct audit_entry *then = audit_catalog_find(&track->survey->files, &now->name);
        if (strcmp(now->name.chain, track->chain) == 0 && (!then || then->size != now->size))
            return false;
    }
    return true;
}

static bool refill(struct audit_track *track, struct error *error)
{
    if (!track->capacity && !grow(track, error))
        return false;
    if (track->next) {
        track->count -= track->next;
        memmove(track->items, track->items + track->next, track->count * sizeof *track->items);
        track->next = track->ready = 0;
    }
    index_all(track);
    if (!scan(track, error))
        return false;
    if (track->awaited && (!track->survey->query->waits_for_ends || is_abandoned(track)))
        stop_awaiting(track);
    qsort(track->items, track->count, sizeof *track->items, compare);
    /* A request is written some time after it arrives, so the later half may yet be overtaken. */
    track->at_end = track->count < BATCH_MAX;
    track->ready = track->at_end ? track->count - track->awaited : track->count / 2;
    return true;
}

bool audit_track_peek(struct audit_track *track, const struct audit_item **item,
                      struct error *error)
{
    if (track->next == track->ready && !track->at_end && !refill(track, error))
        return false;
    *item = track->next < track->ready ? &track->items[track->next] : NULL;
    return true;
}

void audit_track_pop(struct audit_track *track)
{
    struct audit_item *item = &track->items[track->next++];
    track->survey->bytes_copied -= item->start.length + item->end.length;
    free(item->start.copy);
    free(item->end.copy);
}

void audit_track_resume(struct audit_track *track)
{
    track->at_end = false;
}

void audit_track_rewind(struct audit_track *track)
{
    while (track->next < track->count)
        audit_track_pop(track);
    track->cursor = (struct audit_place){0};
    track->next = track->ready = track->count = 0;
    track->at_end = false;
}

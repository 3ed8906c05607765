#include "proxy/audit/files/sorter.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proxy/audit/files/assemble.h"
#include "proxy/audit/files/chain.h"

enum {
    BATCH_MIN = 64,
    BATCH_MAX = 32 * 1024,
    SLOTS_PER_ITEM = 2,
    COPIES_SIZE_MAX = 24 << 20,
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
    bool awaits_end, is_wanted;
    struct audit_line_ref start, end;
    struct audit_place floor; /* the first start among this item and those after it */
};

struct audit_sorter {
    struct audit_listing *listing;
    struct audit_name chain;    /* of one of its files */
    struct audit_place scanned; /* the next line to collect */
    bool at_end;
    bool is_draining;  /* the items that are ready come before older ones: see sort */
    bool is_unpacking; /* the line in hand came from a compressed file */
    /* An end may lie far from its beginning, so each has a window of its own. */
    struct audit_source starts, ends;

    /* Those from `next` up to `ready` may be handed out. */
    struct audit_item *items;
    size_t next, ready, count, capacity;

    /* A hash table by id of the items that await an end. A slot holds an index plus 1. */
    uint32_t *slots;
    size_t awaited;

    /* For positions. */
    struct audit_position end;
    bool is_abandoned;          /* its writer died after the last line */
    struct audit_place too_new; /* the first file that was passed over for being after the period */
    struct audit_place ceiling; /* the last start among the items that were taken */
    struct audit_item last_taken; /* for its time and place alone */
};

/* One pass over the lines of a chain. */
struct audit_walk {
    struct audit_source *source;
    const struct audit_entry *file, *last_file;
    struct audit_place at; /* of the next line */
};

bool audit_listing_needs(const struct audit_listing *listing, const struct audit_entry *file,
                         bool awaits_ends)
{
    struct audit_span span = audit_catalog_span(&listing->known, &file->name);
    if (awaits_ends)
        return span.earliest_ms - AUDIT_ID_SLACK_MS < listing->until_ms;
    return span.earliest_ms < listing->until_ms && span.latest_ms >= listing->since_ms;
}

/*
 * A record is written after it arrives, unless the clock steps back in between. A file is searched
 * only if its header shows that it has our format.
 */
uint64_t audit_listing_find_start(const struct audit_listing *listing, struct audit_source *source,
                                  const struct audit_name *name)
{
    struct slice text;
    struct audit_header header;
    if (listing->query.searches_whole_files ||
        audit_catalog_span(&listing->known, name).earliest_ms >= listing->since_ms ||
        audit_source_read(source, name, &(uint64_t){0}, &text, ERROR_IGNORED) != AUDIT_READ_LINE ||
        !audit_header_parse(text, &header, ERROR_IGNORED))
        return 0;
    return audit_source_search(source, name, listing->since_ms - AUDIT_CLOCK_STEP_MAX_MS);
}

/* A writer may still append to one file while the next is empty, so empty ones do not count. */
static struct audit_walk walk_from(const struct audit_sorter *sorter, struct audit_source *source)
{
    const struct audit_catalog *files = &sorter->listing->files;
    struct audit_walk walk = {.source = source, .at = sorter->scanned};
    for (size_t i = 0; i < files->count; i++) {
        const struct audit_entry *file = &files->entries[i];
        if (file->size && file->name.number >= walk.at.file &&
            audit_same_chain(&file->name, &sorter->chain)) {
            walk.file = walk.file ? walk.file : file;
            walk.last_file = file;
        }
    }
    return walk;
}

/* False if the file holds nothing that the sorter needs. */
static bool walk_enter(struct audit_walk *walk, struct audit_sorter *sorter)
{
    struct audit_listing *listing = sorter->listing;
    const struct audit_name *name = &walk->file->name;
    const struct audit_span span = audit_catalog_span(&listing->known, name);
    if (!audit_listing_needs(listing, walk->file, sorter->awaited)) {
        if (!sorter->too_new.file && span.earliest_ms >= listing->until_ms)
            sorter->too_new.file = name->number;
        return false;
    }
    walk->at = (struct audit_place){
        name->number, sorter->awaited ? 0 : audit_listing_find_start(listing, walk->source, name)};
    if (sorter->count < BATCH_MAX) {
        audit_progress_report(listing->progress, listing->bytes_done, listing->bytes_due);
        listing->bytes_done += walk->file->size;
    }
    return true;
}

/* Gives a line, the end, or an error. */
static enum audit_read walk_next(struct audit_walk *walk, struct audit_sorter *sorter,
                                 struct slice *text, struct audit_place *place, struct error *error)
{
    for (; walk->file && walk->file <= walk->last_file; walk->file++) {
        const struct audit_entry *file = walk->file;
        if (walk->at.file != file->name.number && !walk_enter(walk, sorter))
            continue;
        if (file == walk->last_file && file->form == AUDIT_FORM_PLAIN &&
            walk->at.offset >= file->size)
            break;
        *place = walk->at;
        enum audit_read read =
            audit_source_read(walk->source, &file->name, &walk->at.offset, text, error);
        if (read == AUDIT_READ_LINE || read == AUDIT_READ_ERROR)
            return read;
        sorter->listing->damaged_lines += read == AUDIT_READ_SPOILED;
    }
    return AUDIT_READ_END;
}

/* The id's slot, or the free one where it belongs. Ids are random, so no agent can pick one. */
static uint32_t *find_slot(const struct audit_sorter *sorter, const char *id)
{
    for (uint32_t hash = slice_hash(slice_of(id));; hash++) {
        uint32_t *slot = &sorter->slots[hash % (sorter->capacity * SLOTS_PER_ITEM)];
        if (!*slot || strcmp(sorter->items[*slot - 1].id, id) == 0)
            return slot;
    }
}

static void index_item(struct audit_sorter *sorter, size_t index)
{
    if (!sorter->items[index].awaits_end)
        return;
    *find_slot(sorter, sorter->items[index].id) = (uint32_t)index + 1;
    sorter->awaited++;
}

static void index_all(struct audit_sorter *sorter)
{
    memset(sorter->slots, 0, sorter->capacity * SLOTS_PER_ITEM * sizeof *sorter->slots);
    sorter->awaited = 0;
    for (size_t i = 0; i < sorter->count; i++)
        index_item(sorter, i);
}

static bool grow(struct audit_sorter *sorter, struct error *error)
{
    size_t capacity = sorter->capacity ? sorter->capacity * 2 : BATCH_MIN;
    struct audit_item *items = reallocarray(sorter->items, capacity, sizeof *items);
    if (!items)
        return error_no_memory(error);
    sorter->items = items;
    uint32_t *slots = reallocarray(sorter->slots, capacity * SLOTS_PER_ITEM, sizeof *slots);
    if (!slots)
        return error_no_memory(error);
    sorter->slots = slots;
    sorter->capacity = capacity;
    index_all(sorter);
    return true;
}

static void stop_awaiting(struct audit_sorter *sorter)
{
    for (size_t i = sorter->count; sorter->awaited && i--;) {
        sorter->awaited -= sorter->items[i].awaits_end;
        sorter->items[i].awaits_end = false;
    }
}

static bool copy_member(struct slice text, char *value, size_t size)
{
    return text.length && slice_to_string(text, value, size);
}

static struct audit_line_ref line_ref_new(const struct audit_sorter *sorter, struct slice text,
                                          struct audit_place place)
{
    bool has_room = sorter->listing->bytes_copied + text.length <= COPIES_SIZE_MAX;
    char *copy = sorter->is_unpacking && has_room ? malloc(text.length) : NULL;
    if (!copy)
        return (struct audit_line_ref){.place = place};
    memcpy(copy, text.data, text.length);
    sorter->listing->bytes_copied += text.length;
    return (struct audit_line_ref){place, copy, text.length};
}

static void line_ref_release(const struct audit_sorter *sorter, struct audit_line_ref *line)
{
    sorter->listing->bytes_copied -= line->length;
    free(line->copy);
    *line = (struct audit_line_ref){.place = line->place};
}

/* No end can follow the death or the exit of the writer that began the request. */
static bool note_ends(struct audit_sorter *sorter, enum audit_kind kind, struct slice text,
                      struct audit_place place, struct error *error)
{
    struct audit_header header = {0};
    if (kind == AUDIT_KIND_FILE && !audit_header_parse(text, &header, error) && header.is_newer)
        return false;
    if (audit_line_parts_writers(text))
        stop_awaiting(sorter);
    char id[AUDIT_ID_LENGTH + 1];
    if (!audit_kind_is_sequel(kind) || !sorter->awaited ||
        !copy_member(audit_line_id(text), id, sizeof id))
        return true;
    uint32_t slot = *find_slot(sorter, id);
    if (slot && sorter->items[slot - 1].awaits_end) {
        struct audit_item *item = &sorter->items[slot - 1];
        line_ref_release(sorter, &item->end);
        item->end = line_ref_new(sorter, text, place);
        item->awaits_end = kind == AUDIT_KIND_RELEASE;
        sorter->awaited -= !item->awaits_end;
    }
    return true;
}

static bool ends_listing(const struct audit_listing *listing, const struct audit_item *item)
{
    const char *id = listing->query.through_id;
    return id && slice_equal_nocase(slice_of(item->id), slice_of(id));
}

static bool collect(struct audit_sorter *sorter, enum audit_kind kind, struct slice text,
                    struct audit_place place, struct error *error)
{
    if (kind != AUDIT_KIND_BEGIN && kind != AUDIT_KIND_REQUEST && kind != AUDIT_KIND_CHANGE &&
        kind != AUDIT_KIND_GAP && kind != AUDIT_KIND_RUN) {
        struct audit_line line;
        sorter->listing->damaged_lines +=
            kind == AUDIT_KIND_UNKNOWN && !audit_line_parse(text, &line);
        return note_ends(sorter, kind, text, place, error);
    }
    struct audit_item item = {.awaits_end = kind == AUDIT_KIND_BEGIN};
    if (!copy_member(audit_line_id(text), item.id, sizeof item.id) ||
        !copy_member(audit_line_time(text), item.time, sizeof item.time)) {
        sorter->listing->damaged_lines++;
        return true;
    }
    const struct audit_listing *listing = sorter->listing;
    if (strcmp(item.time, listing->since) < 0)
        return true;
    item.is_wanted = strcmp(item.time, listing->until) < 0 &&
                     audit_query_may_accept_start(&listing->query, text);
    item.awaits_end &= item.is_wanted;
    if (!item.is_wanted && !listing->tracks_positions && !ends_listing(listing, &item))
        return true;
    if (sorter->count == sorter->capacity && !grow(sorter, error))
        return false;
    item.start = item.is_wanted ? line_ref_new(sorter, text, place)
                                : (struct audit_line_ref){.place = place};
    sorter->items[sorter->count] = item;
    index_item(sorter, sorter->count++);
    return true;
}

/* Fills the batch, and then reads on for as long as ends are awaited. */
static bool scan(struct audit_sorter *sorter, struct error *error)
{
    SCOPED(audit_source_release) struct audit_source source = {.folder = sorter->starts.folder};
    struct audit_walk walk = walk_from(sorter, &source);
    size_t enough = sorter->listing->query.id && !sorter->listing->tracks_positions ? 1 : BATCH_MAX;
    while (sorter->count < enough || sorter->awaited) {
        struct slice text;
        struct audit_place place;
        enum audit_read read = walk_next(&walk, sorter, &text, &place, error);
        if (read != AUDIT_READ_LINE)
            return read == AUDIT_READ_END;
        sorter->is_unpacking = source.archive != NULL;
        bool has_room = sorter->count < BATCH_MAX;
        if (has_room)
            sorter->scanned = walk.at;
        if (!(has_room ? collect : note_ends)(sorter, audit_kind_of(text), text, place, error))
            return false;
    }
    return true;
}

static int compare(const void *left, const void *right)
{
    const struct audit_item *a = left;
    const struct audit_item *b = right;
    int order = strcmp(a->time, b->time);
    return order ? order : audit_place_compare(a->start.place, b->start.place);
}

/* The first `kept` items are those that the last batch left, in order. */
static void sort(struct audit_sorter *sorter, size_t kept)
{
    struct audit_item *items = sorter->items;
    bool is_overtaken = false;
    for (size_t i = kept; kept && !is_overtaken && i < sorter->count; i++)
        is_overtaken = compare(&items[i], &sorter->last_taken) < 0;
    /*
     * A request is written some time after it arrives, so the later half waits for the next batch.
     * If one is older even than what was taken, as after the clock stepped back, then what waited
     * goes first. One rank can thus always tell the items that were taken from those that were not.
     */
    size_t first = is_overtaken ? kept : 0;
    qsort(items + first, sorter->count - first, sizeof *items, compare);
    sorter->at_end = !is_overtaken && sorter->count < BATCH_MAX;
    sorter->ready = sorter->at_end ? sorter->count : sorter->count / 2;
    if (is_overtaken)
        sorter->ready = kept;
    sorter->is_draining = is_overtaken;
    for (size_t i = sorter->count; i--;) {
        bool is_first = i + 1 == sorter->count ||
                        audit_place_compare(items[i].start.place, items[i + 1].floor) < 0;
        items[i].floor = is_first ? items[i].start.place : items[i + 1].floor;
    }
}

static bool refill(struct audit_sorter *sorter, struct error *error)
{
    if (!sorter->capacity && !grow(sorter, error))
        return false;
    sorter->count -= sorter->next;
    memmove(sorter->items, sorter->items + sorter->next, sorter->count * sizeof *sorter->items);
    sorter->next = sorter->ready = 0;
    size_t kept = sorter->is_draining ? 0 : sorter->count;
    index_all(sorter);
    if (!scan(sorter, error))
        return false;
    /* A follower gets a request that is under way later, from the feed. */
    if (sorter->listing->query.waits_for_ends && !sorter->is_abandoned) {
        for (size_t i = 0; i < sorter->count; i++)
            sorter->items[i].is_wanted &= !sorter->items[i].awaits_end;
    }
    stop_awaiting(sorter);
    sort(sorter, kept);
    return true;
}

static void close_sources(struct audit_sorter *sorter)
{
    audit_source_release(&sorter->starts);
    audit_source_release(&sorter->ends);
}

bool audit_sorter_peek(struct audit_sorter *sorter, const char **time, struct error *error)
{
    if (sorter->next == sorter->ready && !sorter->at_end && !refill(sorter, error))
        return false;
    *time = sorter->next < sorter->ready ? sorter->items[sorter->next].time : NULL;
    if (!*time)
        close_sources(sorter);
    return true;
}

static void pop(struct audit_sorter *sorter)
{
    struct audit_item *item = &sorter->items[sorter->next++];
    line_ref_release(sorter, &item->start);
    line_ref_release(sorter, &item->end);
    sorter->last_taken = *item;
    if (audit_place_compare(item->start.place, sorter->ceiling) > 0)
        sorter->ceiling = item->start.place;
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

bool audit_sorter_take(struct audit_sorter *sorter, cJSON **record, struct error *error)
{
    const struct audit_item *item = &sorter->items[sorter->next];
    struct slice start = {0};
    struct slice end = {0};
    bool is_damaged = false;
    *record = NULL;
    if (item->is_wanted &&
        (!load(&sorter->starts, sorter->chain, item->start, &start, error) ||
         !load(&sorter->ends, sorter->chain, item->end, &end, error) ||
         !audit_assemble(&sorter->listing->query, start, end, record, &is_damaged, error)))
        return false;
    sorter->listing->damaged_lines += is_damaged;
    sorter->listing->is_through = ends_listing(sorter->listing, item);
    pop(sorter);
    return true;
}

struct audit_record_lines audit_sorter_last_lines(const struct audit_sorter *sorter)
{
    const struct audit_item *item = &sorter->last_taken;
    return (struct audit_record_lines){sorter->chain, item->start.place, item->end.place};
}

void audit_sorter_rewind(struct audit_sorter *sorter)
{
    while (sorter->next < sorter->count)
        pop(sorter);
    sorter->scanned = sorter->too_new = sorter->ceiling = (struct audit_place){0};
    sorter->next = sorter->ready = sorter->count = 0;
    sorter->at_end = false;
}

struct audit_sorter *audit_sorter_new(struct audit_listing *listing, const struct audit_name *file,
                                      struct error *error)
{
    struct audit_sorter *sorter = allocate_zeroed(1, sizeof *sorter, error);
    const struct audit_source source = {.folder = home_audit_path(listing->home)};
    if (sorter)
        *sorter = (struct audit_sorter){.listing = listing,
                                        .chain = *file,
                                        .starts = source,
                                        .ends = source,
                                        .end.chain = *file};
    return sorter;
}

void audit_sorter_free(struct audit_sorter *sorter)
{
    close_sources(sorter);
    audit_sorter_rewind(sorter);
    free(sorter->items);
    free(sorter->slots);
    free(sorter);
}

/* Positions. */

bool audit_sorter_fix_end(struct audit_sorter *sorter, struct error *error)
{
    struct audit_catalog *files = &sorter->listing->files;
    struct audit_position *end = &sorter->end;
    SCOPED(audit_source_release) struct audit_source source = {.folder = sorter->starts.folder};
    size_t first = audit_catalog_chain_start(files, &sorter->chain);
    struct audit_place after = {0};
    for (size_t i = audit_catalog_chain_end(files, first); !end->last.file && i-- > first;) {
        struct audit_entry *file = &files->entries[i];
        if (!file->size)
            continue;
        after = (struct audit_place){file->name.number,
                                     audit_source_search(&source, &file->name, INT64_MAX)};
        enum audit_read read = AUDIT_READ_LINE;
        /* A busy writer is not chased past the size that its file was listed with. */
        while (!end->last.file || source.archive || after.offset < file->size) {
            const struct audit_place place = after;
            struct slice text;
            read = audit_source_read(&source, &file->name, &after.offset, &text, error);
            if (read != AUDIT_READ_LINE)
                break;
            end->last = place;
            end->check = audit_check_of_line(text);
            end->open = audit_kind_of(text) == AUDIT_KIND_CLOSE ? 0 : AUDIT_OPEN_UNKNOWN;
        }
        if (read == AUDIT_READ_ERROR)
            return false;
        if (file->form == AUDIT_FORM_PLAIN)
            file->size = end->last.file ? after.offset : 0;
    }
    sorter->is_abandoned =
        end->open && audit_chain_is_abandoned(sorter->listing->home, &sorter->chain, after);
    return true;
}

struct audit_position audit_sorter_position(const struct audit_sorter *sorter)
{
    struct audit_backlog backlog = {
        .floor = sorter->too_new,
        .ceiling = sorter->ceiling,
        .first_due = {sorter->listing->until_ms, {.file = 1}},
        .was_abandoned = sorter->is_abandoned,
    };
    if (sorter->next < sorter->count) {
        const struct audit_item *due = &sorter->items[sorter->next];
        if (!backlog.floor.file || audit_place_compare(due->floor, backlog.floor) < 0)
            backlog.floor = due->floor;
        /* A file that was passed over may hold anything from the period's end on. */
        if (strcmp(due->time, sorter->listing->until) < 0 &&
            audit_time_parse(slice_of(due->time), &backlog.first_due.time_ms))
            backlog.first_due.start = due->start.place;
    }
    backlog.next = backlog.floor;
    struct audit_position position = sorter->end;
    if (backlog.next.file) {
        position.backlog = backlog;
        position.open = AUDIT_OPEN_UNKNOWN;
    } else if (sorter->is_abandoned) {
        position.open = 0;
    }
    return position;
}

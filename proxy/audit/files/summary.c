#include "proxy/audit/files/summary.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    SLOT_BITS = 16,
    SECOND_LENGTH = sizeof "2026-01-31T09:30:00." - 1,
    MILLISECOND_DIGITS = 3,
};

/*
 * Both tables are caches of fixed slots, in which a newcomer takes the place of what was there.
 * Agents choose hosts and actions, and so can make keys collide, but that costs only a further row,
 * as any new key does. A beginning that loses its slot is joined to its end by the summary's user.
 * A slot holds the offset of a part plus 1, or 0.
 */
struct audit_summarizer {
    uint32_t row_slots[1 << SLOT_BITS];   /* by keys and step, into `rows` */
    uint32_t begin_slots[1 << SLOT_BITS]; /* by id, into `loose` */
    struct buffer *rows;                  /* the summary that is being made */
    struct buffer loose;                  /* the parts that are not rows */
    size_t last_stop;                     /* no beginning before this offset in `loose` can end */
    struct buffer keys;                   /* of the record in hand */
    struct audit_summary head;
    struct audit_grain grain;
    /* The last time that was parsed in full, which costs as much as the rest of a line. */
    char second[SECOND_LENGTH];
    int64_t second_ms;
};

/* Parts. */

struct slice audit_part_start(const struct audit_part *part)
{
    return (struct slice){part->keys, part->start_length};
}

struct slice audit_part_end(const struct audit_part *part)
{
    return (struct slice){part->keys + part->start_length, part->end_length};
}

size_t audit_part_size(const struct audit_part *part)
{
    return roundup(sizeof *part + part->start_length + part->end_length,
                   alignof(struct audit_part));
}

const struct audit_summary *audit_summary_head(const struct buffer *summary)
{
    return (const void *)buffer_view(summary).data;
}

const struct audit_part *audit_summary_next(const struct buffer *summary,
                                            const struct audit_part *part)
{
    struct slice all = buffer_view(summary);
    const char *next =
        part ? (const char *)part + audit_part_size(part) : all.data + sizeof(struct audit_summary);
    return next < all.data + all.length ? (const void *)next : NULL;
}

/* Gives what a slot holds for it. If there is no room, that is 0, and the buffer has failed. */
static uint32_t append_part(struct buffer *parts, const struct audit_part *part, struct slice keys)
{
    const size_t offset = buffer_length(parts);
    const size_t size = audit_part_size(part);
    char *room = buffer_reserve(parts, size);
    if (!room)
        return 0;
    memset(room + size - alignof(struct audit_part), 0, alignof(struct audit_part));
    memcpy(room, part, sizeof *part);
    slice_copy(room + sizeof *part, keys);
    buffer_commit(parts, size);
    return (uint32_t)offset + 1;
}

static struct audit_part *part_in(struct buffer *parts, uint32_t slot)
{
    return slot ? (void *)(buffer_bytes(parts) + slot - 1) : NULL;
}

/* slice_hash takes a byte at a time, which for a row's keys would cost a third of all the work. */
static size_t slot_of(struct slice text, uint64_t hash)
{
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    uint64_t word = 0;
    size_t at = 0;
    for (; at + sizeof word <= text.length; at += sizeof word) {
        memcpy(&word, text.data + at, sizeof word);
        hash = (hash ^ hash >> 32 ^ word) * golden_ratio;
    }
    for (; at < text.length; at++)
        hash = (hash ^ hash >> 32 ^ (unsigned char)text.data[at]) * golden_ratio;
    return hash >> (64 - SLOT_BITS);
}

/* Lines. */

static int64_t step_of(const struct audit_summarizer *self, int64_t time_ms)
{
    return self->grain.step_ms ? time_ms / self->grain.step_ms : 0;
}

/* `record` is a row of one, whose keys are in hand. */
static void add_to_row(struct audit_summarizer *self, const struct audit_part *record)
{
    const int64_t time_ms = record->newest_ms;
    self->head.span.earliest_ms = MIN(self->head.span.earliest_ms, time_ms);
    self->head.span.latest_ms = MAX(self->head.span.latest_ms, time_ms);
    const struct slice keys = buffer_view(&self->keys);
    const int64_t step = step_of(self, time_ms);
    uint32_t *slot = &self->row_slots[slot_of(keys, (uint64_t)step)];
    struct audit_part *row = part_in(self->rows, *slot);
    if (!row || step_of(self, row->newest_ms) != step ||
        row->start_length != record->start_length ||
        !slice_equal((struct slice){row->keys, row->start_length + row->end_length}, keys)) {
        *slot = append_part(self->rows, record, keys);
        return;
    }
    row->count++;
    row->newest_ms = MAX(row->newest_ms, time_ms);
    audit_amounts_add(&row->amounts, &record->amounts);
}

static bool read_time(struct audit_summarizer *self, struct slice time, int64_t *time_ms)
{
    uint64_t within_ms = 0;
    if (time.length != AUDIT_TIME_SIZE - 1 || time.data[time.length - 1] != 'Z' ||
        !slice_to_number((struct slice){time.data + SECOND_LENGTH, MILLISECOND_DIGITS}, UINT16_MAX,
                         &within_ms))
        return false;
    if (!*self->second || memcmp(self->second, time.data, SECOND_LENGTH) != 0) {
        if (!audit_time_parse(time, time_ms))
            return false;
        memcpy(self->second, time.data, SECOND_LENGTH);
        self->second_ms = *time_ms - (int64_t)within_ms;
    }
    *time_ms = self->second_ms + (int64_t)within_ms;
    return true;
}

static bool read_id(struct slice line, struct audit_part *part)
{
    struct slice id = audit_line_id(line);
    return id.length && slice_to_string(id, part->id, sizeof part->id);
}

static uint32_t *begin_slot(struct audit_summarizer *self, const struct audit_part *part)
{
    return &self->begin_slots[slot_of((struct slice){part->id, sizeof part->id}, 0)];
}

/* Records that are not requests get rows too, since the damaged among them have to be counted. */
static void add_start(struct audit_summarizer *self, struct slice line, enum audit_part_kind kind)
{
    struct audit_part part = {.kind = kind, .count = 1};
    if (!read_id(line, &part) || !read_time(self, audit_line_time(line), &part.newest_ms)) {
        self->head.damaged_lines++;
        return;
    }
    if (part.newest_ms < self->grain.since_ms || part.newest_ms >= self->grain.until_ms) {
        /* It is noted only so that its end is passed over as quickly. */
        part.kind = AUDIT_PART_SPENT;
        if (kind == AUDIT_PART_BEGIN)
            *begin_slot(self, &part) = append_part(&self->loose, &part, SLICE(""));
        return;
    }
    audit_split_line(line, &self->keys, &part.amounts);
    part.start_length = (uint32_t)buffer_length(&self->keys);
    if (kind == AUDIT_PART_BEGIN)
        *begin_slot(self, &part) = append_part(&self->loose, &part, buffer_view(&self->keys));
    else
        add_to_row(self, &part);
}

/* Releases are rare, so their requests are all left to the summary's user to join. */
static void add_sequel(struct audit_summarizer *self, struct slice line, enum audit_part_kind kind)
{
    struct audit_part part = {.kind = kind, .count = 1};
    if (!read_id(line, &part))
        return;
    uint32_t *slot = begin_slot(self, &part);
    if (kind == AUDIT_PART_RELEASE)
        *slot = 0;
    struct audit_part *begin = *slot > self->last_stop ? part_in(&self->loose, *slot) : NULL;
    if (begin && strcmp(begin->id, part.id) == 0) {
        *slot = 0;
        if (begin->kind == AUDIT_PART_SPENT)
            return;
        part.kind = AUDIT_PART_ROW;
        part.newest_ms = begin->newest_ms;
        part.start_length = begin->start_length;
        buffer_append(&self->keys, audit_part_start(begin));
        begin->kind = AUDIT_PART_SPENT;
    }
    audit_split_line(line, &self->keys, &part.amounts);
    part.end_length = (uint32_t)buffer_length(&self->keys) - part.start_length;
    if (self->keys.failed)
        return;
    if (part.kind == AUDIT_PART_ROW)
        add_to_row(self, &part);
    else
        append_part(&self->loose, &part, buffer_view(&self->keys));
}

static bool add_line(struct audit_summarizer *self, struct slice line, struct error *error)
{
    struct audit_header header;
    struct audit_line envelope;
    buffer_truncate(&self->keys, 0);
    switch (audit_kind_of(line)) {
    case AUDIT_KIND_BEGIN:
        add_start(self, line, AUDIT_PART_BEGIN);
        return true;
    case AUDIT_KIND_END:
        add_sequel(self, line, AUDIT_PART_END);
        return true;
    case AUDIT_KIND_RELEASE:
        add_sequel(self, line, AUDIT_PART_RELEASE);
        return true;
    case AUDIT_KIND_REQUEST:
    case AUDIT_KIND_CHANGE:
    case AUDIT_KIND_GAP:
    case AUDIT_KIND_RUN:
        add_start(self, line, AUDIT_PART_ROW);
        return true;
    case AUDIT_KIND_UNKNOWN:
        self->head.damaged_lines += !audit_line_parse(line, &envelope);
        return true;
    case AUDIT_KIND_FILE:
        if (!audit_header_parse(line, &header, error) && header.is_newer)
            return false;
        break;
    case AUDIT_KIND_CHECKPOINT:
    case AUDIT_KIND_CLOSE:
        break;
    }
    if (audit_line_parts_writers(line))
        self->last_stop =
            append_part(&self->loose, &(struct audit_part){.kind = AUDIT_PART_STOP}, SLICE(""));
    return true;
}

/* Segments. */

static void start(struct audit_summarizer *self, struct audit_grain grain, struct buffer *summary)
{
    memset(self->row_slots, 0, sizeof self->row_slots);
    memset(self->begin_slots, 0, sizeof self->begin_slots);
    self->rows = summary;
    self->last_stop = 0;
    self->head = (struct audit_summary){.span = {INT64_MAX, INT64_MIN}};
    self->grain = grain;
    buffer_clear(&self->loose);
    buffer_clear(summary);
    buffer_append(summary, (struct slice){(const char *)&self->head, sizeof self->head});
}

static bool finish(struct audit_summarizer *self, struct error *error)
{
    for (struct slice rest = buffer_view(&self->loose); rest.length;) {
        const struct audit_part *part = (const void *)rest.data;
        if (part->kind != AUDIT_PART_SPENT)
            buffer_append(self->rows, slice_take(rest, audit_part_size(part)));
        rest = slice_drop(rest, audit_part_size(part));
    }
    if (self->rows->failed || self->loose.failed || self->keys.failed)
        return error_no_memory(error);
    memcpy(buffer_bytes(self->rows), &self->head, sizeof self->head);
    return true;
}

bool audit_summarize(struct audit_summarizer *summarizer, struct audit_source *source,
                     const struct audit_name *name, uint64_t offset, struct audit_grain grain,
                     struct buffer *summary, struct error *error)
{
    start(summarizer, grain, summary);
    const uint64_t boundary = offset - offset % AUDIT_SEGMENT_SIZE + AUDIT_SEGMENT_SIZE;
    enum audit_read read = AUDIT_READ_LINE;
    while (read == AUDIT_READ_LINE && offset < boundary) {
        struct slice line;
        read = audit_source_read(source, name, &offset, &line, error);
        if (read == AUDIT_READ_ERROR ||
            (read == AUDIT_READ_LINE && !add_line(summarizer, line, error)))
            return false;
    }
    struct audit_summary *head = &summarizer->head;
    head->end_offset = offset;
    head->ends_file = read != AUDIT_READ_LINE;
    head->is_cut_short = read == AUDIT_READ_MISSING || read == AUDIT_READ_SPOILED;
    head->damaged_lines += read == AUDIT_READ_SPOILED;
    return finish(summarizer, error);
}

struct audit_summarizer *audit_summarizer_new(struct error *error)
{
    struct audit_summarizer *summarizer = allocate_zeroed(1, sizeof *summarizer, error);
    if (summarizer) {
        summarizer->loose = AUDIT_SUMMARY_BUFFER;
        summarizer->keys = BUFFER_UP_TO(4 * AUDIT_LINE_MAX);
    }
    return summarizer;
}

void audit_summarizer_free(struct audit_summarizer **summarizer)
{
    if (!*summarizer)
        return;
    buffer_release(&(*summarizer)->loose);
    buffer_release(&(*summarizer)->keys);
    free(*summarizer);
    *summarizer = NULL;
}

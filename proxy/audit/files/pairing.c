#include "proxy/audit/files/pairing.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    RECENT_COUNT = 4096,
    RECENT_LINE_MAX = 4096,
    UNENDED_MIN = 16,
    /* What opening a file and looking at a line of it costs, and a search by halves. */
    VISIT_WORK = 32 * 1024,
    SEARCH_WORK = 4 * VISIT_WORK,
};

/* One of the begins that were read last. Its id chooses its slot. */
struct audit_recent {
    struct audit_name chain;
    struct audit_place place;
    struct buffer text;
};

void audit_pairing_release(struct audit_pairing *pairing)
{
    audit_source_release(&pairing->source);
    for (size_t i = 0; pairing->recent && i < RECENT_COUNT; i++)
        buffer_release_public(&pairing->recent[i].text);
    free(pairing->recent);
    pairing->recent = NULL;
}

static struct audit_recent *slot_of(const struct audit_pairing *pairing, struct slice id)
{
    return pairing->recent ? &pairing->recent[slice_hash(id) % RECENT_COUNT] : NULL;
}

void audit_pairing_remember(struct audit_pairing *pairing, const struct audit_name *chain,
                            struct slice text, struct audit_place place)
{
    if (!pairing->recent)
        pairing->recent = calloc(RECENT_COUNT, sizeof *pairing->recent);
    struct audit_recent *slot = slot_of(pairing, audit_line_id(text));
    if (!slot)
        return;
    slot->chain = *chain;
    slot->place = place;
    slot->text.limit = RECENT_LINE_MAX;
    buffer_clear(&slot->text);
    buffer_append(&slot->text, text);
}

/* A pass over one file, which stops before `limit`. */
struct pairing_pass {
    struct audit_pairing *pairing;
    struct audit_name file;
    uint64_t offset;
    struct audit_place limit;

    struct slice text;
    struct audit_place place; /* of `text` */
    enum audit_read read;
};

static bool pass_next(struct pairing_pass *pass, struct error *error)
{
    pass->place = (struct audit_place){pass->file.number, pass->offset};
    pass->read = audit_place_compare(pass->place, pass->limit) >= 0
                     ? AUDIT_READ_END
                     : audit_source_read(&pass->pairing->source, &pass->file, &pass->offset,
                                         &pass->text, error);
    pass->pairing->work += pass->offset - pass->place.offset;
    return pass->read == AUDIT_READ_LINE;
}

static void pass_enter(struct pairing_pass *pass, uint32_t number)
{
    pass->file.number = number;
    pass->offset = 0;
    pass->pairing->work += VISIT_WORK;
}

/* The beginning of one request. */

static bool is_begin_of(struct slice text, struct slice id)
{
    return audit_kind_of(text) == AUDIT_KIND_BEGIN && slice_equal(audit_line_id(text), id);
}

static bool pass_find(struct pairing_pass *pass, struct slice id, struct error *error)
{
    while (pass_next(pass, error)) {
        if (is_begin_of(pass->text, id))
            return true;
    }
    return false;
}

static bool may_have_begun(const struct pairing_pass *pass, int64_t time_ms)
{
    struct audit_span span = audit_catalog_span(pass->pairing->known, &pass->file);
    return span.earliest_ms - AUDIT_ID_SLACK_MS <= time_ms &&
           time_ms - AUDIT_ID_SLACK_MS <= span.latest_ms;
}

/* A `begin` is written soon after the time in its id. */
static bool find_by_time(struct pairing_pass *pass, uint32_t first, struct slice id,
                         int64_t time_ms, struct error *error)
{
    struct audit_source *source = &pass->pairing->source;
    int64_t written_ms = 0;
    pass_enter(pass, pass->limit.file);
    while (pass->file.number > first &&
           audit_source_probe(source, &pass->file, &pass->offset, &written_ms) &&
           written_ms >= time_ms)
        pass_enter(pass, pass->file.number - 1);
    pass->offset = audit_source_search(source, &pass->file, time_ms);
    pass->pairing->work += SEARCH_WORK;
    while (!may_have_begun(pass, time_ms) || !pass_find(pass, id, error)) {
        if (pass->read == AUDIT_READ_ERROR || pass->read == AUDIT_READ_MISSING ||
            pass->file.number >= pass->limit.file)
            return false;
        pass_enter(pass, pass->file.number + 1);
    }
    return true;
}

/* If the clock stepped back, it may be anywhere in a file whose span has its time. */
static bool find_anywhere(struct pairing_pass *pass, uint32_t first, struct slice id,
                          int64_t time_ms, struct error *error)
{
    for (uint32_t number = pass->limit.file; number >= first; number--) {
        pass->file.number = number;
        if (!may_have_begun(pass, time_ms))
            continue;
        pass_enter(pass, number);
        if (pass_find(pass, id, error))
            return true;
        if (pass->read == AUDIT_READ_ERROR || pass->read == AUDIT_READ_MISSING)
            break;
    }
    return false;
}

bool audit_pairing_find(struct audit_pairing *pairing, const struct audit_name *first,
                        struct slice id, struct audit_place limit, struct slice *text,
                        struct audit_place *place, struct error *error)
{
    const struct audit_recent *slot = slot_of(pairing, id);
    if (slot && audit_same_chain(&slot->chain, first) &&
        is_begin_of(buffer_view(&slot->text), id)) {
        *text = buffer_view(&slot->text);
        *place = slot->place;
        return true;
    }
    struct pairing_pass pass = {pairing, *first, .limit = limit};
    int64_t time_ms = 0;
    bool is_found =
        audit_id_time(id, &time_ms) && (find_by_time(&pass, first->number, id, time_ms, error) ||
                                        (pass.read != AUDIT_READ_ERROR &&
                                         find_anywhere(&pass, first->number, id, time_ms, error)));
    *text = is_found ? pass.text : SLICE("");
    *place = pass.place;
    return pass.read != AUDIT_READ_ERROR;
}

/* Requests without an end. While it is made, the list is in order of id, and so of time. */

static size_t index_for(const struct audit_unended *unended, const char *id)
{
    size_t low = 0;
    for (size_t high = unended->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(unended->begins[middle].id, id) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool note_begin(struct audit_unended *unended, const struct pairing_pass *pass,
                       struct error *error)
{
    struct audit_begin begin = {.place = pass->place};
    if (!slice_to_string(audit_line_id(pass->text), begin.id, sizeof begin.id))
        return true;
    if (unended->count == unended->capacity) {
        size_t capacity = MAX(unended->capacity * 2, UNENDED_MIN);
        struct audit_begin *begins = reallocarray(unended->begins, capacity, sizeof *begins);
        if (!begins)
            return error_no_memory(error);
        unended->begins = begins;
        unended->capacity = capacity;
    }
    size_t index = index_for(unended, begin.id);
    struct audit_begin *at = &unended->begins[index];
    memmove(at + 1, at, (unended->count++ - index) * sizeof *at);
    *at = begin;
    return true;
}

static void note_end(struct audit_unended *unended, const struct pairing_pass *pass)
{
    char id[AUDIT_ID_LENGTH + 1];
    enum audit_kind kind = audit_kind_of(pass->text);
    if (!audit_kind_is_sequel(kind) || !slice_to_string(audit_line_id(pass->text), id, sizeof id))
        return;
    size_t index = index_for(unended, id);
    if (index == unended->count || strcmp(unended->begins[index].id, id) != 0)
        return;
    struct audit_begin *at = &unended->begins[index];
    if (kind == AUDIT_KIND_RELEASE)
        at->release = pass->place;
    else
        memmove(at, at + 1, (--unended->count - index) * sizeof *at);
}

/* A file's span reaches back to the oldest request that ends in it. */
static bool may_end_any(const struct pairing_pass *pass, const struct audit_unended *unended)
{
    int64_t newest_ms = 0;
    return !audit_id_time(slice_of(unended->begins[unended->count - 1].id), &newest_ms) ||
           audit_catalog_span(pass->pairing->known, &pass->file).earliest_ms <= newest_ms;
}

static int compare_places(const void *a, const void *b)
{
    return audit_place_compare(((const struct audit_begin *)a)->place,
                               ((const struct audit_begin *)b)->place);
}

bool audit_pairing_list_unended(struct audit_pairing *pairing, const struct audit_name *file,
                                struct audit_place limit, struct audit_unended *unended,
                                struct error *error)
{
    struct pairing_pass pass = {pairing, *file, .limit = limit};
    unended->count = 0;
    unended->is_earliest = file->number == 1;
    for (pass_enter(&pass, file->number); pass_next(&pass, error);) {
        if (audit_line_parts_writers(pass.text)) {
            unended->count = 0;
            unended->is_earliest = true;
        }
        note_end(unended, &pass);
        if (audit_kind_of(pass.text) == AUDIT_KIND_BEGIN && !note_begin(unended, &pass, error))
            return false;
    }
    unended->is_earliest |= pass.read == AUDIT_READ_MISSING;
    while (unended->count && pass.file.number < limit.file && pass.read != AUDIT_READ_ERROR &&
           pass.read != AUDIT_READ_MISSING) {
        pass.file.number++;
        if (!may_end_any(&pass, unended))
            continue;
        for (pass_enter(&pass, pass.file.number); unended->count && pass_next(&pass, error);)
            note_end(unended, &pass);
    }
    if (unended->count)
        qsort(unended->begins, unended->count, sizeof *unended->begins, compare_places);
    return pass.read != AUDIT_READ_ERROR;
}

/*
 * Each chain is read a line at a time, and runs one record ahead so that the chains can be merged.
 * The cursor therefore has, for each, the position from before that record.
 */
#include "proxy/audit/files/feed.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proxy/audit/files/assemble.h"
#include "proxy/audit/files/chain.h"
#include "proxy/audit/files/pairing.h"
#include "proxy/base/clock.h"

#define HOW_TO_GO_ON "; read --since a time, or from \"" AUDIT_CURSOR_START "\", for a new one"

enum {
    DETAIL_SIZE = 160
};

struct feed_chain {
    struct audit_position position;
    struct audit_source source;
    struct audit_place next; /* the line to read */
    bool is_at_last;         /* that is the position's last line, which was seen before */
    bool is_new;             /* the reader starts from nothing, and so has missed nothing */
    bool is_at_end;
    /* The record that it has run ahead by. One that is not wanted waits its turn too, as NULL. */
    char time[AUDIT_TIME_SIZE]; /* empty if there is none */
    cJSON *record;

    /* The chain's files when the folder was listed. What is written after that is not read. */
    struct audit_name first;
    const struct audit_entry *newest; /* NULL if all are empty */

    struct audit_unended unended; /* in the file of the position's sweep, if `has_unended` */
    size_t unended_passed;
    bool has_unended;
};

struct audit_feed {
    const struct home *home;
    const struct audit_query *query;
    struct audit_cursor cursor;
    struct feed_chain *chains; /* one for each of the cursor's positions */
    bool is_from_start;
    struct audit_catalog files, known;
    struct audit_pairing pairing;
    char since[AUDIT_TIME_SIZE], until[AUDIT_TIME_SIZE];
    uint64_t work, gaps;
};

struct feed_line {
    struct slice text;
    struct audit_place place, after;
    bool follows_missing; /* a file before it is gone */
};

/* Records. */

/* Its id follows from where the loss was met, so that every reader makes up the same one. */
static bool add_gap(struct audit_feed *feed, struct feed_chain *chain, const struct feed_line *line,
                    const char *what, struct error *error)
{
    struct audit_name file = chain->position.chain;
    file.number = line->place.file;
    char name[AUDIT_FILE_NAME_SIZE];
    audit_name_format(&file, name);
    char detail[DETAIL_SIZE];
    (void)snprintf(detail, sizeof detail, "%s, at byte %" PRIu64 " of %s", what, line->place.offset,
                   name);
    int64_t time_ms = 0;
    if (!audit_time_parse(audit_line_written(line->text), &time_ms))
        time_ms = clock_wall_ms();
    feed->gaps++;
    audit_stamp_time(time_ms, chain->time);
    chain->record = audit_assemble_gap(time_ms, detail);
    return chain->record || error_no_memory(error);
}

/* Takes the record that starts with this line, if it is wanted. `end` may be empty. */
static bool settle(struct audit_feed *feed, struct feed_chain *chain, const struct feed_line *start,
                   struct slice end, struct error *error)
{
    const struct audit_query *query = feed->query;
    if (audit_backlog_has_given(&chain->position.backlog, start->text, start->place))
        return true;
    char *time = chain->time;
    bool is_damaged =
        !slice_to_string(audit_line_time(start->text), time, AUDIT_TIME_SIZE) || !*time;
    if (!is_damaged && strcmp(time, feed->since) >= 0 && strcmp(time, feed->until) < 0 &&
        audit_query_may_accept_start(query, start->text) &&
        !audit_assemble(query, start->text, end, &chain->record, &is_damaged, error))
        return false;
    return !is_damaged || chain->record || add_gap(feed, chain, start, "a line is damaged", error);
}

static bool take_end(struct audit_feed *feed, struct feed_chain *chain, const struct feed_line *end,
                     struct error *error)
{
    struct audit_position *position = &chain->position;
    struct feed_line begin = {0};
    if (!audit_pairing_find(&feed->pairing, &chain->first, audit_line_id(end->text), end->place,
                            &begin.text, &begin.place, error))
        return false;
    if (!begin.text.length || !position->open)
        position->open = AUDIT_OPEN_UNKNOWN;
    else if (position->open != AUDIT_OPEN_UNKNOWN)
        position->open--;
    return begin.text.length
               ? settle(feed, chain, &begin, end->text, error)
               : add_gap(feed, chain, end, "a request ends whose beginning is gone", error);
}

/* A header names the line before it, so a file that was read to its end may go unmissed. */
static bool take_header(struct audit_feed *feed, struct feed_chain *chain,
                        const struct feed_line *line, struct error *error)
{
    struct audit_position *position = &chain->position;
    struct audit_header header;
    if (!audit_header_parse(line->text, &header, error))
        return !header.is_newer && add_gap(feed, chain, line, "a line is damaged", error);
    if (position->backlog.next.file ? !line->follows_missing
                                    : audit_check_of_hash(header.previous.hash) == position->check)
        return true;
    position->open = header.after_crash ? 0 : AUDIT_OPEN_UNKNOWN;
    return chain->is_new ||
           add_gap(feed, chain, line, "unread lines were pruned or removed before this one", error);
}

static bool take_line(struct audit_feed *feed, struct feed_chain *chain,
                      const struct feed_line *line, struct error *error)
{
    struct audit_line parsed;
    switch (audit_kind_of(line->text)) {
    case AUDIT_KIND_BEGIN:
        chain->position.open += chain->position.open != AUDIT_OPEN_UNKNOWN;
        audit_pairing_remember(&feed->pairing, &chain->position.chain, line->text, line->place);
        return true;
    case AUDIT_KIND_END:
        return take_end(feed, chain, line, error);
    case AUDIT_KIND_REQUEST:
    case AUDIT_KIND_CHANGE:
    case AUDIT_KIND_GAP:
    case AUDIT_KIND_RUN:
        return settle(feed, chain, line, SLICE(""), error);
    case AUDIT_KIND_FILE:
        return take_header(feed, chain, line, error);
    default:
        return audit_line_parse(line->text, &parsed) ||
               add_gap(feed, chain, line, "a line is damaged", error);
    }
}

/* The requests that a writer left open. They are sought a file at a time, the newest first. */

static bool begin_sweep(struct feed_chain *chain)
{
    chain->position.sweep = (struct audit_place){.file = chain->next.file};
    return true;
}

static bool end_sweep(struct audit_feed *feed, struct feed_chain *chain, struct error *error)
{
    struct audit_position *position = &chain->position;
    bool lacks_some = position->open && position->open != AUDIT_OPEN_UNKNOWN;
    position->open = 0;
    position->sweep = (struct audit_place){0};
    return !lacks_some || add_gap(feed, chain, &(struct feed_line){.place = chain->next},
                                  "requests that never ended are gone", error);
}

static bool sweep(struct audit_feed *feed, struct feed_chain *chain, struct error *error)
{
    struct audit_position *position = &chain->position;
    struct audit_name file = position->chain;
    file.number = position->sweep.file;
    if (!chain->has_unended) {
        chain->has_unended = true;
        chain->unended_passed = 0;
        return audit_pairing_list_unended(&feed->pairing, &file, chain->next, &chain->unended,
                                          error);
    }
    if (chain->unended_passed == chain->unended.count) {
        chain->has_unended = false;
        position->sweep = (struct audit_place){.file = file.number - 1};
        bool is_given = position->backlog.next.file && file.number <= position->backlog.floor.file;
        return (position->open && !chain->unended.is_earliest && !is_given) ||
               end_sweep(feed, chain, error);
    }
    struct audit_begin unended = chain->unended.begins[chain->unended_passed++];
    struct feed_line begin = {.place = unended.place};
    if (begin.place.offset < position->sweep.offset)
        return true;
    position->sweep.offset = begin.place.offset;
    position->open -= position->open && position->open != AUDIT_OPEN_UNKNOWN;
    enum audit_read read =
        audit_source_read(&chain->source, &file, &position->sweep.offset, &begin.text, error);
    struct slice release = SLICE("");
    file.number = unended.release.file;
    if (read == AUDIT_READ_LINE && file.number)
        read = audit_source_read(&feed->pairing.source, &file, &unended.release.offset, &release,
                                 error);
    return read == AUDIT_READ_LINE
               ? settle(feed, chain, &begin, release, error)
               : error_set(error, "the log changed while it was read; try again");
}

/* Lines. */

/* Of the first file that was listed after this one. */
static uint32_t number_after(const struct audit_feed *feed, const struct audit_name *file)
{
    const struct audit_entry *entry =
        &feed->files.entries[audit_catalog_chain_start(&feed->files, file)];
    while (entry->name.number <= file->number)
        entry++;
    return entry->name.number;
}

/*
 * Looks at the chain's next line. A file is left only for one that held something when the folder
 * was listed, since by then the writer had turned to that.
 */
static enum audit_read peek(const struct audit_feed *feed, struct feed_chain *chain,
                            struct feed_line *line, struct error *error)
{
    const struct audit_entry *newest = chain->newest;
    struct audit_name file = chain->position.chain;
    for (line->after = chain->next; newest && line->after.file <= newest->name.number;) {
        bool is_newest = line->after.file == newest->name.number;
        if (is_newest && newest->form == AUDIT_FORM_PLAIN && line->after.offset >= newest->size)
            break;
        line->place = line->after;
        file.number = line->place.file;
        enum audit_read read =
            audit_source_read(&chain->source, &file, &line->after.offset, &line->text, error);
        if (read == AUDIT_READ_SPOILED) {
            char name[AUDIT_FILE_NAME_SIZE];
            audit_name_format(&file, name);
            error_prefix(error, "cannot unpack %s; mend it, or remove it to read on", name);
            return AUDIT_READ_ERROR;
        }
        if (read == AUDIT_READ_LINE || read == AUDIT_READ_ERROR)
            return read;
        line->follows_missing |= read == AUDIT_READ_MISSING;
        bool skips = read == AUDIT_READ_MISSING && !is_newest;
        line->after = (struct audit_place){skips ? number_after(feed, &file) : file.number + 1, 0};
    }
    return AUDIT_READ_END;
}

/* Moves `next` past the line that the cursor names. `*fits` is false if that is not as it was. */
static bool pass_last(struct feed_chain *chain, bool *fits, struct error *error)
{
    const struct audit_position *position = &chain->position;
    struct audit_name file = position->chain;
    file.number = position->last.file;
    struct audit_place after = position->last;
    struct slice text;
    enum audit_read read = audit_source_read(&chain->source, &file, &after.offset, &text, error);
    /* If the line is gone and the chain went on, the next header tells whether more was lost. */
    *fits = read == AUDIT_READ_LINE ? audit_check_of_line(text) == position->check
                                    : read == AUDIT_READ_ERROR || !chain->newest ||
                                          chain->newest->name.number > file.number;
    if (chain->is_at_last)
        chain->next = after;
    chain->is_at_last = false;
    audit_source_release(&chain->source);
    return read != AUDIT_READ_ERROR;
}

/* Does a little, which may yield a record. */
static bool step(struct audit_feed *feed, struct feed_chain *chain, struct error *error)
{
    struct audit_position *position = &chain->position;
    struct audit_backlog *backlog = &position->backlog;
    if (chain->is_at_last)
        return pass_last(chain, &(bool){0}, error);
    if (position->sweep.file)
        return sweep(feed, chain, error);
    struct feed_line line = {0};
    enum audit_read read = peek(feed, chain, &line, error);
    if (read == AUDIT_READ_ERROR)
        return false;
    bool has_line = read == AUDIT_READ_LINE;
    if (backlog->next.file && audit_place_compare(chain->next, position->last) > 0) {
        if (backlog->was_abandoned && position->open)
            return begin_sweep(chain);
        *backlog = (struct audit_backlog){0};
    }
    if (position->open &&
        (has_line ? audit_line_parts_writers(line.text)
                  : audit_chain_is_abandoned(feed->home, &position->chain, chain->next)))
        return begin_sweep(chain);
    if (!has_line) {
        chain->is_at_end = true;
        audit_source_release(&chain->source);
        return true;
    }
    if (!take_line(feed, chain, &line, error))
        return false;
    feed->work += line.text.length;
    chain->next = line.after;
    chain->is_new = false;
    if (backlog->next.file && audit_place_compare(line.place, position->last) <= 0) {
        backlog->next = line.after;
    } else {
        *backlog = (struct audit_backlog){0};
        position->last = line.place;
        position->check = audit_check_of_line(line.text);
    }
    return true;
}

/* The feed. */

/*
 * Two things are finished whatever they cost. A first cursor names every chain, so that a later
 * pruning is noticed. And a file that was searched for a sweep would only be searched again.
 */
static bool may_go_on(const struct audit_feed *feed, const struct feed_chain *chain)
{
    uint64_t most = feed->query->work_max;
    return !most || feed->work + feed->pairing.work < most || chain->is_new || chain->has_unended;
}

/* Until the chain has a record or has run out, or the work is used up. */
static bool run_ahead(struct audit_feed *feed, size_t index, struct error *error)
{
    struct feed_chain *chain = &feed->chains[index];
    while (!*chain->time && !chain->is_at_end && may_go_on(feed, chain)) {
        if (!step(feed, chain, error))
            return false;
        if (!*chain->time)
            feed->cursor.positions[index] = chain->position;
    }
    return true;
}

bool audit_feed_next(struct audit_feed *feed, cJSON **record, struct error *error)
{
    for (*record = NULL;;) {
        struct feed_chain *oldest = NULL;
        for (size_t i = 0; i < feed->cursor.count; i++) {
            struct feed_chain *chain = &feed->chains[i];
            if (!run_ahead(feed, i, error)) {
                json_free(record);
                return false;
            }
            if (*chain->time && (!oldest || strcmp(chain->time, oldest->time) < 0))
                oldest = chain;
        }
        /* A record's cursor also passes the signatures after it, so pruning those makes no gap. */
        if (*record || !oldest)
            return true;
        *record = oldest->record;
        oldest->record = NULL;
        *oldest->time = '\0';
        feed->cursor.positions[oldest - feed->chains] = oldest->position;
    }
}

static bool add_chain(struct audit_feed *feed, const struct audit_position *position,
                      struct error *error)
{
    size_t index = feed->cursor.count;
    struct feed_chain *chains = reallocarray(feed->chains, index + 1, sizeof *chains);
    if (!chains)
        return error_no_memory(error);
    feed->chains = chains;
    if (!audit_cursor_add(&feed->cursor, &position->chain, error))
        return false;
    feed->cursor.positions[index] = *position;
    bool has_backlog = position->backlog.next.file;
    chains[index] = (struct feed_chain){
        .position = *position,
        .source.folder = home_audit_path(feed->home),
        .next = has_backlog ? position->backlog.next : position->last,
        .is_at_last = !has_backlog && position->last.file,
        .is_new = feed->is_from_start,
    };
    if (!chains[index].next.file)
        chains[index].next.file = 1;
    return true;
}

bool audit_feed_refresh(struct audit_feed *feed, struct error *error)
{
    struct audit_catalog *files = &feed->files;
    for (size_t i = 0; i < feed->cursor.count; i++) {
        feed->chains[i].newest = NULL;
        feed->chains[i].is_at_end = false;
    }
    if (!audit_catalog_from_folder(files, home_audit_path(feed->home), error))
        return false;
    for (size_t start = 0, end = 0; start < files->count; start = end) {
        const struct audit_name *first = &files->entries[start].name;
        size_t at = 0;
        while (at < feed->cursor.count &&
               !audit_same_chain(&feed->chains[at].position.chain, first))
            at++;
        if (at == feed->cursor.count &&
            !add_chain(feed, &(struct audit_position){.chain = *first}, error))
            return false;
        feed->chains[at].first = *first;
        end = audit_catalog_chain_end(files, start);
        for (size_t i = start; i < end; i++) {
            if (files->entries[i].size)
                feed->chains[at].newest = &files->entries[i];
        }
    }
    feed->is_from_start = false;
    return true;
}

bool audit_feed_check(struct audit_feed *feed, bool *fits, struct error *error)
{
    *fits = true;
    for (size_t i = 0; *fits && i < feed->cursor.count; i++) {
        struct feed_chain *chain = &feed->chains[i];
        const struct audit_name *name = &chain->position.chain;
        if (!chain->position.last.file)
            continue;
        if (!chain->first.number &&
            audit_catalog_chain_start(&feed->known, name) == feed->known.count)
            *fits = error_set(
                error, "the cursor is of another home: this log has no chain %s" HOW_TO_GO_ON,
                name->chain);
        else if (!pass_last(chain, fits, error))
            return false;
        else if (!*fits)
            error_set(error,
                      "the chain %s no longer has the line that the cursor names: the log was "
                      "restored, cut or altered" HOW_TO_GO_ON,
                      name->chain);
    }
    return true;
}

struct audit_feed *audit_feed_open(const struct home *home, const struct audit_query *query,
                                   const struct audit_cursor *cursor, struct error *error)
{
    struct audit_feed *feed = allocate_zeroed(1, sizeof *feed, error);
    if (!feed)
        return NULL;
    *feed = (struct audit_feed){
        .home = home,
        .query = query,
        .pairing = {.source.folder = home_audit_path(home), .known = &feed->known},
    };
    audit_stamp_time(query->since_ms, feed->since);
    audit_stamp_time(query->until_ms ? query->until_ms : INT64_MAX, feed->until);
    if (!audit_catalog_from_store(&feed->known, home, ERROR_IGNORED))
        audit_catalog_release(&feed->known);
    feed->is_from_start = !cursor;
    for (size_t i = 0; feed && cursor && i < cursor->count; i++) {
        if (!add_chain(feed, &cursor->positions[i], error))
            audit_feed_close(&feed);
    }
    return feed;
}

void audit_feed_close(struct audit_feed **feed)
{
    if (!*feed)
        return;
    for (size_t i = 0; i < (*feed)->cursor.count; i++) {
        struct feed_chain *chain = &(*feed)->chains[i];
        audit_source_release(&chain->source);
        json_free(&chain->record);
        free(chain->unended.begins);
    }
    free((*feed)->chains);
    audit_cursor_release(&(*feed)->cursor);
    audit_catalog_release(&(*feed)->files);
    audit_catalog_release(&(*feed)->known);
    audit_pairing_release(&(*feed)->pairing);
    free(*feed);
    *feed = NULL;
}

const struct audit_cursor *audit_feed_cursor(const struct audit_feed *feed)
{
    return &feed->cursor;
}

uint64_t audit_feed_gaps(const struct audit_feed *feed)
{
    return feed->gaps;
}

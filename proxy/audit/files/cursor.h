/*
 * A cursor says which records a reader has had. Time cannot say that, since chains are written at
 * once and the clock may step back, so it holds a position in each chain. Chains have random names,
 * and those of several nodes can therefore share one cursor.
 *
 * A record *settles* at the line that makes it final: its own, its `end`, or the place where its
 * writer stopped. A reader has had what settled up to its position, and nothing that settles later.
 */
#pragma once

#include "proxy/audit/files/source.h"

/* The cursor of a reader that has had nothing. An empty one means the same. */
#define AUDIT_CURSOR_START "start"
#define AUDIT_OPEN_UNKNOWN UINT64_MAX

enum {
    AUDIT_CURSOR_CHAINS_MAX = 1000,
    /* All of it fits in one argument of a command. */
    AUDIT_CURSOR_LENGTH_MAX = AUDIT_CURSOR_CHAINS_MAX * 128,
};

/* Where a record comes in a listing of its chain by time. */
struct audit_rank {
    int64_t time_ms;
    struct audit_place start;
};

/*
 * What a listing by time had yet to give, of the records that had settled when it began. It has
 * given those that start before `floor`, and those up to `ceiling` that rank before `first_due`.
 */
struct audit_backlog {
    struct audit_place next; /* the line to go on from; no place if there is no backlog */
    struct audit_place floor, ceiling;
    struct audit_rank first_due;
    bool was_abandoned; /* the writer had died, so its open requests count as settled */
};

struct audit_position {
    struct audit_name chain; /* its number is unused */
    struct audit_place last; /* the last line that was seen; no place if none was */
    uint32_t check;          /* the start of that line's hash */
    uint64_t open;           /* requests that have begun and not settled, or AUDIT_OPEN_UNKNOWN */
    /* While a stopped writer's requests are given: those from here to the file's end are next. */
    struct audit_place sweep;
    struct audit_backlog backlog;
};

/* It owns its positions. Start from zeros. */
struct audit_cursor {
    struct audit_position *positions;
    size_t count;
};

/* An empty position for a chain, at the end. NULL if there is no memory. */
MUST_CHECK struct audit_position *
audit_cursor_add(struct audit_cursor *cursor, const struct audit_name *chain, struct error *error);
void audit_cursor_release(struct audit_cursor *cursor);

/* Appends text that needs no quoting in a URL or a shell. */
MUST_CHECK bool audit_cursor_format(const struct audit_cursor *cursor, struct buffer *out,
                                    struct error *error);
/* The text may be hostile. Release `cursor` whether or not this succeeds. */
MUST_CHECK bool audit_cursor_parse(struct slice text, struct audit_cursor *cursor,
                                   struct error *error);

uint32_t audit_check_of_hash(const char hash[static AUDIT_HASH_DIGITS]);
/* 0 for a damaged line. */
uint32_t audit_check_of_line(struct slice text);
/* Whether the listing gave a record that settled within its backlog. */
bool audit_backlog_has_given(const struct audit_backlog *backlog, struct slice start_line,
                             struct audit_place start);

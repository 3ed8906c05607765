/*
 * The text is the version and then base64url: the positions, and a CRC-32 of them, so that a cursor
 * which was cut short cannot pass for an earlier one. Numbers take seven bits to a byte.
 */
#include "proxy/audit/files/cursor.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"

#define VERSION "c1"

enum {
    CHAIN_SIZE = AUDIT_CHAIN_DIGITS / 2,
    WORD_SIZE = 4,
    DIGIT_BITS = 7,
    MORE_DIGITS = 1 << DIGIT_BITS,
    /* Enough for any offset, count of lines or time, and so small that no sum overflows. */
    NUMBER_BITS = 7 * DIGIT_BITS,
};

/* Which parts of a position are written. */
enum {
    HAS_OPEN = 1 << 0,
    HAS_SWEEP = 1 << 1,
    HAS_BACKLOG = 1 << 2,
    HAS_FLOOR = 1 << 3, /* other than the backlog's next line */
    HAS_CEILING = 1 << 4,
    WAS_ABANDONED = 1 << 5,
    PARTS_ALL = (1 << 6) - 1,
};

struct audit_position *audit_cursor_add(struct audit_cursor *cursor, const struct audit_name *chain,
                                        struct error *error)
{
    struct audit_position *all = reallocarray(cursor->positions, cursor->count + 1, sizeof *all);
    if (!all) {
        error_no_memory(error);
        return NULL;
    }
    cursor->positions = all;
    all[cursor->count] = (struct audit_position){.chain = *chain};
    return &all[cursor->count++];
}

void audit_cursor_release(struct audit_cursor *cursor)
{
    free(cursor->positions);
    *cursor = (struct audit_cursor){0};
}

static uint32_t checksum(struct slice bytes)
{
    return (uint32_t)crc32_z(0, (const unsigned char *)bytes.data, bytes.length);
}

/* Writing. */

static void put_word(struct buffer *out, uint32_t word)
{
    const char bytes[] = {(char)(word >> 24), (char)(word >> 16), (char)(word >> 8), (char)word};
    buffer_append(out, (struct slice){bytes, sizeof bytes});
}

static void put_number(struct buffer *out, uint64_t number)
{
    for (; number >= MORE_DIGITS; number >>= DIGIT_BITS)
        buffer_append_byte(out, (char)(number | MORE_DIGITS));
    buffer_append_byte(out, (char)number);
}

static void put_place(struct buffer *out, struct audit_place place)
{
    put_number(out, place.file);
    put_number(out, place.offset);
}

static unsigned parts_of(const struct audit_position *position)
{
    const struct audit_backlog *backlog = &position->backlog;
    unsigned parts = (position->open != AUDIT_OPEN_UNKNOWN ? HAS_OPEN : 0) |
                     (position->sweep.file ? HAS_SWEEP : 0);
    if (!backlog->next.file)
        return parts;
    return parts | HAS_BACKLOG | (backlog->was_abandoned ? WAS_ABANDONED : 0) |
           (audit_place_compare(backlog->floor, backlog->next) ? HAS_FLOOR : 0) |
           (audit_place_compare(backlog->floor, backlog->ceiling) <= 0 ? HAS_CEILING : 0);
}

static void put_position(struct buffer *out, const struct audit_position *position)
{
    const struct audit_backlog *backlog = &position->backlog;
    unsigned parts = parts_of(position);
    char chain[CHAIN_SIZE] = {0};
    out->failed |= !hex_decode(chain, sizeof chain, slice_of(position->chain.chain));
    buffer_append(out, (struct slice){chain, sizeof chain});
    put_number(out, parts);
    put_place(out, position->last);
    put_word(out, position->check);
    if (parts & HAS_OPEN)
        put_number(out, position->open);
    if (parts & HAS_SWEEP)
        put_place(out, position->sweep);
    if (parts & HAS_BACKLOG)
        put_place(out, backlog->next);
    if (parts & HAS_FLOOR)
        put_place(out, backlog->floor);
    if (parts & HAS_CEILING) {
        put_place(out, backlog->ceiling);
        put_number(out, (uint64_t)backlog->first_due.time_ms);
        put_place(out, backlog->first_due.start);
    }
}

bool audit_cursor_format(const struct audit_cursor *cursor, struct buffer *out, struct error *error)
{
    if (cursor->count > AUDIT_CURSOR_CHAINS_MAX)
        return error_set(error, "the log has %zu chains, and a cursor holds at most %d",
                         cursor->count, AUDIT_CURSOR_CHAINS_MAX);
    SCOPED(buffer_release_public) struct buffer bytes = BUFFER_UP_TO(AUDIT_CURSOR_LENGTH_MAX);
    for (size_t i = 0; i < cursor->count; i++) {
        if (cursor->positions[i].last.file)
            put_position(&bytes, &cursor->positions[i]);
    }
    put_word(&bytes, checksum(buffer_view(&bytes)));
    buffer_append_text(out, VERSION);
    base64url_encode(out, buffer_view(&bytes));
    return (!bytes.failed && !out->failed) || error_no_memory(error);
}

/* Reading. Each function takes from the front of `bytes`. */

static bool take_word(struct slice *bytes, uint32_t *word)
{
    if (bytes->length < WORD_SIZE)
        return false;
    for (size_t i = 0; i < WORD_SIZE; i++)
        *word = *word << 8 | (unsigned char)bytes->data[i];
    *bytes = slice_drop(*bytes, WORD_SIZE);
    return true;
}

static bool take_number(struct slice *bytes, uint64_t *number)
{
    *number = 0;
    for (unsigned shift = 0; bytes->length && shift < NUMBER_BITS; shift += DIGIT_BITS) {
        uint64_t digit = (unsigned char)bytes->data[0];
        *bytes = slice_drop(*bytes, 1);
        *number |= (digit % MORE_DIGITS) << shift;
        if (digit < MORE_DIGITS)
            return true;
    }
    return false;
}

static bool take_place(struct slice *bytes, struct audit_place *place)
{
    uint64_t file = 0;
    bool is_taken = take_number(bytes, &file) && take_number(bytes, &place->offset);
    place->file = (uint32_t)file;
    return is_taken && file && file <= INT32_MAX;
}

static bool take_backlog(struct slice *bytes, uint64_t parts, struct audit_backlog *backlog)
{
    if (!take_place(bytes, &backlog->next))
        return false;
    backlog->floor = backlog->next;
    backlog->was_abandoned = parts & WAS_ABANDONED;
    uint64_t time_ms = 0;
    bool is_taken = (!(parts & HAS_FLOOR) || take_place(bytes, &backlog->floor)) &&
                    (!(parts & HAS_CEILING) ||
                     (take_place(bytes, &backlog->ceiling) && take_number(bytes, &time_ms) &&
                      take_place(bytes, &backlog->first_due.start)));
    backlog->first_due.time_ms = (int64_t)time_ms;
    return is_taken;
}

static bool take_position(struct slice *bytes, struct audit_position *position)
{
    uint64_t parts = 0;
    position->open = AUDIT_OPEN_UNKNOWN;
    return take_number(bytes, &parts) && parts <= PARTS_ALL && take_place(bytes, &position->last) &&
           take_word(bytes, &position->check) &&
           (!(parts & HAS_OPEN) || take_number(bytes, &position->open)) &&
           (!(parts & HAS_SWEEP) || take_place(bytes, &position->sweep)) &&
           (!(parts & HAS_BACKLOG) || take_backlog(bytes, parts, &position->backlog));
}

static bool take_chain(struct slice *bytes, const struct audit_cursor *cursor,
                       struct audit_name *name)
{
    SCOPED(buffer_release) struct buffer hex = BUFFER_UP_TO(AUDIT_CHAIN_DIGITS);
    hex_encode(&hex, slice_take(*bytes, CHAIN_SIZE));
    *bytes = slice_drop(*bytes, CHAIN_SIZE);
    if (!slice_to_string(buffer_view(&hex), name->chain, sizeof name->chain))
        return false;
    for (size_t i = 0; i < cursor->count; i++) {
        if (audit_same_chain(&cursor->positions[i].chain, name))
            return false;
    }
    return cursor->count < AUDIT_CURSOR_CHAINS_MAX;
}

/* Leaves the positions in `bytes`. */
static bool unwrap(struct slice text, struct buffer *bytes)
{
    if (!slice_starts_with(text, SLICE(VERSION)) ||
        !base64url_decode(bytes, slice_drop(text, strlen(VERSION))) ||
        buffer_length(bytes) < WORD_SIZE)
        return false;
    size_t length = buffer_length(bytes) - WORD_SIZE;
    struct slice end = slice_drop(buffer_view(bytes), length);
    uint32_t sum = 0;
    bool is_whole =
        take_word(&end, &sum) && sum == checksum(slice_take(buffer_view(bytes), length));
    buffer_truncate(bytes, length);
    return is_whole;
}

bool audit_cursor_parse(struct slice text, struct audit_cursor *cursor, struct error *error)
{
    if (text.length > 1 && text.data[0] == VERSION[0] && ascii_is_digit(text.data[1]) &&
        text.data[1] > VERSION[1])
        return error_set(error, "the cursor is from a newer coatcheck");
    SCOPED(buffer_release) struct buffer decoded = BUFFER_UP_TO(AUDIT_CURSOR_LENGTH_MAX);
    bool is_sound = unwrap(text, &decoded);
    for (struct slice bytes = buffer_view(&decoded); is_sound && bytes.length;) {
        struct audit_name chain = {0};
        is_sound = take_chain(&bytes, cursor, &chain);
        struct audit_position *position = audit_cursor_add(cursor, &chain, error);
        if (!position)
            return false;
        is_sound = is_sound && take_position(&bytes, position);
    }
    return is_sound || error_set(error, "that is not a cursor, or not all of one: give a record's "
                                        "\"cursor\", or \"" AUDIT_CURSOR_START "\"");
}

uint32_t audit_check_of_hash(const char hash[static AUDIT_HASH_DIGITS])
{
    char word[WORD_SIZE];
    uint32_t check = 0;
    return hex_decode(word, sizeof word, (struct slice){hash, 2 * sizeof word}) &&
                   take_word(&(struct slice){word, sizeof word}, &check)
               ? check
               : 0;
}

uint32_t audit_check_of_line(struct slice text)
{
    struct audit_line line;
    return audit_line_parse(text, &line) ? audit_check_of_hash(line.head.hash) : 0;
}

bool audit_backlog_has_given(const struct audit_backlog *backlog, struct slice start_line,
                             struct audit_place start)
{
    if (!backlog->next.file)
        return false;
    if (audit_place_compare(start, backlog->floor) < 0)
        return true;
    const struct audit_rank *due = &backlog->first_due;
    int64_t time_ms = 0;
    return audit_place_compare(start, backlog->ceiling) <= 0 &&
           audit_time_parse(audit_line_time(start_line), &time_ms) &&
           (time_ms < due->time_ms ||
            (time_ms == due->time_ms && audit_place_compare(start, due->start) < 0));
}

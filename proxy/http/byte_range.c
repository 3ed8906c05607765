#include "proxy/http/byte_range.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#include "tokenizer/base/ascii.h"

static uint64_t bounded_sum(uint64_t a, uint64_t b)
{
    return MIN(a + b, BYTES_UNBOUNDED);
}

static uint64_t bounded_difference(uint64_t a, uint64_t b)
{
    return a - MIN(a, b);
}

static bool take_prefix(struct slice *text, struct slice prefix)
{
    bool has_it = slice_starts_with_nocase(*text, prefix);
    if (has_it)
        *text = slice_drop(*text, prefix.length);
    return has_it;
}

/* Leaves `number` alone if no digit comes next. */
static bool take_number(struct slice *text, uint64_t *number)
{
    size_t count = 0;
    while (count < text->length && ascii_is_digit(text->data[count]))
        count++;
    if (count && !slice_to_number(slice_take(*text, count), BYTES_UNBOUNDED, number))
        *number = BYTES_UNBOUNDED;
    *text = slice_drop(*text, count);
    return count > 0;
}

static bool parse_one(struct slice text, struct byte_range *range)
{
    *range = (struct byte_range){.is_suffix = take_prefix(&text, SLICE("-"))};
    if (range->is_suffix)
        return take_number(&text, &range->suffix_length) && !text.length;
    if (!take_number(&text, &range->span.start) || !take_prefix(&text, SLICE("-")))
        return false;
    uint64_t last = 0;
    range->span.end = take_number(&text, &last) ? bounded_sum(last, 1) : BYTES_UNBOUNDED;
    return !text.length;
}

bool byte_range_parse(struct slice text, struct byte_range *range)
{
    if (!take_prefix(&text, SLICE("bytes=")))
        return false;
    bool has_one = false;
    while (text.length) {
        struct slice item = slice_trim(slice_cut(&text, ','));
        struct byte_range next;
        if (!item.length)
            continue;
        if (!parse_one(item, &next) || (has_one && (range->is_suffix || next.is_suffix)))
            return false;
        if (has_one)
            next.span = (struct byte_span){MIN(range->span.start, next.span.start),
                                           MAX(range->span.end, next.span.end)};
        *range = next;
        has_one = true;
    }
    return has_one;
}

bool byte_range_equal(struct byte_range a, struct byte_range b)
{
    return a.is_suffix == b.is_suffix && a.suffix_length == b.suffix_length &&
           a.span.start == b.span.start && a.span.end == b.span.end;
}

struct byte_range byte_range_widen(struct byte_range range, uint32_t margin)
{
    if (range.is_suffix)
        range.suffix_length = bounded_sum(range.suffix_length, margin);
    else
        range.span = (struct byte_span){bounded_difference(range.span.start, margin),
                                        bounded_sum(MAX(range.span.start, range.span.end), margin)};
    return range;
}

struct byte_span byte_range_resolve(struct byte_range range, uint64_t total)
{
    if (range.is_suffix)
        return (struct byte_span){bounded_difference(total, range.suffix_length), total};
    return (struct byte_span){range.span.start, MIN(range.span.end, total)};
}

struct slice byte_range_format(struct byte_range range, char text[static RANGE_TEXT_SIZE])
{
    if (range.is_suffix)
        (void)snprintf(text, RANGE_TEXT_SIZE, "bytes=-%" PRIu64, range.suffix_length);
    else if (range.span.end == BYTES_UNBOUNDED)
        (void)snprintf(text, RANGE_TEXT_SIZE, "bytes=%" PRIu64 "-", range.span.start);
    else
        (void)snprintf(text, RANGE_TEXT_SIZE, "bytes=%" PRIu64 "-%" PRIu64, range.span.start,
                       range.span.end - 1);
    return slice_of(text);
}

/* Some servers write `=` after the unit, and some give a last byte that lies past the end. */
bool content_range_parse(struct slice text, struct content_range *range)
{
    size_t unit = 0;
    while (unit < text.length && !ascii_is_digit(text.data[unit]) && text.data[unit] != '*')
        unit++;
    struct slice name = slice_take(text, unit);
    *range = (struct content_range){
        .names_bytes = slice_equal_nocase(slice_trim(slice_cut(&name, '=')), SLICE("bytes")),
        .total = BYTES_UNBOUNDED,
    };
    text = slice_drop(text, unit);
    if (take_prefix(&text, SLICE("*/")))
        return take_number(&text, &range->total) && !text.length;

    uint64_t last = 0;
    if (!take_number(&text, &range->span.start) || !take_prefix(&text, SLICE("-")) ||
        !take_number(&text, &last) || !take_prefix(&text, SLICE("/")) ||
        !(take_prefix(&text, SLICE("*")) || take_number(&text, &range->total)))
        return false;
    range->span.end = MIN(last + 1, range->total);
    return !text.length && range->span.start < range->span.end;
}

struct slice content_range_format(struct byte_span span, uint64_t total,
                                  char text[static RANGE_TEXT_SIZE])
{
    if (span.start >= span.end)
        (void)snprintf(text, RANGE_TEXT_SIZE, "bytes */%" PRIu64, total);
    else if (total == BYTES_UNBOUNDED)
        (void)snprintf(text, RANGE_TEXT_SIZE, "bytes %" PRIu64 "-%" PRIu64 "/*", span.start,
                       span.end - 1);
    else
        (void)snprintf(text, RANGE_TEXT_SIZE, "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, span.start,
                       span.end - 1, total);
    return slice_of(text);
}

/*
 * With no length stated, an answer that stops early may have reached the file's end, or a limit on
 * the size of answers. A client could move such a cut to any byte by moving the start. So it counts
 * as the end only in an answer from the first byte, or in a suffix that has its full length.
 */
static uint64_t file_end(struct byte_range sent, struct content_range got)
{
    if (got.total != BYTES_UNBOUNDED)
        return got.total;
    bool is_end = sent.is_suffix
                      ? !got.span.start || got.span.end - got.span.start == sent.suffix_length
                      : !got.span.start && got.span.end < sent.span.end;
    return is_end ? got.span.end : BYTES_UNBOUNDED;
}

enum range_fit byte_range_fit(struct byte_range asked, uint32_t margin, struct content_range got,
                              struct byte_span *answer)
{
    uint64_t total = file_end(byte_range_widen(asked, margin), got);
    *answer = byte_range_resolve(asked, total);
    if (answer->start >= answer->end)
        return RANGE_UNSATISFIABLE;
    if (got.span.end < total)
        answer->end = MIN(answer->end, bounded_difference(got.span.end, margin));
    bool has_start = got.span.start <= bounded_difference(answer->start, margin);
    return has_start && answer->start < answer->end ? RANGE_FITS : RANGE_UNCOVERED;
}

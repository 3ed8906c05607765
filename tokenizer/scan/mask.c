/*
 * Painting over the secrets in a text.
 *
 * An agent can have an origin echo any text, and see what is masked in it. If a mask went on only
 * as far as the text agreed with the secret, it could extend one known block a byte at a time. So
 * once a block has matched, what is painted depends on the secret's length and on the text, and on
 * the secret's other bytes only through further whole blocks.
 */
#include <stdlib.h>
#include <string.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/scan/internal.h"
#include "tokenizer/secret_private.h"
#include "tokenizer/shape/shape.h"

enum {
    LINE_BREAK_MAX = sizeof "\\r\\n" - 1
};

struct painter {
    const struct mask_sink *sink;
    char *copy;
    /* The deepest view. Each of its bytes is a unit, painted whole, so that no escape is broken. */
    struct view units;
    bool *settled;           /* for each byte of the text: it is part of a whole secret */
    struct form_place swept; /* the units of the latest extent, which need no second visit */
};

/* The first unit that ends after this offset of the text. */
static size_t unit_at(const struct view *units, size_t offset)
{
    size_t low = 0;
    for (size_t high = units->text.length; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (units->spans[middle].end > offset)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/*
 * In an encoding each character counts, so an escape must still decode to one. %2B gets the fill's
 * digits. An escape such as \/ has no twin of its length, and stays. False for any other unit.
 */
static bool respell_escape(struct painter *painter, size_t unit, char fill)
{
    struct view_span span = painter->units.spans[unit];
    char c = painter->units.text.data[unit];
    if (span.end - span.start < 2 || painter->settled[span.end - 1])
        return false;
    const char *digits = painter->units.source.data + span.end - 2;
    if (ascii_hex_value(digits[0]) != (uint8_t)c / 16 || ascii_hex_value(digits[1]) != c % 16)
        return c == '+' || c == '/';
    /* The fills of encodings, 0x37 and 0x51, need no letters. */
    painter->copy[span.end - 2] = (char)('0' + fill / 16);
    painter->copy[span.end - 1] = (char)('0' + fill % 16);
    return true;
}

static void paint_unit(struct painter *painter, size_t unit, char fill)
{
    if (fill != FORMS[FORM_PLAIN].fill && respell_escape(painter, unit, fill))
        return;
    struct view_span span = painter->units.spans[unit];
    for (size_t i = span.start; i < span.end; i++) {
        if (!painter->settled[i] && !view_drops(painter->copy[i]))
            painter->copy[i] = fill;
    }
}

/* Paints every unit that overlaps a place in the text, and returns those units. */
static struct form_place paint_place(struct painter *painter, struct form_place place, char fill)
{
    const struct view *units = &painter->units;
    size_t first = unit_at(units, place.start);
    size_t end = first;
    for (; end < units->text.length && units->spans[end].start < place.end; end++)
        paint_unit(painter, end, fill);
    return (struct form_place){first, end};
}

/* Paints a token character. False at a bare quote, past which a mask would break JSON. */
static bool sweep_unit(struct painter *painter, size_t unit, char fill)
{
    char c = painter->units.text.data[unit];
    struct view_span span = painter->units.spans[unit];
    if (ascii_is_alnum(c) || ascii_is_one_of(c, "+/-_.~"))
        paint_unit(painter, unit, fill);
    return c != '"' || span.end - span.start > 1;
}

static void sweep(struct painter *painter, struct form_place block, struct form_reach reach,
                  char fill)
{
    struct form_place known = painter->swept;
    struct form_place done = block;
    while (done.start > 0 && block.start - done.start < reach.before) {
        if (done.start > known.start && done.start <= known.end)
            done.start = known.start;
        else if (sweep_unit(painter, done.start - 1, fill))
            done.start--;
        else
            break;
    }
    while (done.end < painter->units.text.length && done.end - block.end < reach.after) {
        if (done.end >= known.start && done.end < known.end)
            done.end = known.end;
        else if (sweep_unit(painter, done.end, fill))
            done.end++;
        else
            break;
    }
    painter->swept = done;
}

/* Where the value has the block as it is. Its length if it has it only in an escaped form. */
static size_t block_offset(const struct hit *hit)
{
    return slice_find(secret_expose(hit->entry->value), hit->block);
}

static bool is_settled(const struct painter *painter, struct form_place place)
{
    return !memchr(painter->settled + place.start, false, place.end - place.start);
}

/* Whether a place can take other text without cutting an escape. */
static bool is_replaceable(const struct painter *painter, struct form_place place)
{
    const struct view *units = &painter->units;
    size_t first = unit_at(units, place.start);
    size_t last = unit_at(units, place.end - 1);
    return last < units->text.length && units->spans[first].start == place.start &&
           units->spans[last].end == place.end;
}

/* A secret that is a JSON file, as it stands: its strings are painted, and its structure stays. */
static void paint_strings(struct painter *painter, struct slice text, struct form_place place,
                          char fill)
{
    bool is_inside = false;
    for (size_t i = place.start; i < place.end; i++) {
        if (text.data[i] == '"') {
            is_inside = !is_inside;
        } else if (is_inside) {
            painter->copy[i] = fill;
            if (text.data[i] == '\\' && i + 1 < place.end)
                painter->copy[++i] = fill;
        }
    }
}

/* `fill` is 0 for the placeholder. */
static void report(const struct painter *painter, const struct hit *hit, char fill)
{
    if (painter->sink->report)
        painter->sink->report(painter->sink->context, hit->entry, fill,
                              fill ? hit->place.end - hit->place.start : 0);
}

static void paint_whole(void *context, const struct view *view, const struct hit *hit)
{
    struct painter *painter = context;
    if (hit->form != &FORMS[FORM_PLAIN] || is_settled(painter, walk_source_place(view, hit->place)))
        return;
    struct slice value = secret_expose(hit->entry->value);
    size_t offset = block_offset(hit);
    if (offset == value.length || hit->place.start < offset)
        return;
    size_t start = hit->place.start - offset;
    if (!slice_starts_with(slice_drop(view->text, start), value))
        return;

    struct form_place place =
        walk_source_place(view, (struct form_place){start, start + value.length});
    size_t length = place.end - place.start;
    char fill = hit->form->fill;
    if (length == value.length && shape_read(value, NULL, NULL).is_json) {
        paint_strings(painter, view->source, place, fill);
    } else if (length == value.length && length == hit->entry->placeholder.length &&
               is_replaceable(painter, place)) {
        memcpy(painter->copy + place.start, hit->entry->placeholder.data, length);
        fill = 0;
    } else {
        paint_place(painter, place, fill);
    }
    report(painter, hit, fill);
    memset(painter->settled + place.start, true, length);
}

/*
 * How many bytes a mask covers on either side of the block: the rest of its private part. In an
 * encoding the whole value cannot be recognised, so private text that is not looked for is covered
 * by taking in all that the value would.
 */
static struct form_reach extent_of(const struct hit *hit)
{
    size_t length = secret_length(hit->entry->value);
    size_t offset =
        hit->has_unindexed_part && hit->form != &FORMS[FORM_PLAIN] ? block_offset(hit) : length;
    if (offset < length)
        return (struct form_reach){offset, length - offset - hit->block.length};
    /* Inside base64, the line breaks of a PEM file make a number longer than it is. */
    size_t slack = hit->is_number && hit->form->inner.width ? LINE_BREAK_MAX : 0;
    return (struct form_reach){hit->part.before + slack, hit->part.after + slack};
}

static void paint_partial(void *context, const struct view *view, const struct hit *hit)
{
    struct painter *painter = context;
    struct form_place place = walk_source_place(view, hit->place);
    if (!hit->form || is_settled(painter, place))
        return;
    struct form_reach reach = form_reach(hit->form, hit->block.length, extent_of(hit));
    sweep(painter, paint_place(painter, place, hit->form->fill), reach, hit->form->fill);
    report(painter, hit, hit->form->fill);
}

bool mask_paint(const struct scan_rules *rules, struct slice text, char *copy)
{
    struct painter painter = {
        .sink = &rules->masks,
        .units = view_mapped(text),
        .settled = calloc(text.length + 1, sizeof(bool)),
    };
    painter.copy = copy;
    while (view_peel(&painter.units)) {
    }
    bool painted = painter.settled && !painter.units.failed &&
                   walk(rules, view_mapped(text), paint_whole, &painter) &&
                   walk(rules, view_mapped(text), paint_partial, &painter);
    view_release(&painter.units);
    free(painter.settled);
    return painted;
}

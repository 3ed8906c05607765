#include "tokenizer/scan/view.h"

#include <stdlib.h>
#include <string.h>

#include "tokenizer/scan/escape.h"
#include "tokenizer/scan/form.h"
#include "tokenizer/scan/simd.h"
#include "tokenizer/scan/starts.h"

enum {
    /* Of a line break and the indentation after it. */
    DROP_RUN_MAX = 128,
    /* Kept on either side of a change: a block in any form, and an escape that the change makes. */
    MARGIN = FORM_CORE_MAX + 18,
};

struct view view_excerpted(struct slice source)
{
    return (struct view){.source = source, .text = source};
}

struct view view_mapped(struct slice source)
{
    struct view view = {.source = source, .text = source};
    if (source.length < UINT32_MAX)
        view.spans = calloc(source.length + 1, sizeof *view.spans);
    view.failed = !view.spans;
    for (uint32_t i = 0; view.spans && i < source.length; i++)
        view.spans[i] = (struct view_span){i, i + 1};
    return view;
}

/* The memory has two halves, which peels write in turn. */
static char *half(const struct view *view, unsigned depth)
{
    return view->memory + depth % 2 * view->source.length;
}

void view_release(struct view *view)
{
    for (unsigned i = 0; view->memory && i < COUNT_OF(view->written); i++)
        explicit_bzero(half(view, i), view->written[i]);
    free(view->memory);
    free(view->spans);
    *view = (struct view){0};
}

bool view_drops(char c)
{
    return c == '\n' || c == '\r' || c == '\0';
}

bool view_may_change(struct slice text)
{
    for (size_t i = 0; i < text.length; i++) {
        char c = text.data[i];
        if (c == '\\' || c == '%' || c == '&' || view_drops(c))
            return true;
    }
    return false;
}

static struct escape read_slow(struct slice text)
{
    if (!view_drops(text.data[0]))
        return escape_read(text);
    uint16_t size = 0;
    for (bool indents = false; size < text.length && size < DROP_RUN_MAX; size++) {
        char c = text.data[size];
        if (!view_drops(c) && !(indents && (c == ' ' || c == '\t')))
            break;
        indents |= c != '\0';
    }
    return (struct escape){.size = size};
}

/* A peel never writes further than it has read, so the spans are rewritten in place. */
struct peeler {
    struct slice text;
    struct view_span *spans;
    size_t read;
    char *out;
    size_t length;
};

/* Copies the unchanged bytes up to `end`; without spans, only those near a change. */
static inline void keep_until(struct peeler *peeler, size_t end)
{
    size_t count = end - peeler->read;
    const char *from = peeler->text.data + peeler->read;
    char *to = peeler->out + peeler->length;
    if (peeler->spans) {
        memmove(peeler->spans + peeler->length, peeler->spans + peeler->read,
                count * sizeof *peeler->spans);
        memcpy(to, from, count);
    } else if (count > (size_t)2 * MARGIN) {
        memcpy(to, from, MARGIN);
        memcpy(to + MARGIN, from + count - MARGIN, MARGIN);
        count = (size_t)2 * MARGIN;
    } else if (count <= STRIDE && peeler->read + STRIDE <= peeler->text.length) {
        /* A copy of fixed size costs no call and no branch; what follows overwrites the excess. */
        memcpy(to, from, STRIDE);
    } else {
        memcpy(to, from, count);
    }
    peeler->length += count;
    peeler->read = end;
}

/* `size` bytes from `at` on become `length` bytes, which the caller writes where this points. */
static inline char *change_at(struct peeler *peeler, size_t at, size_t size, size_t length)
{
    keep_until(peeler, at);
    if (peeler->spans) {
        struct view_span span = {peeler->spans[at].start, peeler->spans[at + size - 1].end};
        for (size_t i = 0; i < length; i++)
            peeler->spans[peeler->length + i] = span;
    }
    peeler->length += length;
    peeler->read += size;
    return peeler->out + peeler->length - length;
}

/* Dense escapes come in no order that a processor could predict, so this does not branch on one. */
static inline void change_quick(struct peeler *peeler, size_t at)
{
    static const uint8_t SIZES[UINT8_MAX + 1] = {
        ['\0'] = 1, ['\n'] = 1, ['\r'] = 1, ['\\'] = 2, ['%'] = 3};
    const uint8_t *bytes = (const uint8_t *)peeler->text.data + at;
    unsigned size = SIZES[bytes[0]];
    unsigned hex = ESCAPE_DIGITS[bytes[1]] * 16U + ESCAPE_DIGITS[bytes[2]];
    unsigned by_size = (unsigned)ESCAPE_LETTERS[bytes[1]] << 16 | hex << 24;
    *change_at(peeler, at, size, size > 1) = (char)(by_size >> 8 * size);
}

static inline void change_slow(struct peeler *peeler, size_t at)
{
    struct escape escape =
        read_slow((struct slice){peeler->text.data + at, peeler->text.length - at});
    if (!escape.size)
        return;
    char *out = change_at(peeler, at, escape.size, escape.length);
    *out = escape.bytes[0];
    if (escape.length > 1)
        memcpy(out, escape.bytes, escape.length);
}

/* Memory is taken at the first change, since most texts have none. */
static char *take_half(struct view *view)
{
    if (!view->memory)
        view->memory = malloc(2 * view->source.length);
    view->failed = !view->memory;
    return view->memory ? half(view, view->depth) : NULL;
}

static void descend(struct view *view, struct slice text)
{
    size_t *written = &view->written[view->depth % 2];
    size_t reach =
        text.length + STRIDE < view->text.length ? text.length + STRIDE : view->text.length;
    *written = reach > *written ? reach : *written;
    view->text = text;
    view->depth++;
}

static inline void peel_stride(struct peeler *peeler, size_t base, struct starts starts)
{
    for (uint64_t bits = starts.quick | starts.slow; bits;) {
        uint64_t bit = bits & -bits;
        size_t at = base + (size_t)__builtin_ctzll(bits);
        bits ^= bit;
        if (at < peeler->read)
            continue;
        bits &= ~((bit & starts.doubled) << 1);
        if (bit & starts.quick)
            change_quick(peeler, at);
        else
            change_slow(peeler, at);
    }
}

LANE_LOOP static bool peel(struct view *view)
{
    struct peeler peeler = {.text = view->text, .spans = view->spans};
    for (size_t base = 0; base < peeler.text.length; base += STRIDE) {
        struct starts starts = starts_in(peeler.text, base);
        if (!(starts.quick | starts.slow))
            continue;
        peeler.out = peeler.out ? peeler.out : take_half(view);
        if (!peeler.out)
            return false;
        peel_stride(&peeler, base, starts);
    }
    if (!peeler.read)
        return false;
    keep_until(&peeler, peeler.text.length);
    descend(view, (struct slice){peeler.out, peeler.length});
    return true;
}

bool view_peel(struct view *view)
{
    return !view->failed && view->depth < VIEW_DEPTH_MAX && peel(view);
}

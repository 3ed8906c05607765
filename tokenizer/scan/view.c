#include "tokenizer/scan/view.h"

#include <stdlib.h>
#include <string.h>

#include "tokenizer/scan/escape.h"
#include "tokenizer/scan/form.h"
#include "tokenizer/scan/lane.h"

enum {
    /* Of a line break and the indentation after it. */
    DROP_RUN_MAX = 128,
    /* How far past a byte its lane is read. */
    LOOKAHEAD = 3,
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

static inline lane is_dropped(lane bytes)
{
    return (bytes == '\n') | (bytes == '\r') | (bytes == 0);
}

static inline lane is_hex(lane bytes)
{
    return lane_within(bytes, '0', '9') | lane_is_letter(bytes, 'f');
}

/* A bit for each of STRIDE bytes at which a change may start. */
struct starts {
    uint64_t quick;   /* an escape of two or three bytes, or one byte to drop */
    uint64_t slow;    /* perhaps any other */
    uint64_t doubled; /* a backslash before another, which then starts nothing */
};

static inline void add_drops(struct starts *starts, const char *at, unsigned shift)
{
    lane first = is_dropped(lane_at(at)) & ~is_dropped(lane_at(at - 1));
    lane is_alone = lane_at(at + 1) > ' ';
    starts->quick |= lane_bits(first & is_alone) << shift;
    starts->slow |= lane_bits(first & ~is_alone) << shift;
}

static inline void add_escapes(struct starts *starts, const char *at, unsigned shift)
{
    lane bytes = lane_at(at);
    lane second = lane_at(at + 1);
    lane third = lane_at(at + 2);
    lane fourth = lane_at(at + 3);
    lane backslash = bytes == '\\';
    lane doubled = backslash & (second == '\\');
    lane simple = (second == '"') | (second == '/') | (second == '\'') | (second == 'b') |
                  (second == 'f') | (second == 'n') | (second == 'r') | (second == 't');
    lane percent = (bytes == '%') & is_hex(second) & is_hex(third);
    lane numbered = backslash & is_hex(third) & is_hex(fourth) &
                    ((second == 'u') | (second == 'x') | lane_within(second, '0', '3'));
    lane reference = (bytes == '&') & ((second == '#') | lane_within(second, 'a', 's')) &
                     (third >= '0') & (fourth >= '0');
    starts->doubled |= lane_bits(doubled) << shift;
    starts->quick |= lane_bits(doubled | (backslash & simple) | percent) << shift;
    starts->slow |= lane_bits(numbered | reference) << shift;
}

/* Reads one byte before the stride, and LOOKAHEAD after it. */
static struct starts starts_at(const char *at)
{
    lane opens = {0};
    lane controls = {0};
#pragma GCC unroll 4
    for (unsigned i = 0; i < STRIDE; i += LANE) {
        lane bytes = lane_at(at + i);
        opens |= (bytes == '\\') | lane_within(bytes, '%', '&');
        controls |= lane_within(bytes, 0, '\r');
    }
    struct starts starts = {0};
    for (unsigned i = lane_bits(controls) ? 0 : STRIDE; i < STRIDE; i += LANE)
        add_drops(&starts, at + i, i);
    for (unsigned i = lane_bits(opens) ? 0 : STRIDE; i < STRIDE; i += LANE)
        add_escapes(&starts, at + i, i);
    return starts;
}

static inline struct starts starts_in(struct slice text, size_t at)
{
    if (at > 0 && at + STRIDE + LOOKAHEAD <= text.length)
        return starts_at(text.data + at);
    char padded[1 + STRIDE + LOOKAHEAD];
    size_t before = at > 0;
    memset(padded, ' ', sizeof padded);
    memcpy(padded + 1 - before, text.data + at - before,
           before + slice_take(slice_drop(text, at), STRIDE + LOOKAHEAD).length);
    struct starts starts = starts_at(padded + 1);
    explicit_bzero(padded, sizeof padded);
    /* What is quick is read three bytes at a time. */
    uint64_t all = starts.quick | starts.slow;
    return (struct starts){.slow = all, .doubled = starts.doubled};
}

/* Dense escapes come in no order that a processor could predict, so this has no branch. */
static inline struct escape read_quick(const char *at)
{
    static const uint8_t SIZES[UINT8_MAX + 1] = {
        ['\0'] = 1, ['\n'] = 1, ['\r'] = 1, ['\\'] = 2, ['%'] = 3};
    const uint8_t *bytes = (const uint8_t *)at;
    unsigned size = SIZES[bytes[0]];
    unsigned choices = (unsigned)ESCAPE_LETTERS[bytes[1]] << 16 |
                       (unsigned)(ESCAPE_DIGITS[bytes[1]] * 16 + ESCAPE_DIGITS[bytes[2]] % 16)
                           << 24;
    return (struct escape){(uint16_t)size, size > 1, {(char)(choices >> 8 * size)}};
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

static inline void change_at(struct peeler *peeler, size_t at, struct escape escape)
{
    keep_until(peeler, at);
    if (peeler->spans) {
        struct view_span span = {peeler->spans[at].start, peeler->spans[at + escape.size - 1].end};
        for (size_t i = 0; i < escape.length; i++)
            peeler->spans[peeler->length + i] = span;
    }
    peeler->out[peeler->length] = escape.bytes[0];
    if (escape.length > 1)
        memcpy(peeler->out + peeler->length, escape.bytes, escape.length);
    peeler->length += escape.length;
    peeler->read += escape.size;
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
    const struct slice text = peeler->text;
    for (uint64_t bits = starts.quick | starts.slow; bits;) {
        uint64_t bit = bits & -bits;
        size_t at = base + (size_t)__builtin_ctzll(bits);
        bits ^= bit;
        if (at < peeler->read)
            continue;
        bits &= ~((bit & starts.doubled) << 1);
        if (bit & starts.quick) {
            change_at(peeler, at, read_quick(text.data + at));
            continue;
        }
        struct escape escape = read_slow((struct slice){text.data + at, text.length - at});
        if (escape.size)
            change_at(peeler, at, escape);
    }
}

bool view_peel(struct view *view)
{
    if (view->failed || view->depth == VIEW_DEPTH_MAX)
        return false;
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

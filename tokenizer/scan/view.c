#include "tokenizer/scan/view.h"

#include <stdlib.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "tokenizer/scan/escape.h"
#include "tokenizer/scan/form.h"

enum {
    LANE = 16,
    STRIDE = 64,
    /* A line break in UTF-16 is five bytes to drop, and a character of UTF-32 three. */
    DROP_RUN_MAX = 16,
    /* Kept on either side of a change: a block in any form, and an escape that the change makes. */
    MARGIN = FORM_CORE_MAX + 18,
};

typedef signed char lane __attribute__((vector_size(LANE)));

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

static inline lane lane_at(const char *at)
{
    lane bytes;
    memcpy(&bytes, at, sizeof bytes);
    return bytes;
}

static inline uint64_t lane_bits(lane flags)
{
#ifdef __SSE2__
    return (uint64_t)_mm_movemask_epi8((__m128i)flags);
#else
    uint64_t bits = 0;
    for (unsigned i = 0; i < LANE; i++)
        bits |= (uint64_t)(flags[i] & 1) << i;
    return bits;
#endif
}

/* A bit for each of STRIDE bytes at which a change may start. Reads one more on either side. */
static inline uint64_t candidates_at(const char *at)
{
    uint64_t bits = 0;
#pragma GCC unroll 4
    for (unsigned i = 0; i < STRIDE; i += LANE) {
        lane bytes = lane_at(at + i);
        lane opens = (bytes == '\\') | (bytes == '%') | (bytes == '&');
        lane drops = (bytes == '\n') | (bytes == '\r') | (bytes == 0);
        lane next_is_ascii = lane_at(at + i + 1) >= 0;
        bits |= lane_bits((opens | (drops & (lane_at(at + i - 1) > ' '))) & next_is_ascii) << i;
    }
    return bits;
}

static inline uint64_t candidates(struct slice text, size_t at)
{
    if (at > 0 && at + STRIDE < text.length)
        return candidates_at(text.data + at);
    char padded[1 + STRIDE + 1];
    size_t before = at > 0;
    size_t length = text.length - at > STRIDE ? STRIDE + 1 : text.length - at;
    memset(padded, ' ', sizeof padded);
    memcpy(padded + 1 - before, text.data + at - before, before + length);
    uint64_t bits = candidates_at(padded + 1);
    explicit_bzero(padded, sizeof padded);
    return bits;
}

static inline struct escape read_change(struct slice text)
{
    if (!view_drops(text.data[0]))
        return escape_read(text);
    uint16_t size = 1;
    while (size < text.length && size < DROP_RUN_MAX && view_drops(text.data[size]))
        size++;
    bool joins = size < text.length && (signed char)text.data[size] > ' ';
    return (struct escape){.size = joins ? size : 0};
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

bool view_peel(struct view *view)
{
    if (view->failed || view->depth == VIEW_DEPTH_MAX)
        return false;
    const struct slice text = view->text;
    struct peeler peeler = {.text = text, .spans = view->spans};
    for (size_t base = 0; base < text.length; base += STRIDE) {
        for (uint64_t bits = candidates(text, base); bits; bits &= bits - 1) {
            size_t at = base + (size_t)__builtin_ctzll(bits);
            if (at < peeler.read)
                continue;
            struct escape escape = read_change((struct slice){text.data + at, text.length - at});
            if (!escape.size)
                continue;
            peeler.out = peeler.out ? peeler.out : take_half(view);
            if (!peeler.out)
                return false;
            change_at(&peeler, at, escape);
        }
    }
    if (!peeler.out)
        return false;
    keep_until(&peeler, text.length);
    descend(view, (struct slice){peeler.out, peeler.length});
    return true;
}

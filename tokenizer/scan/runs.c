#include "tokenizer/scan/runs.h"

#include "tokenizer/scan/lane.h"

enum {
    SHORTEST_MAX = 16,
    /* Shorter runs are copied together, so that they share the cost of a visit. */
    ALONE_MIN = 1024,
    BATCH_SIZE = 8192,
    /* Ends any escape and any indentation. */
    DIVIDER = ',',
};

/* Letters, digits, controls, spaces, and #$%&+-./:;=\_~ */
static inline lane is_token(lane bytes)
{
    return lane_is_letter(bytes, 'z') | lane_within(bytes, '-', ';') |
           lane_within(bytes, '#', '&') | lane_within(bytes, 0, ' ') | (bytes == '+') |
           (bytes == '=') | (bytes == '\\') | (bytes == '_') | (bytes == '~');
}

struct runs_filter runs_filter_narrowest(void)
{
    return (struct runs_filter){RUNS_TOKEN, SHORTEST_MAX};
}

struct runs_filter runs_filter_for(struct slice literal)
{
    struct runs_filter filter = runs_filter_narrowest();
    while (filter.shortest > literal.length && filter.shortest > 1)
        filter.shortest /= 2;
    for (; literal.length && filter.alphabet != RUNS_ANY; literal = slice_drop(literal, LANE)) {
        lane bytes = (lane){0};
        memcpy(&bytes, literal.data, slice_take(literal, LANE).length);
        if (lane_bits(bytes | (bytes == ' ')))
            filter.alphabet = RUNS_ANY;
        else if (lane_bits(~is_token(bytes)))
            filter.alphabet = RUNS_VISIBLE;
        explicit_bzero(&bytes, sizeof bytes);
    }
    return filter;
}

struct runs_filter runs_filter_join(struct runs_filter a, struct runs_filter b)
{
    return (struct runs_filter){a.alphabet > b.alphabet ? a.alphabet : b.alphabet,
                                a.shortest < b.shortest ? a.shortest : b.shortest};
}

/* Of a lane's bytes, or a stride's, a bit each. */
struct classes {
    uint64_t members, spaces, visible;
};

static inline struct classes classify(enum runs_alphabet alphabet, const char *at, size_t lanes)
{
    struct classes classes = {0};
#pragma GCC unroll 4
    for (size_t i = 0; i < lanes * LANE; i += LANE) {
        lane bytes = lane_at(at + i);
        classes.members |= lane_bits(alphabet == RUNS_TOKEN ? is_token(bytes) : ~bytes) << i;
        classes.spaces |= lane_bits(bytes == ' ') << i;
        classes.visible |= lane_bits(bytes > ' ') << i;
    }
    return classes;
}

/* A space between two visible characters is no indentation. */
static inline uint64_t members_of(struct classes classes)
{
    return classes.members & ~(classes.spaces & classes.visible << 1 & classes.visible >> 1);
}

/* For less than a stride at the end of a text, which is at least a lane long. */
static uint64_t last_members(enum runs_alphabet alphabet, struct slice text, size_t base)
{
    uint64_t members = 0;
    for (size_t at = base; at < text.length; at += LANE) {
        size_t from = at + LANE <= text.length ? at : text.length - LANE;
        members |= members_of(classify(alphabet, text.data + from, 1)) >> (at - from)
                                                                              << (at - base);
    }
    return members;
}

static inline uint64_t ascii_bits(const char *at)
{
    return ~(lane_bits(lane_at(at)) | lane_bits(lane_at(at + LANE)) << LANE |
             lane_bits(lane_at(at + (size_t)2 * LANE)) << 2 * LANE |
             lane_bits(lane_at(at + (size_t)3 * LANE)) << 3 * LANE);
}

/* The bits of `members` that end `shortest` in a row. `before` is the stride before. */
static inline uint64_t long_ends(uint64_t before, uint64_t members, size_t shortest)
{
#pragma GCC unroll 4
    for (unsigned known = 1; known < SHORTEST_MAX; known *= 2) {
        if (known == shortest)
            break;
        members &= members << known | before >> (STRIDE - known);
        before &= before << known;
    }
    return members;
}

/* Binary data is ruled out by its top bits alone. Taking too many for members is harmless. */
static inline uint64_t members_at(struct runs_filter filter, const char *at, uint64_t before)
{
    uint64_t ascii = ascii_bits(at);
    if (ascii != UINT64_MAX && !long_ends(before, ascii, filter.shortest))
        return ascii;
    if (filter.alphabet == RUNS_TOKEN)
        return members_of(classify(RUNS_TOKEN, at, STRIDE / LANE));
    return members_of(classify(RUNS_VISIBLE, at, STRIDE / LANE));
}

struct gatherer {
    struct slice text;
    runs_visit *visit;
    void *context;
    char *batch;
    size_t length;
};

static void flush(struct gatherer *gatherer)
{
    if (!gatherer->length)
        return;
    gatherer->visit(gatherer->context, (struct slice){gatherer->batch, gatherer->length});
    explicit_bzero(gatherer->batch, gatherer->length + STRIDE);
    gatherer->length = 0;
}

static inline void gather(struct gatherer *gatherer, size_t start, size_t end)
{
    struct slice run = {gatherer->text.data + start, end - start};
    char *to = gatherer->batch + gatherer->length;
    if (run.length <= STRIDE && start + STRIDE <= gatherer->text.length) {
        /* A copy of fixed size costs no call and no branch; what follows overwrites the excess. */
        memcpy(to, run.data, STRIDE);
    } else if (run.length < ALONE_MIN && end < gatherer->text.length) {
        memcpy(to, run.data, run.length);
    } else {
        flush(gatherer);
        gatherer->visit(gatherer->context, run);
        return;
    }
    to[run.length] = DIVIDER;
    gatherer->length += run.length + 1;
    if (gatherer->length > BATCH_SIZE - ALONE_MIN - STRIDE)
        flush(gatherer);
}

static void gather_all(struct runs_filter filter, struct slice text, runs_visit *visit,
                       void *context)
{
    char batch[BATCH_SIZE] UNINITIALIZED;
    struct gatherer gatherer = {text, visit, context, batch, 0};
    uint64_t before = 0;
    uint64_t is_open = 0;
    size_t start = 0;
    for (size_t base = 0; base <= text.length; base += STRIDE) {
        uint64_t members = base + STRIDE <= text.length
                               ? members_at(filter, text.data + base, before)
                               : last_members(filter.alphabet, text, base);
        uint64_t inside = long_ends(before, members, filter.shortest);
        uint64_t after_inside = inside << 1 | is_open;
        uint64_t opens = inside & ~after_inside;
        for (uint64_t closes = after_inside & ~inside; closes; closes &= closes - 1) {
            if (!is_open)
                start = base + (size_t)__builtin_ctzll(opens) + 1 - filter.shortest;
            opens &= opens - !is_open;
            is_open = 0;
            gather(&gatherer, start, base + (size_t)__builtin_ctzll(closes));
        }
        start = opens ? base + (size_t)__builtin_ctzll(opens) + 1 - filter.shortest : start;
        is_open = inside >> (STRIDE - 1);
        before = members;
    }
    flush(&gatherer);
}

void runs_each(struct runs_filter filter, struct slice text, runs_visit *visit, void *context)
{
    if (text.length < filter.shortest)
        return;
    if (filter.alphabet == RUNS_ANY || text.length < LANE)
        visit(context, text);
    else
        gather_all(filter, text, visit, context);
}

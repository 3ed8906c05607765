#include "tokenizer/scan/runs.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "tokenizer/scan/simd.h"

enum {
    SHORTEST_MAX = 16,
    /* Each stage handles this many strides at once, which keeps its branches predictable. */
    CHUNK = 32,
    EDGES_AT_ONCE = 4,
    /* Shorter runs are copied together, so that they share the cost of a visit. */
    ALONE_MIN = 1024,
    BATCH_SIZE = 8192,
    /* Ends any escape and any indentation. */
    DIVIDER = ',',
};

/* Letters, digits, controls, spaces, and #$%&+-./:;=\_~ */
static inline simd is_token(simd bytes)
{
    return simd_is_letter(bytes, 'z') | simd_within(bytes, '-', ';') |
           simd_within(bytes, '#', '&') | simd_within(bytes, 0, ' ') | (bytes == '+') |
           (bytes == '=') | (bytes == '\\') | (bytes == '_') | (bytes == '~');
}

struct runs_filter runs_filter_narrowest(void)
{
    return (struct runs_filter){RUNS_TOKEN, .shortest = SHORTEST_MAX};
}

struct runs_filter runs_filter_for(struct slice literal)
{
    struct runs_filter filter = runs_filter_narrowest();
    while (filter.shortest > literal.length && filter.shortest > 1)
        filter.shortest /= 2;
    for (; literal.length && filter.alphabet != RUNS_ANY;
         literal = slice_drop(literal, SIMD_WIDTH)) {
        simd bytes = (simd){0};
        memcpy(&bytes, literal.data, slice_take(literal, SIMD_WIDTH).length);
        if (simd_bits(bytes | (bytes == ' ')))
            filter.alphabet = RUNS_ANY;
        else if (simd_bits(~is_token(bytes)))
            filter.alphabet = RUNS_VISIBLE;
        explicit_bzero(&bytes, sizeof bytes);
    }
    return filter;
}

struct runs_filter runs_filter_join(struct runs_filter a, struct runs_filter b)
{
    return (struct runs_filter){a.alphabet > b.alphabet ? a.alphabet : b.alphabet,
                                a.shortest < b.shortest ? a.shortest : b.shortest,
                                a.has_numbers || b.has_numbers};
}

/* A bit for each byte of a stride. */
struct runs_classes {
    uint64_t members, spaces, visible;
};

/* For up to a stride from `base` on, in a text that is at least a vector long. */
static inline struct runs_classes classify(enum runs_alphabet alphabet, struct slice text,
                                           size_t base)
{
    struct runs_classes classes = {0};
    for (size_t at = base; at < text.length && at < base + STRIDE; at += SIMD_WIDTH) {
        size_t from = at + SIMD_WIDTH <= text.length ? at : text.length - SIMD_WIDTH;
        simd bytes = simd_at(text.data + from);
        simd members = alphabet == RUNS_TOKEN ? is_token(bytes) : ~bytes;
        classes.members |= simd_bits(members) >> (at - from) << (at - base);
        classes.spaces |= simd_bits(bytes == ' ') >> (at - from) << (at - base);
        classes.visible |= simd_bits(bytes > ' ') >> (at - from) << (at - base);
    }
    return classes;
}

#ifdef __x86_64__
#define AVX2 __attribute__((target("avx2")))

AVX2 static inline uint64_t wide_bits(__m256i low, __m256i high)
{
    return (uint32_t)_mm256_movemask_epi8(low) | (uint64_t)_mm256_movemask_epi8(high) << 32;
}

/* A byte's low half picks one of `columns`, and its high half one bit of that. */
AVX2 static inline __m256i wide_outsiders(__m256i columns, __m256i bytes)
{
    const __m256i powers = _mm256_set1_epi64x((int64_t)0x8040201008040201);
    __m256i rows = _mm256_and_si256(_mm256_srli_epi16(bytes, 4), _mm256_set1_epi8(0xf));
    __m256i bits = _mm256_shuffle_epi8(columns, bytes) & _mm256_shuffle_epi8(powers, rows);
    return _mm256_cmpeq_epi8(bits, _mm256_setzero_si256());
}

/* The same for whole strides, in a quarter of the time. */
AVX2 static void classify_wide(enum runs_alphabet alphabet, const char *at, size_t count,
                               struct runs_classes *classes)
{
    static const uint8_t TOKEN_COLUMNS[SIMD_WIDTH] = {0xaf, 0xfb, 0xfb, 0xff, 0xff, 0xff,
                                                      0xff, 0xfb, 0xfb, 0xfb, 0xfb, 0x5f,
                                                      0x73, 0x5f, 0xd7, 0x77};
    const __m256i columns =
        alphabet == RUNS_TOKEN
            ? _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)TOKEN_COLUMNS))
            : _mm256_set1_epi8(-1);
    const __m256i space = _mm256_set1_epi8(' ');
    for (size_t i = 0; i < count; i++, at += STRIDE) {
        __m256i low = _mm256_loadu_si256((const void *)at);
        __m256i high = _mm256_loadu_si256((const void *)(at + sizeof low));
        classes[i] = (struct runs_classes){
            ~wide_bits(wide_outsiders(columns, low), wide_outsiders(columns, high)),
            wide_bits(_mm256_cmpeq_epi8(low, space), _mm256_cmpeq_epi8(high, space)),
            wide_bits(_mm256_cmpgt_epi8(low, space), _mm256_cmpgt_epi8(high, space)),
        };
    }
}
#endif

/* Returns how many strides. The last of a text is never whole, so that it ends every run. */
static inline size_t classify_chunk(enum runs_alphabet alphabet, struct slice text, size_t base,
                                    struct runs_classes classes[CHUNK])
{
    size_t whole = (text.length - base) / STRIDE;
    size_t count = whole < CHUNK ? whole + 1 : CHUNK;
    size_t done = 0;
#ifdef __x86_64__
    if (whole && __builtin_cpu_supports("avx2")) {
        done = whole < CHUNK ? whole : CHUNK;
        classify_wide(alphabet, text.data + base, done, classes);
    }
#endif
    for (; done < count; done++)
        classes[done] = classify(alphabet, text, base + done * STRIDE);
    return count;
}

/* The bits that end `shortest` in a row. `before` is the stride before. */
static inline uint64_t long_ends(uint64_t before, uint64_t bits, size_t shortest)
{
#pragma GCC unroll 4
    for (unsigned known = 1; known < SHORTEST_MAX; known *= 2) {
        if (known == shortest)
            break;
        bits &= bits << known | before >> (STRIDE - known);
        before &= before << known;
    }
    return bits;
}

/* Each seed, and the bits of `through` that follow it without a gap: a carry runs along them. */
static inline uint64_t flood(uint64_t seeds, uint64_t through)
{
    seeds &= through;
    return seeds | (((seeds + through) ^ through) & through);
}

/* What one stride leaves to the next. */
struct runs_carry {
    uint64_t solid, inside;
};

/*
 * The bits at which a run becomes long enough, and at which it has ended. Indentation continues a
 * run that is long already. A space between two visible characters is no indentation.
 */
static inline uint64_t edges_of(struct runs_classes classes, size_t shortest,
                                struct runs_carry *carry)
{
    uint64_t solid = classes.members & ~classes.spaces;
    uint64_t indent = classes.spaces & ~(classes.visible << 1 & classes.visible >> 1);
    uint64_t was_inside = carry->inside >> (STRIDE - 1);
    uint64_t inside = flood(long_ends(carry->solid, solid, shortest) | was_inside, solid | indent);
    *carry = (struct runs_carry){solid, inside};
    return inside ^ (inside << 1 | was_inside);
}

/* Writes their offsets, and some more that mean nothing. Returns how many edges there are. */
static inline size_t list_edges(uint64_t edges, size_t base, uint16_t *offsets)
{
    size_t count = (size_t)__builtin_popcountll(edges);
    for (; edges; offsets += EDGES_AT_ONCE) {
#pragma GCC unroll 4
        for (size_t i = 0; i < EDGES_AT_ONCE; i++, edges &= edges - 1)
            offsets[i] = (uint16_t)(base + (size_t)__builtin_ctzll(edges | 1ULL << (STRIDE - 1)));
    }
    return count;
}

static inline size_t list_chunk(const struct runs_classes *classes, size_t strides, size_t shortest,
                                struct runs_carry *carry, uint16_t *offsets)
{
    uint64_t edges[CHUNK] UNINITIALIZED;
    uint32_t busy = 0;
    for (size_t i = 0; i < strides; i++) {
        edges[i] = edges_of(classes[i], shortest, carry);
        busy |= (uint32_t)(edges[i] != 0) << i;
    }
    size_t count = 0;
    for (; busy; busy &= busy - 1) {
        size_t i = (size_t)__builtin_ctz(busy);
        count += list_edges(edges[i], i * STRIDE, offsets + count);
    }
    return count;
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

SIMD_LOOP static void gather_all(struct runs_filter filter, struct slice text, runs_visit *visit,
                                 void *context)
{
    char batch[BATCH_SIZE] UNINITIALIZED;
    struct gatherer gatherer = {text, visit, context, batch, 0};
    struct runs_classes classes[CHUNK] UNINITIALIZED;
    uint16_t offsets[CHUNK * STRIDE + EDGES_AT_ONCE] UNINITIALIZED;
    struct runs_carry carry = {0};
    size_t opened = 0;
    for (size_t base = 0; base <= text.length; base += (size_t)CHUNK * STRIDE) {
        bool is_open = carry.inside >> (STRIDE - 1);
        size_t strides = classify_chunk(filter.alphabet, text, base, classes);
        size_t count = list_chunk(classes, strides, filter.shortest, &carry, offsets);
        for (size_t i = 0; i < count; i++, is_open = !is_open) {
            /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): `count` are set */
            size_t edge = base + offsets[i];
            if (is_open)
                gather(&gatherer, opened + 1 - filter.shortest, edge);
            else
                opened = edge;
        }
    }
    flush(&gatherer);
}

void runs_each(struct runs_filter filter, struct slice text, runs_visit *visit, void *context)
{
    if (text.length < filter.shortest)
        return;
    if (filter.alphabet == RUNS_ANY || text.length < SIMD_WIDTH)
        visit(context, text);
    else
        gather_all(filter, text, visit, context);
}

#include "tokenizer/scan/starts.h"

#include "tokenizer/scan/escape.h"
#include "tokenizer/scan/simd.h"

enum {
    /* How far past its first byte a change is read before it is known to be one. */
    LOOKAHEAD = ESCAPE_NAME_MAX - 1,
};

static inline lane is_dropped(lane bytes)
{
    return (bytes == '\n') | (bytes == '\r') | (bytes == 0);
}

static inline lane is_hex(lane bytes)
{
    return lane_within(bytes, '0', '9') | lane_is_letter(bytes, 'f');
}

static inline lane is_escape_letter(lane bytes)
{
    return (bytes == '"') | (bytes == '/') | (bytes == '\'') | (bytes == 'b') | (bytes == 'f') |
           (bytes == 'n') | (bytes == 'r') | (bytes == 't');
}

/* Whether the byte `count` further on has its bit set. Beyond the stride, it may. */
static inline uint64_t ahead(uint64_t bits, unsigned count)
{
    return ~(~bits >> count);
}

/* Where one or more of `digits` begin that end in a semicolon. */
static inline uint64_t before_semicolon(uint64_t digits, uint64_t semicolons)
{
    uint64_t found = digits & ahead(semicolons, 1);
    for (unsigned known = 1; known < ESCAPE_REFERENCE_DIGITS_MAX; known *= 2) {
        found |= digits & ahead(found, known);
        digits &= ahead(digits, known);
    }
    return found;
}

static inline void add_drops(struct starts *starts, const char *at)
{
    uint64_t first = STRIDE_BITS(at, is_dropped(bytes)) & ~STRIDE_BITS(at - 1, is_dropped(bytes));
    uint64_t alone = STRIDE_BITS(at + 1, bytes > ' ');
    starts->quick |= first & alone;
    starts->slow |= first & ~alone;
}

static inline void add_backslashes(struct starts *starts, const char *at, uint64_t backslashes)
{
    starts->doubled = backslashes & STRIDE_BITS(at + 1, bytes == '\\');
    starts->quick |= starts->doubled | (backslashes & STRIDE_BITS(at + 1, is_escape_letter(bytes)));
    uint64_t others = backslashes & ~starts->quick;
    if (!others)
        return;
    uint64_t hex = STRIDE_BITS(at + 2, is_hex(bytes));
    uint64_t two_hex = hex & ahead(hex, 1);
    uint64_t octal = STRIDE_BITS(at + 2, lane_within(bytes, '0', '7'));
    starts->slow |=
        others & ((STRIDE_BITS(at + 1, bytes == 'u') & two_hex & ahead(two_hex, 2)) |
                  (STRIDE_BITS(at + 1, bytes == 'x') & two_hex) |
                  (STRIDE_BITS(at + 1, lane_within(bytes, '0', '3')) & octal & ahead(octal, 1)));
}

static inline void add_references(struct starts *starts, const char *at, uint64_t ampersands)
{
    uint64_t ends = STRIDE_BITS(at + 2, bytes == ';');
    uint64_t names = ampersands & before_semicolon(STRIDE_BITS(at + 2, bytes >= 'a'), ends);
    for (; names; names &= names - 1) {
        int first = __builtin_ctzll(names);
        starts->slow |= (uint64_t)escape_is_named(at + first) << first;
    }
    uint64_t numbers = ampersands & STRIDE_BITS(at + 1, bytes == '#');
    if (!numbers)
        return;
    uint64_t decimal = before_semicolon(STRIDE_BITS(at + 2, lane_within(bytes, '0', '9')), ends);
    uint64_t hex = STRIDE_BITS(at + 2, (bytes | 0x20) == 'x') &
                   ahead(before_semicolon(STRIDE_BITS(at + 2, is_hex(bytes)), ends), 1);
    starts->slow |= numbers & (decimal | hex);
}

/* One cheap test for all three kinds, since most strides have none. */
static inline bool is_quiet(const char *at)
{
    lane found = {0};
#pragma GCC unroll 4
    for (unsigned i = 0; i < STRIDE; i += LANE) {
        lane bytes = lane_at(at + i);
        found |= (bytes <= '&') | (bytes == '\\');
    }
    return !lane_bits(found);
}

/* Reads one byte before the stride, and LOOKAHEAD after it. */
static struct starts starts_at(const char *at)
{
    struct starts starts = {0};
    if (is_quiet(at))
        return starts;
    uint64_t backslashes = STRIDE_BITS(at, bytes == '\\');
    if (backslashes)
        add_backslashes(&starts, at, backslashes);
    if (STRIDE_BITS(at, lane_within(bytes, 0, '\r')))
        add_drops(&starts, at);
    uint64_t signs = STRIDE_BITS(at, lane_within(bytes, '%', '&'));
    if (!signs)
        return starts;
    uint64_t percents = STRIDE_BITS(at, bytes == '%');
    starts.quick |=
        percents & STRIDE_BITS(at + 1, is_hex(bytes)) & STRIDE_BITS(at + 2, is_hex(bytes));
    if (signs != percents)
        add_references(&starts, at, signs ^ percents);
    return starts;
}

LANE_LOOP static struct starts find(struct slice text, size_t at)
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

struct starts starts_in(struct slice text, size_t at)
{
    return find(text, at);
}

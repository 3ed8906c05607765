#include "tokenizer/scan/view.h"

#include <stdlib.h>
#include <string.h>

#include "tokenizer/scan/form.h"
#include "tokenizer/scan/simd.h"

/* Reading one escape: percent-encoding, a JSON or C escape, or an HTML character reference. */

enum {
    ESCAPE_BYTES_MAX = 4,
    ESCAPE_REFERENCE_DIGITS_MAX = 7,
    ESCAPE_NAME_MAX = sizeof "&equals;" - 1,
    CODE_MAX = 0x10ffff,
    HIGH_SURROGATE = 0xd800,
    LOW_SURROGATE = 0xdc00,
    SURROGATE_BITS = 10,
    BYTE_ESCAPE_SIZE = 4,
};

struct escape {
    uint16_t size;   /* in the text; 0 if there is no escape */
    uint16_t length; /* of `bytes`, never more than `size` */
    char bytes[ESCAPE_BYTES_MAX];
};

static const struct escape NONE = {0};

/* By byte: what it stands for after a backslash, or 0. */
static const uint8_t ESCAPE_LETTERS[UINT8_MAX + 1] = {
    ['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['\''] = '\'', ['b'] = '\b',
    ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t',
};

/* By byte: its value as a hex digit, or 16. */
/* clang-format off */
static const uint8_t ESCAPE_DIGITS[UINT8_MAX + 1] = {
    [0 ... '0' - 1] = 16,       ['0'] = 0, 1, 2, 3, 4, 5, 6, 7, 8, 9,
    ['9' + 1 ... 'A' - 1] = 16, ['A'] = 10, 11, 12, 13, 14, 15,
    ['F' + 1 ... 'a' - 1] = 16, ['a'] = 10, 11, 12, 13, 14, 15,
    ['f' + 1 ... UINT8_MAX] = 16,
};
/* clang-format on */

static struct escape of_byte(size_t size, uint32_t byte)
{
    return (struct escape){(uint16_t)size, 1, {(char)byte}};
}

/* RFC 3629 section 3. */
static struct escape of_code(size_t size, uint32_t code)
{
    if (code < 0x80)
        return of_byte(size, code);
    uint16_t length = (uint16_t)(2 + (code >= 0x800) + (code >= 0x10000));
    struct escape escape = {.size = (uint16_t)size, .length = length};
    for (size_t i = length - 1U; i > 0; i--, code >>= 6)
        escape.bytes[i] = (char)(0x80 | (code & 0x3f));
    escape.bytes[0] = (char)(0xff00U >> length | code);
    return escape;
}

/* Reads up to `most` digits from `at`, and returns how many there were. */
static inline size_t read_number(struct slice text, size_t at, size_t most, int base,
                                 uint32_t *number)
{
    size_t count = 0;
    for (*number = 0; count < most && at + count < text.length; count++) {
        int digit = ESCAPE_DIGITS[(uint8_t)text.data[at + count]];
        if (digit >= base)
            break;
        *number = *number * (uint32_t)base + (uint32_t)digit;
    }
    return count;
}

static struct escape read_hex_byte(struct slice text, size_t at)
{
    uint32_t byte;
    return read_number(text, at, 2, 16, &byte) == 2 ? of_byte(at + 2, byte) : NONE;
}

/* RFC 8259 section 7. */
static struct escape read_unicode(struct slice text)
{
    uint32_t code;
    uint32_t low;
    if (read_number(text, 2, 4, 16, &code) != 4)
        return NONE;
    if (code >> SURROGATE_BITS == HIGH_SURROGATE >> SURROGATE_BITS &&
        slice_starts_with(slice_drop(text, 6), SLICE("\\u")) &&
        read_number(text, 8, 4, 16, &low) == 4 &&
        low >> SURROGATE_BITS == LOW_SURROGATE >> SURROGATE_BITS)
        return of_code(12, 0x10000 + ((code - HIGH_SURROGATE) << SURROGATE_BITS) +
                               (low - LOW_SURROGATE));
    return of_code(6, code);
}

static struct escape read_backslash(struct slice text)
{
    uint8_t letter = (uint8_t)text.data[1];
    if (ESCAPE_LETTERS[letter])
        return of_byte(2, ESCAPE_LETTERS[letter]);
    if (letter == 'u')
        return read_unicode(text);
    if (text.length < BYTE_ESCAPE_SIZE)
        return NONE;
    /* \x41 and \101 are read as one, since a branch between them could not be predicted. */
    bool is_hex = letter == 'x';
    unsigned width = 3U + is_hex;
    unsigned top = ESCAPE_DIGITS[letter] * !is_hex;
    unsigned middle = ESCAPE_DIGITS[(uint8_t)text.data[2]];
    unsigned low = ESCAPE_DIGITS[(uint8_t)text.data[3]];
    if (top >> 2 | (middle | low) >> width)
        return NONE;
    return of_byte(BYTE_ESCAPE_SIZE, (top << width | middle) << width | low);
}

static struct escape read_numeric_reference(struct slice text)
{
    bool is_hex = text.length > 2 && (text.data[2] | 0x20) == 'x';
    size_t at = is_hex ? 3 : 2;
    uint32_t code;
    size_t end = at + read_number(text, at, ESCAPE_REFERENCE_DIGITS_MAX, is_hex ? 16 : 10, &code);
    if (end == at || end == text.length || text.data[end] != ';' || code > CODE_MAX)
        return NONE;
    return of_code(end + 1, code);
}

/* The names that escaping libraries write for ASCII, placed by their first two letters. */
#define NAME_SLOT(first, second) (((first)*1 + (second)*4) % 32U)

static const struct escape_name {
    char text[ESCAPE_NAME_MAX];
    uint8_t size, byte;
} NAMES[32] = {
#define NAME(first, second, text, byte) [NAME_SLOT(first, second)] = {text, sizeof(text) - 1, byte}
    NAME('a', 'm', "&amp;", '&'),    NAME('l', 't', "&lt;", '<'),
    NAME('g', 't', "&gt;", '>'),     NAME('q', 'u', "&quot;", '"'),
    NAME('a', 'p', "&apos;", '\''),  NAME('s', 'o', "&sol;", '/'),
    NAME('p', 'l', "&plus;", '+'),   NAME('e', 'q', "&equals;", '='),
    NAME('l', 'o', "&lowbar;", '_'), NAME('p', 'e', "&period;", '.'),
#undef NAME
};

static const struct escape_name *likely_name(const char *at)
{
    return &NAMES[NAME_SLOT((unsigned)at[1], (unsigned)at[2])];
}

/* Whether a known reference such as `&amp;` starts here. It has no branch to mispredict. */
static bool escape_is_named(const char at[ESCAPE_NAME_MAX])
{
    static const char ONES_THEN_ZEROS[2 * ESCAPE_NAME_MAX] = "\xff\xff\xff\xff\xff\xff\xff\xff";
    const struct escape_name *name = likely_name(at);
    uint64_t found;
    uint64_t wanted;
    uint64_t mask;
    memcpy(&found, at, sizeof found);
    memcpy(&wanted, name->text, sizeof wanted);
    memcpy(&mask, ONES_THEN_ZEROS + ESCAPE_NAME_MAX - name->size, sizeof mask);
    return ((found & mask) == wanted) & (name->size > 0);
}

static struct escape read_named_reference(struct slice text)
{
    if (text.length < 3)
        return NONE;
    const struct escape_name *name = likely_name(text.data);
    bool is_same = text.length >= ESCAPE_NAME_MAX
                       ? escape_is_named(text.data)
                       : slice_starts_with(text, (struct slice){name->text, name->size});
    return is_same ? of_byte(name->size, name->byte) : NONE;
}

/* The escape that `text`, which is not empty, starts with. */
__attribute__((flatten)) static struct escape escape_read(struct slice text)
{
    if (text.length < 2)
        return NONE;
    switch (text.data[0]) {
    case '\\':
        return read_backslash(text);
    case '%':
        return read_hex_byte(text, 1);
    case '&':
        return text.data[1] == '#' ? read_numeric_reference(text) : read_named_reference(text);
    default:
        return NONE;
    }
}

/* Where in a text a peel has something to do: an escape to decode, or bytes to drop. */

/* A bit for each of STRIDE bytes at which a change may start. */
struct starts {
    uint64_t quick;   /* an escape of two or three bytes, or one byte to drop */
    uint64_t slow;    /* perhaps any other */
    uint64_t doubled; /* a backslash before another, which then starts nothing */
};

enum {
    /* How far past its first byte a change is read before it is known to be one. */
    LOOKAHEAD = ESCAPE_NAME_MAX - 1,
};

static inline simd is_dropped(simd bytes)
{
    return (bytes == '\n') | (bytes == '\r') | (bytes == 0);
}

static inline simd is_hex(simd bytes)
{
    return simd_within(bytes, '0', '9') | simd_is_letter(bytes, 'f');
}

static inline simd is_escape_letter(simd bytes)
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
    uint64_t octal = STRIDE_BITS(at + 2, simd_within(bytes, '0', '7'));
    starts->slow |=
        others & ((STRIDE_BITS(at + 1, bytes == 'u') & two_hex & ahead(two_hex, 2)) |
                  (STRIDE_BITS(at + 1, bytes == 'x') & two_hex) |
                  (STRIDE_BITS(at + 1, simd_within(bytes, '0', '3')) & octal & ahead(octal, 1)));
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
    uint64_t decimal = before_semicolon(STRIDE_BITS(at + 2, simd_within(bytes, '0', '9')), ends);
    uint64_t hex = STRIDE_BITS(at + 2, (bytes | 0x20) == 'x') &
                   ahead(before_semicolon(STRIDE_BITS(at + 2, is_hex(bytes)), ends), 1);
    starts->slow |= numbers & (decimal | hex);
}

/* One cheap test for all three kinds, since most strides have none. */
static inline bool is_quiet(const char *at)
{
    simd found = {0};
#pragma GCC unroll 4
    for (unsigned i = 0; i < STRIDE; i += SIMD_WIDTH) {
        simd bytes = simd_at(at + i);
        found |= (bytes <= '&') | (bytes == '\\');
    }
    return !simd_bits(found);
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
    if (STRIDE_BITS(at, simd_within(bytes, 0, '\r')))
        add_drops(&starts, at);
    uint64_t signs = STRIDE_BITS(at, simd_within(bytes, '%', '&'));
    if (!signs)
        return starts;
    uint64_t percents = STRIDE_BITS(at, bytes == '%');
    starts.quick |=
        percents & STRIDE_BITS(at + 1, is_hex(bytes)) & STRIDE_BITS(at + 2, is_hex(bytes));
    if (signs != percents)
        add_references(&starts, at, signs ^ percents);
    return starts;
}

/* For the stride from `at` on. Two more bytes can be read after the first of a quick change. */
SIMD_LOOP static struct starts starts_in(struct slice text, size_t at)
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

/* Peeling. */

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

SIMD_LOOP static bool peel(struct view *view)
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

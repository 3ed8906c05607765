#include "tokenizer/scan/escape.h"

#include <string.h>

enum {
    CODE_MAX = 0x10ffff,
    HIGH_SURROGATE = 0xd800,
    LOW_SURROGATE = 0xdc00,
    SURROGATE_BITS = 10,
    BYTE_ESCAPE_SIZE = 4,
};

static const struct escape NONE = {0};

const uint8_t ESCAPE_LETTERS[UINT8_MAX + 1] = {
    ['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['\''] = '\'', ['b'] = '\b',
    ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t',
};

/* clang-format off */
const uint8_t ESCAPE_DIGITS[UINT8_MAX + 1] = {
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

static const struct name {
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

static const struct name *likely_name(const char *at)
{
    return &NAMES[NAME_SLOT((unsigned)at[1], (unsigned)at[2])];
}

bool escape_is_named(const char at[ESCAPE_NAME_MAX])
{
    static const char ONES_THEN_ZEROS[2 * ESCAPE_NAME_MAX] = "\xff\xff\xff\xff\xff\xff\xff\xff";
    const struct name *name = likely_name(at);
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
    const struct name *name = likely_name(text.data);
    bool is_same = text.length >= ESCAPE_NAME_MAX
                       ? escape_is_named(text.data)
                       : slice_starts_with(text, (struct slice){name->text, name->size});
    return is_same ? of_byte(name->size, name->byte) : NONE;
}

__attribute__((flatten)) struct escape escape_read(struct slice text)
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

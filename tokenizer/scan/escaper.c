#include "tokenizer/scan/escaper.h"

#include <string.h>

#include "tokenizer/base/ascii.h"

enum {
    ONE_ESCAPE_MAX = sizeof "\\u0000" - 1
};

static const char LOWER[] = "0123456789abcdef";
static const char UPPER[] = "0123456789ABCDEF";

static const struct escaper {
    const char *name;
    const char *digits;
    const char *slashed, *numbered; /* JSON: what is written as \c, and as \u00XX */
    const char *kept;               /* percent-encoding: what stays, beside letters and digits */
} ESCAPERS[ESCAPER_COUNT] = {
    {"json", LOWER, "\"\\", "", NULL},       /* RFC 8259 section 7 */
    {"json", LOWER, "\"\\/", "", NULL},      /* PHP */
    {"json", LOWER, "\"\\", "<>&", NULL},    /* Go */
    {"json", LOWER, "\"\\", "<>&='", NULL},  /* Gson */
    {"json", UPPER, "\\", "<>&+'`\"", NULL}, /* .NET */
    {"percent", UPPER, NULL, NULL, "-._~"},  /* RFC 3986 section 2.3 */
    {"percent", UPPER, NULL, NULL, "-._~/"}, /* Python */
};

static size_t write_hex(const struct escaper *escaper, struct slice lead, char c, char *out)
{
    memcpy(out, lead.data, lead.length);
    out[lead.length] = escaper->digits[(uint8_t)c >> 4];
    out[lead.length + 1] = escaper->digits[c & 0xf];
    return lead.length + 2;
}

static size_t write_byte(const struct escaper *escaper, char c, char out[ONE_ESCAPE_MAX])
{
    static const char LETTERS[' '] = {
        ['\b'] = 'b', ['\f'] = 'f', ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't'};
    out[0] = c;
    if (ascii_is_alnum(c) || (escaper->kept && ascii_is_one_of(c, escaper->kept)))
        return 1;
    if (escaper->kept)
        return write_hex(escaper, SLICE("%"), c, out);

    bool is_control = (uint8_t)c < ' ';
    if (is_control ? LETTERS[(uint8_t)c] != '\0' : ascii_is_one_of(c, escaper->slashed)) {
        out[0] = '\\';
        out[1] = (char)(is_control ? LETTERS[(uint8_t)c] : c);
        return 2;
    }
    if (is_control || ascii_is_one_of(c, escaper->numbered))
        return write_hex(escaper, SLICE("\\u00"), c, out);
    return 1;
}

static bool spell(const struct escaper *escaper, struct slice block, struct escaped *out)
{
    out->name = escaper->name;
    out->length = 0;
    for (size_t i = 0; i < block.length; i++) {
        if (out->length + ONE_ESCAPE_MAX > sizeof out->bytes)
            return false;
        out->length += write_byte(escaper, block.data[i], out->bytes + out->length);
    }
    return out->length > block.length;
}

static bool is_never_escaped(struct slice block)
{
    for (size_t i = 0; i < block.length; i++) {
        if (!ascii_is_alnum(block.data[i]) && !ascii_is_one_of(block.data[i], "-._~"))
            return false;
    }
    return true;
}

static bool repeats(const struct escaped *spellings, size_t last)
{
    for (size_t i = 0; i < last; i++) {
        if (slice_equal((struct slice){spellings[i].bytes, spellings[i].length},
                        (struct slice){spellings[last].bytes, spellings[last].length}))
            return true;
    }
    return false;
}

size_t escaper_spell(struct slice block, struct escaped spellings[ESCAPER_COUNT])
{
    if (is_never_escaped(block))
        return 0;
    size_t count = 0;
    for (size_t i = 0; i < ESCAPER_COUNT; i++)
        count += spell(&ESCAPERS[i], block, &spellings[count]) && !repeats(spellings, count);
    return count;
}

void escaper_spell_number(struct slice number, struct escaped *spelling)
{
    *spelling = (struct escaped){.name = "hex"};
    for (size_t i = 0; i < number.length; i++)
        spelling->length += write_hex(&ESCAPERS[0], i ? SLICE(":") : SLICE(""), number.data[i],
                                      spelling->bytes + spelling->length);
}

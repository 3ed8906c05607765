#include "tokenizer/scan/form.h"

#include <string.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/secret.h"
#include "tokenizer/shape/shape.h"

enum {
    HEX = 4,
    BASE32 = 5,
    BASE64 = 6,
    BYTE = 8,
    /* The longest block whose core has room once it is in UTF-16. */
    WIDE_BLOCK_MAX = FORM_CORE_MAX * BASE64 / BYTE / 2,
};

/*
 * A mask may not be written back to its host, so no fill is the digit zero, whose runs are common
 * in ordinary data. The low bits of Q are zero, as strict decoders require of a last digit.
 */
const struct form FORMS[FORM_COUNT] = {
    {"plain", 'X', FORM_STRAIGHT, {0}, {0}},
    {"percent", 'X', FORM_PLUS_FOR_SPACE, {0}, {0}},
    {"hex", '7', FORM_STRAIGHT, {HEX, 0}, {0}},
    {"base64", 'Q', FORM_STRAIGHT, {BASE64, 0}, {0}},
    {"base64", 'Q', FORM_STRAIGHT, {BASE64, 2}, {0}},
    {"base64", 'Q', FORM_STRAIGHT, {BASE64, 4}, {0}},
    {"base64", 'Q', FORM_URL_ALPHABET, {BASE64, 0}, {0}},
    {"base64", 'Q', FORM_URL_ALPHABET, {BASE64, 2}, {0}},
    {"base64", 'Q', FORM_URL_ALPHABET, {BASE64, 4}, {0}},

    {"reversed", 'X', FORM_REVERSED, {0}, {0}},
    {"base32", 'Q', FORM_STRAIGHT, {BASE32, 0}, {0}},
    {"base32", 'Q', FORM_STRAIGHT, {BASE32, 1}, {0}},
    {"base32", 'Q', FORM_STRAIGHT, {BASE32, 2}, {0}},
    {"base32", 'Q', FORM_STRAIGHT, {BASE32, 3}, {0}},
    {"base32", 'Q', FORM_STRAIGHT, {BASE32, 4}, {0}},
    /* Base64 of letters and digits holds no character in which the two alphabets differ. */
    {"base64+base64", 'Q', FORM_STRAIGHT, {BASE64, 0}, {BASE64, 0}},
    {"base64+base64", 'Q', FORM_STRAIGHT, {BASE64, 2}, {BASE64, 0}},
    {"base64+base64", 'Q', FORM_STRAIGHT, {BASE64, 4}, {BASE64, 0}},
    {"base64+base64", 'Q', FORM_STRAIGHT, {BASE64, 0}, {BASE64, 2}},
    {"base64+base64", 'Q', FORM_STRAIGHT, {BASE64, 2}, {BASE64, 2}},
    {"base64+base64", 'Q', FORM_STRAIGHT, {BASE64, 4}, {BASE64, 2}},
    {"base64+base64", 'Q', FORM_STRAIGHT, {BASE64, 0}, {BASE64, 4}},
    {"base64+base64", 'Q', FORM_STRAIGHT, {BASE64, 2}, {BASE64, 4}},
    {"base64+base64", 'Q', FORM_STRAIGHT, {BASE64, 4}, {BASE64, 4}},
    {"utf-16+base64", 'Q', FORM_WIDE, {BASE64, 0}, {0}},
    {"utf-16+base64", 'Q', FORM_WIDE, {BASE64, 2}, {0}},
    {"utf-16+base64", 'Q', FORM_WIDE, {BASE64, 4}, {0}},
};

static const char LOWER[] = "0123456789abcdef";
static const char *const ALPHABETS[] = {
    [HEX] = LOWER,
    [BASE32] = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567",
    [BASE64] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/",
};

static size_t divide_up(size_t amount, size_t unit)
{
    return (amount + unit - 1) / unit;
}

static size_t encode_core(struct form_layer layer, struct slice bytes, char *core)
{
    const unsigned width = layer.width;
    const char *alphabet = ALPHABETS[width];
    const size_t length = (bytes.length * BYTE - layer.lead) / width;
    for (size_t i = 0, bit = layer.lead; i < length; i++, bit += width) {
        unsigned pair = (unsigned)(uint8_t)bytes.data[bit / BYTE] << BYTE |
                        (uint8_t)bytes.data[(bit + width - 1) / BYTE];
        core[i] = alphabet[pair >> (2 * BYTE - width - bit % BYTE) & ((1U << width) - 1)];
    }
    return length;
}

static bool replace(char *text, size_t length, char old, char new)
{
    bool found = false;
    for (char *at = memchr(text, old, length); at; at = memchr(text, old, length)) {
        *at = new;
        found = true;
    }
    return found;
}

/* Zeros go only between the bytes, which is what the two byte orders have in common. */
static struct slice widen(struct slice block, char wide[FORM_CORE_MAX])
{
    for (size_t i = 0; i < block.length; i++) {
        wide[2 * i] = block.data[i];
        wide[2 * i + 1] = '\0';
    }
    return (struct slice){wide, 2 * block.length - 1};
}

/* Returns the core's length, or 0 if the twist changes nothing and another form has this core. */
static size_t spell_core(const struct form *form, struct slice block, char core[FORM_CORE_MAX])
{
    size_t length = block.length;
    if (form->inner.width) {
        char inner[FORM_CORE_MAX];
        length = encode_core(form->inner, block, inner);
        length = encode_core(form->outer, (struct slice){inner, length}, core);
        explicit_bzero(inner, sizeof inner);
    } else if (form->twist == FORM_WIDE) {
        char wide[FORM_CORE_MAX];
        length = encode_core(form->outer, widen(block, wide), core);
        explicit_bzero(wide, sizeof wide);
    } else if (form->outer.width) {
        length = encode_core(form->outer, block, core);
    } else {
        for (size_t i = 0; i < length; i++)
            core[i] = block.data[form->twist == FORM_REVERSED ? length - 1 - i : i];
    }

    if (form->twist == FORM_PLUS_FOR_SPACE)
        return replace(core, length, ' ', '+') ? length : 0;
    if (form->twist == FORM_URL_ALPHABET) {
        bool had_plus = replace(core, length, '+', '-');
        return replace(core, length, '/', '_') || had_plus ? length : 0;
    }
    return length;
}

/* Of ASCII, only these bytes give base64's last two digits. */
static bool may_need_url_alphabet(struct slice block)
{
    bool found = false;
    for (size_t i = 0; i < block.length; i++)
        found |= (uint8_t)block.data[i] >= '~' || (block.data[i] | 1) == '?';
    return found;
}

static size_t bytes_for(struct form_layer layer, size_t characters)
{
    return layer.width ? divide_up(characters * layer.width + layer.lead, BYTE) : characters;
}

size_t form_anchor(const struct form *form, struct slice block, char core[FORM_CORE_MAX])
{
    if (form->twist == FORM_URL_ALPHABET && !may_need_url_alphabet(block))
        return 0;
    if (form->twist == FORM_STRAIGHT)
        block = slice_take(block, bytes_for(form->inner, bytes_for(form->outer, FORM_ANCHOR)));
    if (form->twist == FORM_WIDE)
        block = slice_take(block, bytes_for(form->outer, FORM_ANCHOR) / 2 + 1);
    return spell_core(form, block, core);
}

uint32_t form_all_that_fit(size_t length)
{
    uint32_t all = (1U << (length <= WIDE_BLOCK_MAX ? FORM_COUNT : FORM_WIDE_FIRST)) - 1;
    return length * BYTE / HEX <= FORM_CORE_MAX ? all : all & ~(1U << FORM_HEX);
}

bool form_is_base64(const struct form *form)
{
    return form->outer.width == BASE64;
}

/* -1 for what is no digit. Case counts in base64 only, where both alphabets are read. */
static int digit_value(unsigned width, char c)
{
    if (width == HEX)
        return ascii_hex_value(c);
    if (c >= 'A' && c <= 'Z')
        return c - 'A';
    if (c >= 'a' && c <= 'z')
        return c - 'a' + (width == BASE64 ? 26 : 0);
    if (width == BASE32)
        return c >= '2' && c <= '7' ? c - '2' + 26 : -1;
    if (ascii_is_digit(c))
        return c - '0' + 52;
    if (c == '+' || c == '-')
        return 62;
    return c == '/' || c == '_' ? 63 : -1;
}

/* Decodes `count` bytes, from `lead` bits before the character at `at`. */
static bool decode(unsigned width, size_t lead, struct slice text, size_t at, char *bytes,
                   size_t count, struct form_place *place)
{
    if (at * width < lead)
        return false;
    size_t first_bit = at * width - lead;
    *place = (struct form_place){first_bit / width, divide_up(first_bit + count * BYTE, width)};
    if (place->end > text.length)
        return false;

    unsigned pool = 0;
    int held = -(int)(first_bit % width);
    for (size_t i = place->start; i < place->end; i++) {
        int value = digit_value(width, text.data[i]);
        if (value < 0)
            return false;
        pool = pool << width | (unsigned)value;
        held += (int)width;
        if (held >= BYTE) {
            held -= BYTE;
            *bytes++ = (char)(pool >> held);
        }
    }
    return true;
}

static bool decode_nested(const struct form *form, struct slice text, size_t at, char *bytes,
                          size_t count, struct form_place *place)
{
    char inner[FORM_CORE_MAX] = {0};
    struct form_place inner_place;
    size_t edge = form->inner.lead ? 1 : 0;
    size_t length = edge + divide_up(count * BYTE - form->inner.lead, form->inner.width);
    bool decoded =
        decode(form->outer.width, form->outer.lead + edge * BYTE, text, at, inner, length, place) &&
        decode(form->inner.width, form->inner.lead, (struct slice){inner, length}, edge, bytes,
               count, &inner_place);
    explicit_bzero(inner, sizeof inner);
    return decoded;
}

static bool verify_wide(const struct form *form, struct slice block, struct slice text, size_t at,
                        struct form_place *place)
{
    char bytes[2][FORM_CORE_MAX];
    struct slice wide = widen(block, bytes[0]);
    bool same = decode(BASE64, form->outer.lead, text, at, bytes[1], wide.length, place) &&
                slice_equal((struct slice){bytes[1], wide.length}, wide);
    explicit_bzero(bytes, sizeof bytes);
    return same;
}

bool form_verify(const struct form *form, struct slice block, struct slice text, size_t at,
                 struct form_place *place)
{
    if (form->twist == FORM_WIDE)
        return verify_wide(form, block, text, at, place);
    char bytes[FORM_CORE_MAX];
    struct slice found = {bytes, block.length};
    bool same;
    if (form->inner.width) {
        same =
            decode_nested(form, text, at, bytes, block.length, place) && slice_equal(found, block);
    } else if (form->outer.width) {
        same = decode(form->outer.width, form->outer.lead, text, at, bytes, block.length, place) &&
               slice_equal(found, block);
    } else {
        *place = (struct form_place){at, at + block.length};
        same = spell_core(form, block, bytes) && slice_starts_with(slice_drop(text, at), found);
    }
    explicit_bzero(bytes, sizeof bytes);
    return same;
}

bool form_verify_nocase(const struct form *form, struct slice block, struct slice text, size_t at,
                        struct form_place *place)
{
    char core[FORM_CORE_MAX];
    size_t length = spell_core(form, block, core);
    bool same = slice_starts_with_nocase(slice_drop(text, at), (struct slice){core, length});
    *place = (struct form_place){at, at + length};
    explicit_bzero(core, sizeof core);
    return same;
}

struct form_decoder {
    form_visit *visit;
    void *context;
    bool failed;
};

/* The inverse of `widen`, for each stretch in which every other byte is zero. */
static void visit_narrowed(struct form_decoder *decoder, struct slice wide)
{
    SCOPED(buffer_release) struct buffer bytes = BUFFER_UP_TO(wide.length);
    for (size_t parity = 0; parity < 2; parity++) {
        for (size_t i = parity; i < wide.length; i += 2) {
            buffer_append_byte(&bytes, wide.data[i]);
            if (i + 2 < wide.length && !wide.data[i + 1])
                continue;
            decoder->failed |= bytes.failed;
            decoder->visit(decoder->context, buffer_view(&bytes));
            buffer_clear(&bytes);
        }
    }
}

/* Base64 is decoded twice. */
static void decode_runs(struct form_decoder *decoder, unsigned width, struct slice text,
                        bool is_inner)
{
    SCOPED(buffer_release) struct buffer bytes = BUFFER_UP_TO(text.length);
    for (size_t run; text.length; text = slice_drop(text, run + 1)) {
        for (run = 0; run < text.length && digit_value(width, text.data[run]) >= 0;)
            run++;
        /* The bits at which a byte can start are the multiples of the width's lowest set bit. */
        for (size_t skipped = 0; skipped < BYTE; skipped += width & -width) {
            if (run * width < skipped + (size_t)SECRET_LENGTH_MIN * BYTE)
                break;
            size_t count = (run * width - skipped) / BYTE;
            buffer_clear(&bytes);
            char *room = buffer_reserve(&bytes, count);
            if (!room) {
                decoder->failed = true;
                return;
            }
            decode(width, 2 * (size_t)width - skipped, text, 2, room, count,
                   &(struct form_place){0});
            buffer_commit(&bytes, count);
            decoder->visit(decoder->context, buffer_view(&bytes));
            if (width == BASE64 && !is_inner) {
                decode_runs(decoder, BASE64, buffer_view(&bytes), true);
                visit_narrowed(decoder, buffer_view(&bytes));
            }
        }
    }
}

bool form_decode_all(struct slice text, form_visit *visit, void *context)
{
    struct form_decoder decoder = {visit, context, false};
    for (unsigned width = HEX; width <= BASE64; width++)
        decode_runs(&decoder, width, text, false);
    return !decoder.failed;
}

/* A character at the block's edge already holds some of its neighbour's bits. */
static struct form_reach reach_in(struct form_layer layer, size_t length, struct form_reach bytes)
{
    size_t block_bits = length * BYTE - layer.lead;
    return (struct form_reach){
        divide_up(bytes.before * BYTE + layer.lead, layer.width) - (layer.lead ? 1 : 0),
        divide_up(block_bits + bytes.after * BYTE, layer.width) -
            divide_up(block_bits, layer.width),
    };
}

struct form_reach form_reach(const struct form *form, size_t length, struct form_reach bytes)
{
    if (form->twist == FORM_REVERSED)
        return (struct form_reach){bytes.after, bytes.before};
    if (form->twist == FORM_WIDE)
        return reach_in(form->outer, 2 * length - 1,
                        (struct form_reach){2 * bytes.before, 2 * bytes.after});
    if (!form->outer.width)
        return bytes;
    if (!form->inner.width)
        return reach_in(form->outer, length, bytes);
    /* Rounded up, which may take in one character too many. */
    struct form_reach inner = reach_in(form->inner, length, bytes);
    return (struct form_reach){divide_up(inner.before * BYTE, form->outer.width),
                               divide_up(inner.after * BYTE, form->outer.width)};
}

enum {
    ONE_ESCAPE_MAX = sizeof "\\u0000" - 1
};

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

static bool escape_block(const struct escaper *escaper, struct slice block, struct escaped *out)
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
    /* No library escapes the unreserved characters of RFC 3986. */
    if (shape_is_made_of(block, "-._~"))
        return 0;
    size_t count = 0;
    for (size_t i = 0; i < ESCAPER_COUNT; i++)
        count += escape_block(&ESCAPERS[i], block, &spellings[count]) && !repeats(spellings, count);
    return count;
}

void escaper_spell_number(struct slice number, struct escaped *spelling)
{
    *spelling = (struct escaped){.name = "hex"};
    for (size_t i = 0; i < number.length; i++)
        spelling->length += write_hex(&ESCAPERS[0], i ? SLICE(":") : SLICE(""), number.data[i],
                                      spelling->bytes + spelling->length);
}

#include "tests/unit/support/disguise.h"

#include <string.h>

#include "tokenizer/base/encode.h"

enum spelling {
    PLAIN,
    REVERSED,
    HEX,
    HEX_UPPER,
    BASE32,
    BASE64,
    BASE64_URL,
    BASE64_TWICE,
    SPELLINGS
};

enum wrapping {
    BARE,
    PERCENT,
    JSON,
    HTML,
    UTF16_LITTLE,
    UTF16_BIG,
    LINES,
    INDENTED,
    WRAPPINGS
};

/* Bit by bit, unlike the code under test. */
static void spell_bits(struct buffer *out, struct slice bytes, size_t width, const char *alphabet)
{
    for (size_t first = 0; first < bytes.length * 8; first += width) {
        size_t digit = 0;
        for (size_t bit = first; bit < first + width; bit++)
            digit = digit * 2 + (bit < bytes.length * 8 && (bytes.data[bit / 8] & 0x80 >> bit % 8));
        buffer_append_byte(out, alphabet[digit]);
    }
}

static void spell(struct buffer *out, struct slice bytes, enum spelling spelling)
{
    LEAKS_TEXT(inner);
    switch (spelling) {
    case REVERSED:
        for (size_t i = bytes.length; i > 0; i--)
            buffer_append_byte(out, bytes.data[i - 1]);
        break;
    case HEX:
    case HEX_UPPER:
        spell_bits(out, bytes, 4, spelling == HEX ? "0123456789abcdef" : "0123456789ABCDEF");
        break;
    case BASE32:
        spell_bits(out, bytes, 5, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567");
        break;
    case BASE64:
    case BASE64_URL:
        spell_bits(out, bytes, 6, spelling == BASE64 ? LEAKS_ALNUM "+/" : LEAKS_ALNUM "-_");
        break;
    case BASE64_TWICE:
        leaks_append_random(&inner, ":", leaks_random(3));
        base64_encode(&inner, bytes);
        base64_encode(out, buffer_view(&inner));
        break;
    default:
        buffer_append(out, bytes);
    }
}

static void wrap(struct buffer *out, struct slice text, enum wrapping wrapping)
{
    static const char *const INDENTS[] = {"\n  ", "\r\n        ", "\n\t"};
    const char *line_break = wrapping == LINES ? "\r\n" : INDENTS[leaks_random(COUNT_OF(INDENTS))];
    size_t width = 16 + leaks_random(64);
    size_t odds = (size_t)1 << leaks_random(6);
    for (size_t i = 0; i < text.length; i++) {
        char c = text.data[i];
        bool escaped =
            c == ' ' ? wrapping == PERCENT : leaks_random(odds) == 0 || strchr("%\\&\r\n", c);
        if (wrapping == UTF16_BIG)
            buffer_append_byte(out, '\0');
        if (wrapping == PERCENT && escaped)
            buffer_printf(out, leaks_random(2) ? "%%%02x" : "%%%02X", c);
        else if (wrapping == JSON && escaped && strchr("/\\\n", c) && c)
            buffer_printf(out, "\\%c", c == '\n' ? 'n' : c);
        else if (wrapping == JSON && escaped && leaks_random(2))
            buffer_printf(out, "\\u%04x", c);
        else if (wrapping == JSON && escaped)
            buffer_printf(out, leaks_random(2) ? "\\x%02x" : "\\%03o", c);
        else if (wrapping == HTML && escaped && strchr("&>/", c) && c)
            buffer_printf(out, "&%s;", c == '&' ? "amp" : c == '>' ? "gt" : "sol");
        else if (wrapping == HTML && escaped)
            buffer_printf(out, leaks_random(2) ? "&#%d;" : "&#x%x;", c);
        else
            buffer_append_byte(out, c);
        if (wrapping >= LINES && i % width == width - 1)
            buffer_append_text(out, line_break);
        if (wrapping == UTF16_LITTLE)
            buffer_append_byte(out, '\0');
    }
}

/* What a file's writer does before the file is put in base64. */
static void escape_as_a_library(struct buffer *out, struct slice text)
{
    static const char *const ESCAPES[][2][2] = {
        {{"/", "\\/"}, {"", ""}},
        {{">", "\\u003e"}, {"", ""}},
        {{">", "\\u003E"}, {"+", "\\u002B"}},
    };
    size_t library = leaks_random(COUNT_OF(ESCAPES));
    for (size_t i = 0; i < text.length; i++) {
        size_t which = text.data[i] == ESCAPES[library][1][0][0];
        if (text.data[i] == ESCAPES[library][which][0][0])
            buffer_append_text(out, ESCAPES[library][which][1]);
        else
            buffer_append_byte(out, text.data[i]);
    }
}

void disguise_attempt(struct buffer *out, struct slice value)
{
    struct slice piece = slice_drop(value, leaks_random(2) * leaks_random(value.length));
    piece = slice_take(piece, leaks_random(2) ? piece.length : 1 + leaks_random(piece.length));
    leaks_append_random(out, LEAKS_ALNUM, leaks_random(12));
    buffer_append(out, piece);
    char *victim = buffer_bytes(out) + buffer_length(out) - 1 - leaks_random(piece.length);
    if (leaks_random(2))
        *victim = (char)(*victim ^ 1 << leaks_random(4));
    leaks_append_random(out, LEAKS_ALNUM, leaks_random(12));
}

void disguise_append(struct buffer *out, struct slice attempt)
{
    LEAKS_TEXT(escaped);
    LEAKS_TEXT(spelled);
    LEAKS_TEXT(text);
    enum spelling spelling = (enum spelling)leaks_random(SPELLINGS);
    escape_as_a_library(&escaped, attempt);
    spell(&spelled, spelling >= BASE64 && leaks_random(2) ? buffer_view(&escaped) : attempt,
          spelling);
    size_t length = buffer_length(&spelled);
    /* A space of the secret's own could pass for indentation. */
    wrap(&text, buffer_view(&spelled),
         (enum wrapping)leaks_random(slice_contains(attempt, SLICE(" ")) ? LINES : WRAPPINGS));
    for (size_t layers = leaks_random(3); layers; layers--) {
        LEAKS_TEXT(next);
        wrap(&next, buffer_view(&text), (enum wrapping)leaks_random(UTF16_LITTLE));
        if (buffer_length(&next) < 4 * length) {
            buffer_clear(&text);
            buffer_append(&text, buffer_view(&next));
        }
    }
    buffer_append(out, buffer_view(&text));
}

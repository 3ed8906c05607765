#include "proxy/action/graphql_lexer.h"

#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"

#define BOM "\xef\xbb\xbf"

enum {
    CODE_MAX = 0x10ffff,
    /* U+2028, or with its lowest bit U+2029, in UTF-8. */
    LINE_SEPARATOR = 0xe280a8,
};

/* What a byte does. One that only shows that a token has ended is read again. */
struct graphql_move {
    enum graphql_token_kind token;
    bool leaves_byte;
};

#define GO_ON ((struct graphql_move){GRAPHQL_NO_TOKEN, false})
#define AGAIN ((struct graphql_move){GRAPHQL_NO_TOKEN, true})
#define FAIL ((struct graphql_move){GRAPHQL_ERROR, false})

static struct graphql_move enter(struct graphql_lexer *self, enum graphql_place place,
                                 unsigned count)
{
    self->place = place;
    self->count = count;
    self->code = 0;
    return GO_ON;
}

static struct graphql_move end_token(struct graphql_lexer *self, enum graphql_token_kind kind,
                                     bool leaves_byte)
{
    self->place = GRAPHQL_BETWEEN;
    return (struct graphql_move){kind, leaves_byte};
}

static struct graphql_move keep(struct graphql_lexer *self, char c)
{
    if (self->length < sizeof self->text)
        self->text[self->length++] = c;
    return GO_ON;
}

static bool is_name_byte(char c)
{
    return ascii_is_alnum(c) || c == '_';
}

/* The last part of a number that has been read. */
enum graphql_number_part {
    AT_NOTHING,
    AT_MINUS,
    AT_ZERO,
    AT_INTEGER,
    AT_POINT,
    AT_FRACTION,
    AT_E,
    AT_E_SIGN,
    AT_EXPONENT,
};

static struct graphql_move read_number(struct graphql_lexer *self, char c)
{
    /* What 0, another digit, a point, an E, a minus and a plus lead to. AT_NOTHING is an error. */
    static const struct {
        uint8_t zero, digit, point, e, minus, plus;
        bool may_end;
    } parts[] = {
        [AT_NOTHING] = {AT_ZERO, AT_INTEGER, .minus = AT_MINUS},
        [AT_MINUS] = {AT_ZERO, .digit = AT_INTEGER},
        [AT_ZERO] = {.point = AT_POINT, .e = AT_E, .may_end = true},
        [AT_INTEGER] = {AT_INTEGER, AT_INTEGER, AT_POINT, AT_E, .may_end = true},
        [AT_POINT] = {AT_FRACTION, .digit = AT_FRACTION},
        [AT_FRACTION] = {AT_FRACTION, AT_FRACTION, .e = AT_E, .may_end = true},
        [AT_E] = {AT_EXPONENT, AT_EXPONENT, .minus = AT_E_SIGN, .plus = AT_E_SIGN},
        [AT_E_SIGN] = {AT_EXPONENT, .digit = AT_EXPONENT},
        [AT_EXPONENT] = {AT_EXPONENT, AT_EXPONENT, .may_end = true},
    };
    unsigned part = self->count;
    self->count = c == '0'                ? parts[part].zero
                  : ascii_is_digit(c)     ? parts[part].digit
                  : c == '.'              ? parts[part].point
                  : ascii_lower(c) == 'e' ? parts[part].e
                  : c == '-'              ? parts[part].minus
                  : c == '+'              ? parts[part].plus
                                          : AT_NOTHING;
    if (self->count != AT_NOTHING)
        return GO_ON;
    return parts[part].may_end && !is_name_byte(c) && c != '.'
               ? end_token(self, GRAPHQL_NUMBER, true)
               : FAIL;
}

static struct graphql_move start_token(struct graphql_lexer *self, char c)
{
    self->length = 0;
    if (c == ' ' || c == '\n' || c == ',' || c == '\t' || c == '\r')
        return GO_ON;
    if (ascii_is_digit(c) || c == '-') {
        enter(self, GRAPHQL_IN_NUMBER, AT_NOTHING);
        return AGAIN;
    }
    if (is_name_byte(c)) {
        enter(self, GRAPHQL_IN_NAME, 0);
        return AGAIN;
    }
    if (c == '"')
        return enter(self, GRAPHQL_IN_QUOTES, 1);
    if (c == '#')
        return enter(self, GRAPHQL_IN_COMMENT, 0);
    if (c == '.')
        return enter(self, GRAPHQL_IN_SPREAD, 1);
    if (c == BOM[0])
        return enter(self, GRAPHQL_IN_BOM, 1);
    return ascii_is_one_of(c, "{}()[]:$!=@") ? end_token(self, (enum graphql_token_kind)c, false)
                                             : FAIL;
}

static struct graphql_move read_comment(struct graphql_lexer *self, char c)
{
    if (c == '\n')
        return enter(self, GRAPHQL_BETWEEN, 0);
    bool is_after_cr = (self->code & 0xff) == '\r';
    self->code = (self->code << 8 | (uint8_t)c) & 0xffffff;
    return is_after_cr || (self->code & ~1U) == LINE_SEPARATOR ? FAIL : GO_ON;
}

/* One quote opens a string, two are an empty one, and three open a block. */
static struct graphql_move read_quotes(struct graphql_lexer *self, char c)
{
    if (c == '"') {
        self->backslashes = 0;
        return ++self->count == 3 ? enter(self, GRAPHQL_IN_BLOCK, 0) : GO_ON;
    }
    if (self->count == 2)
        return end_token(self, GRAPHQL_STRING, true);
    enter(self, GRAPHQL_IN_STRING, 0);
    return AGAIN;
}

static struct graphql_move read_string(struct graphql_lexer *self, char c)
{
    if (c == '\\')
        return enter(self, GRAPHQL_IN_ESCAPE, 0);
    if (self->high_surrogate || c == '\n' || c == '\r')
        return FAIL;
    return c == '"' ? end_token(self, GRAPHQL_STRING, false) : keep(self, c);
}

static struct graphql_move read_escape(struct graphql_lexer *self, char c)
{
    static const char meanings[128] = {['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
                                       ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t'};
    if (c == 'u')
        return enter(self, GRAPHQL_IN_CODE, 0);
    if (self->high_surrogate || c & 0x80 || !meanings[(uint8_t)c])
        return FAIL;
    keep(self, meanings[(uint8_t)c]);
    return enter(self, GRAPHQL_IN_STRING, 0);
}

static struct graphql_move keep_code(struct graphql_lexer *self, uint32_t code)
{
    if (code > CODE_MAX || (code >= 0xd800 && code <= 0xdfff))
        return FAIL;
    char bytes[UTF8_SIZE_MAX];
    size_t size = utf8_encode(bytes, code);
    for (size_t i = 0; i < size; i++)
        keep(self, bytes[i]);
    return enter(self, GRAPHQL_IN_STRING, 0);
}

static bool add_digit(struct graphql_lexer *self, char c)
{
    int digit = ascii_hex_value(c);
    self->code = self->code << 4 | (uint32_t)digit;
    self->count++;
    return digit >= 0;
}

static struct graphql_move read_code(struct graphql_lexer *self, char c)
{
    if (c == '{' && !self->count && !self->high_surrogate)
        return enter(self, GRAPHQL_IN_BRACED_CODE, 0);
    if (!add_digit(self, c))
        return FAIL;
    if (self->count < 4)
        return GO_ON;
    uint32_t high = self->high_surrogate;
    uint32_t code = self->code;
    self->high_surrogate = code >= 0xd800 && code <= 0xdbff ? code : 0;
    if (!high)
        return self->high_surrogate ? enter(self, GRAPHQL_IN_STRING, 0) : keep_code(self, code);
    return code >= 0xdc00 && code <= 0xdfff
               ? keep_code(self, 0x10000 + ((high - 0xd800) << 10) + (code - 0xdc00))
               : FAIL;
}

static struct graphql_move read_braced_code(struct graphql_lexer *self, char c)
{
    if (c == '}' && self->count)
        return keep_code(self, self->code);
    return self->code <= CODE_MAX && add_digit(self, c) ? GO_ON : FAIL;
}

/* Quotes are judged at the byte after them, when their number is known. */
static struct graphql_move read_block(struct graphql_lexer *self, char c)
{
    if (c == '"')
        return ++self->count > 3 ? FAIL : GO_ON;
    if (self->count == 3 && self->backslashes != 1)
        return self->backslashes ? FAIL : end_token(self, GRAPHQL_STRING, true);
    for (; self->count; self->count--) {
        self->backslashes = 0;
        keep(self, '"');
    }
    self->backslashes = c != '\\' ? 0 : self->backslashes ? 2 : 1;
    return keep(self, c);
}

static struct graphql_move read_byte(struct graphql_lexer *self, char c)
{
    switch (self->place) {
    case GRAPHQL_IN_BOM:
        if (c != BOM[self->count])
            return FAIL;
        return ++self->count == 3 ? enter(self, GRAPHQL_BETWEEN, 0) : GO_ON;
    case GRAPHQL_IN_SPREAD:
        if (c != '.')
            return FAIL;
        return ++self->count == 3 ? end_token(self, GRAPHQL_SPREAD, false) : GO_ON;
    case GRAPHQL_IN_NAME:
        return is_name_byte(c) ? keep(self, c) : end_token(self, GRAPHQL_NAME, true);
    case GRAPHQL_IN_NUMBER:
        return read_number(self, c);
    case GRAPHQL_IN_COMMENT:
        return read_comment(self, c);
    case GRAPHQL_IN_QUOTES:
        return read_quotes(self, c);
    case GRAPHQL_IN_STRING:
        return read_string(self, c);
    case GRAPHQL_IN_ESCAPE:
        return read_escape(self, c);
    case GRAPHQL_IN_CODE:
        return read_code(self, c);
    case GRAPHQL_IN_BRACED_CODE:
        return read_braced_code(self, c);
    case GRAPHQL_IN_BLOCK:
        return read_block(self, c);
    default:
        return start_token(self, c);
    }
}

struct graphql_token graphql_lexer_next(struct graphql_lexer *lexer, struct slice *rest)
{
    struct graphql_move move = GO_ON;
    size_t taken = 0;
    while (taken < rest->length && move.token == GRAPHQL_NO_TOKEN) {
        move = read_byte(lexer, rest->data[taken]);
        taken += !move.leaves_byte;
    }
    *rest = slice_drop(*rest, taken);
    return (struct graphql_token){move.token, {lexer->text, lexer->length}};
}

struct graphql_token graphql_lexer_last(struct graphql_lexer *lexer)
{
    struct graphql_token token = graphql_lexer_next(lexer, &SLICE("\n"));
    if (token.kind == GRAPHQL_NO_TOKEN)
        token.kind = lexer->place == GRAPHQL_BETWEEN ? GRAPHQL_END : GRAPHQL_ERROR;
    return token;
}

#include "tokenizer/base/json_stream.h"

#include <stdlib.h>
#include <string.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"

#define BOM "\xef\xbb\xbf"

enum {
    PIECE_MAX = 4096
};

/* What the next byte may be. */
enum json_place {
    AT_START,
    AT_VALUE,
    AT_FIRST_ELEMENT,
    AT_FIRST_KEY,
    AT_KEY,
    AT_COLON,
    AFTER_VALUE,
    IN_WORD,
    IN_NUMBER,
    IN_STRING,
    IN_ESCAPE,
    IN_CODE,
};

/* The last part of a number that has been read (RFC 8259 section 6). */
enum number_part {
    NUMBER_NOTHING,
    NUMBER_MINUS,
    NUMBER_ZERO,
    NUMBER_INTEGER,
    NUMBER_POINT,
    NUMBER_FRACTION,
    NUMBER_E,
    NUMBER_E_SIGN,
    NUMBER_EXPONENT,
    NUMBER_OVER,
};

/* An object or an array that has a node. */
struct json_level {
    const struct json_node *node;
    unsigned arrays;
    uint64_t seen; /* a bit for each of the node's members */
};

struct json_stream {
    const struct json_node *root;
    json_stream_visitor *visit;
    void *context;
    struct budget *budget;
    size_t charged;
    struct buffer text;

    struct json_progress {
        enum json_stream_state state;
        enum json_place place;
        size_t depth, selected;       /* the selected levels are the outermost ones */
        const struct json_node *node; /* of the value that is read or is next; may be NULL */
        const struct json_node *raw;  /* of the value that is being copied; mostly NULL */
        unsigned arrays;
        bool is_key, is_kept; /* of the string or the number */
        uint64_t length;
        const char *word; /* what is left of it, or of the BOM */
        enum json_event_kind word_kind;
        enum number_part number;
        uint32_t code, digits, high_surrogate;
        size_t key_length;
    } at;
    char key[JSON_STREAM_KEY_MAX];
    uint8_t is_object[JSON_STREAM_DEPTH_MAX / 8];
    struct json_level levels[JSON_STREAM_SELECTED_MAX];
};

static void emit(struct json_stream *self, enum json_event_kind kind, struct slice text)
{
    if (self->at.state != JSON_STREAM_OPEN)
        return;
    const struct json_event event = {
        kind,           self->at.node, text, self->at.length, {self->key, self->at.key_length},
        self->at.arrays};
    self->visit(self->context, &event);
    if (kind != JSON_DOUBTFUL_KEY)
        self->at.key_length = 0;
}

static void keep(struct json_stream *self, const struct json_node *node, struct slice bytes)
{
    size_t limit = node->keep ? node->keep : JSON_STREAM_KEEP_USUAL;
    const bool is_full = self->at.length >= limit;
    self->at.length += bytes.length;
    if (is_full)
        return;
    buffer_append(&self->text, slice_take(bytes, limit - buffer_length(&self->text)));
    if (self->text.failed ||
        !budget_charge_up_to(self->budget, &self->charged, buffer_length(&self->text)))
        self->at.state = JSON_STREAM_NO_MEMORY;
}

static void flush_piece(struct json_stream *self)
{
    if (buffer_length(&self->text))
        emit(self, JSON_PIECE, buffer_view(&self->text));
    buffer_clear(&self->text);
}

/* Decoded bytes of a string that has a use. */
static void add_text(struct json_stream *self, struct slice bytes)
{
    if (self->at.is_key) {
        bytes = slice_take(bytes, sizeof self->key - self->at.key_length);
        slice_copy(self->key + self->at.key_length, bytes);
        self->at.key_length += bytes.length;
    } else if (self->at.node->take != JSON_TAKE_PIECES) {
        keep(self, self->at.node, bytes);
    } else {
        self->at.length += bytes.length;
        if (buffer_length(&self->text) + bytes.length > PIECE_MAX)
            flush_piece(self);
        if (bytes.length > PIECE_MAX)
            emit(self, JSON_PIECE, bytes);
        else
            buffer_append(&self->text, bytes);
        if (self->text.failed)
            self->at.state = JSON_STREAM_NO_MEMORY;
    }
}

static void add_code(struct json_stream *self, uint32_t code)
{
    char bytes[UTF8_SIZE_MAX];
    add_text(self, (struct slice){bytes, utf8_encode(bytes, code)});
}

static void drop_surrogate(struct json_stream *self)
{
    if (self->at.high_surrogate)
        add_code(self, self->at.high_surrogate);
    self->at.high_surrogate = 0;
}

static void add_escape(struct json_stream *self, uint32_t code)
{
    if (self->at.high_surrogate && code >= 0xdc00 && code <= 0xdfff) {
        code = 0x10000 + ((self->at.high_surrogate - 0xd800) << 10) + (code - 0xdc00);
        self->at.high_surrogate = 0;
    }
    drop_surrogate(self);
    if (code >= 0xd800 && code <= 0xdbff)
        self->at.high_surrogate = code;
    else
        add_code(self, code);
}

/* Takes a character off a key as the most lenient parsers read it. 0 at its end, or at a NUL. */
static char next_folded(struct slice *key)
{
    /* The letters outside ASCII whose other case is within it. */
    static const struct {
        uint32_t code;
        char letter;
    } folds[] = {{0x130, 'i'}, {0x131, 'i'}, {0x17f, 's'}, {0x212a, 'k'}};
    while (key->length && (key->data[0] == '_' || key->data[0] == '-'))
        *key = slice_drop(*key, 1);
    if (!key->length)
        return '\0';
    char c = ascii_lower(key->data[0]);
    uint32_t code = 0;
    size_t size = c & 0x80 ? utf8_decode(*key, &code) : 0;
    for (size_t i = 0; size && i < COUNT_OF(folds); i++)
        c = (char)(folds[i].code == code ? folds[i].letter : c);
    *key = slice_drop(*key, size ? size : 1);
    return c;
}

static bool may_be_taken_for(struct slice key, const char *name)
{
    struct slice wanted = slice_of(name);
    for (char c; (c = next_folded(&key)) == next_folded(&wanted);) {
        if (!c)
            return true;
    }
    return false;
}

static bool is_spelt(struct slice key, const char *name)
{
    return name && key.length && key.data[0] == name[0] && slice_equal(key, slice_of(name));
}

static void select_member(struct json_stream *self)
{
    struct json_level *level = &self->levels[self->at.selected - 1];
    const struct slice key = {self->key, self->at.key_length};
    const struct json_node *first = level->node->members;
    const struct json_node *node = first;
    while (node->key && node->key[0] != '*' && !is_spelt(key, node->key) &&
           !is_spelt(key, node->alias))
        node++;
    bool is_exact = node->key && node->key[0] != '*';
    /* Most keys that are not wanted differ from most that are in their first letter. */
    const char initial =
        (char)(is_exact ? '\0' : next_folded(&(struct slice){key.data, key.length}));
    for (const struct json_node *other = first; !is_exact && other < node; other++) {
        bool differs = ascii_is_letter(other->key[0]) && ascii_lower(other->key[0]) != initial;
        if (!differs && may_be_taken_for(key, other->key))
            node = other;
    }
    self->at.node = node->key ? node : NULL;
    self->at.arrays = 0;
    if (!node->key || node->key[0] == '*')
        return;
    uint64_t bit = UINT64_C(1) << (node - first) % 64;
    if (!is_exact || level->seen & bit)
        emit(self, JSON_DOUBTFUL_KEY, key);
    level->seen |= bit;
}

static bool is_in_object(const struct json_stream *self)
{
    size_t level = self->at.depth - 1;
    return self->is_object[level / 8] >> level % 8 & 1;
}

/* The innermost level, if it has a node and is no part of a value that is being copied. */
static const struct json_level *selected_level(const struct json_stream *self)
{
    return self->at.depth == self->at.selected ? &self->levels[self->at.selected - 1] : NULL;
}

static void end_value(struct json_stream *self, enum json_event_kind kind)
{
    if (self->at.node)
        emit(self, kind, buffer_view(&self->text));
    self->at.place = AFTER_VALUE;
}

static void expect_element(struct json_stream *self, enum json_place place)
{
    const struct json_level *level = selected_level(self);
    self->at.node = level ? level->node : NULL;
    if (level) {
        self->at.arrays = level->arrays + 1;
        self->at.key_length = 0;
    }
    self->at.place = place;
}

static bool open_level(struct json_stream *self, bool is_object)
{
    struct json_progress *at = &self->at;
    if (at->depth == JSON_STREAM_DEPTH_MAX ||
        (at->node && at->selected == JSON_STREAM_SELECTED_MAX))
        return false;
    uint8_t *bits = &self->is_object[at->depth / 8];
    *bits = (uint8_t)((*bits & ~(1U << at->depth % 8)) | (unsigned)is_object << at->depth % 8);
    at->depth++;
    if (at->node) {
        self->levels[at->selected++] = (struct json_level){at->node, at->arrays, 0};
        emit(self, is_object ? JSON_OBJECT_START : JSON_ARRAY_START, SLICE(""));
    }
    if (is_object)
        at->place = AT_FIRST_KEY;
    else
        expect_element(self, AT_FIRST_ELEMENT);
    return true;
}

static bool close_level(struct json_stream *self, char c)
{
    if (c != (is_in_object(self) ? '}' : ']'))
        return false;
    const struct json_level *level = selected_level(self);
    self->at.depth--;
    self->at.node = level ? level->node : NULL;
    if (level) {
        self->at.selected--;
        self->at.arrays = level->arrays;
        self->at.key_length = 0;
        self->at.length = 0;
        buffer_clear(&self->text);
    }
    end_value(self, c == '}' ? JSON_OBJECT_END : JSON_ARRAY_END);
    return true;
}

static bool start_word(struct json_stream *self, const char *word, enum json_event_kind kind)
{
    self->at.word = word + 1;
    self->at.word_kind = kind;
    self->at.place = IN_WORD;
    return true;
}

static enum number_part next_part(enum number_part part, char c)
{
    bool is_whole = part == NUMBER_ZERO || part == NUMBER_INTEGER;
    if (ascii_is_digit(c)) {
        if (part <= NUMBER_MINUS)
            return c == '0' ? NUMBER_ZERO : NUMBER_INTEGER;
        if (is_whole)
            return part == NUMBER_ZERO ? NUMBER_OVER : NUMBER_INTEGER;
        return part <= NUMBER_FRACTION ? NUMBER_FRACTION : NUMBER_EXPONENT;
    }
    if (c == '-' && part == NUMBER_NOTHING)
        return NUMBER_MINUS;
    if (c == '.' && is_whole)
        return NUMBER_POINT;
    if (ascii_lower(c) == 'e' && (is_whole || part == NUMBER_FRACTION))
        return NUMBER_E;
    return (c == '-' || c == '+') && part == NUMBER_E ? NUMBER_E_SIGN : NUMBER_OVER;
}

static bool end_number(struct json_stream *self)
{
    enum number_part part = self->at.number;
    if (part != NUMBER_ZERO && part != NUMBER_INTEGER && part != NUMBER_FRACTION &&
        part != NUMBER_EXPONENT)
        return false;
    end_value(self, JSON_NUMBER);
    return true;
}

static bool start_value(struct json_stream *self, char c)
{
    struct json_progress *at = &self->at;
    if (at->node) {
        at->length = 0;
        buffer_clear(&self->text);
    }
    if (at->node &&
        (at->node->take == JSON_TAKE_RAW || (at->node->take == JSON_TAKE_TEXT && c != '"'))) {
        at->raw = at->node;
        at->node = NULL;
    }
    at->is_key = false;
    at->is_kept = at->node != NULL;
    switch (c) {
    case '{':
    case '[':
        return open_level(self, c == '{');
    case '"':
        at->place = IN_STRING;
        return true;
    case 't':
        return start_word(self, "true", JSON_TRUE);
    case 'f':
        return start_word(self, "false", JSON_FALSE);
    case 'n':
        return start_word(self, "null", JSON_NULL);
    default:
        at->place = IN_NUMBER;
        at->number = next_part(NUMBER_NOTHING, c);
        if (at->is_kept)
            keep(self, at->node, (struct slice){&c, 1});
        return at->number != NUMBER_OVER;
    }
}

static bool start_key(struct json_stream *self, char c)
{
    const struct json_level *level = selected_level(self);
    self->at.is_key = true;
    self->at.is_kept = level && level->node->members;
    self->at.node = NULL;
    if (level)
        self->at.key_length = 0;
    self->at.place = IN_STRING;
    return c == '"';
}

static void end_string(struct json_stream *self)
{
    if (self->at.is_key) {
        if (self->at.is_kept)
            select_member(self);
        self->at.place = AT_COLON;
        return;
    }
    if (self->at.is_kept && self->at.node->take == JSON_TAKE_PIECES)
        flush_piece(self);
    end_value(self, JSON_STRING);
}

/* How many bytes come before a quote, a backslash or a control character. */
static size_t plain_length(struct slice text)
{
    typedef uint8_t lanes __attribute__((vector_size(16)));
    size_t i = 0;
    for (lanes bytes; i + sizeof bytes <= text.length; i += sizeof bytes) {
        memcpy(&bytes, text.data + i, sizeof bytes);
        lanes stops = (lanes)((bytes == '"') | (bytes == '\\') | (bytes < ' '));
        uint64_t halves[2];
        memcpy(halves, &stops, sizeof halves);
        if (halves[0] | halves[1])
            break;
    }
    while (i < text.length && text.data[i] != '"' && text.data[i] != '\\' &&
           (uint8_t)text.data[i] >= ' ')
        i++;
    return i;
}

static bool read_string(struct json_stream *self, struct slice *rest)
{
    size_t length = plain_length(*rest);
    bool is_escape = length < rest->length && rest->data[length] == '\\';
    if (self->at.is_kept && (length || !is_escape)) {
        drop_surrogate(self);
        add_text(self, (struct slice){rest->data, length});
    }
    bool is_end = length < rest->length && rest->data[length] == '"';
    bool is_valid = is_escape || is_end || length == rest->length;
    *rest = slice_drop(*rest, length + 1);
    if (is_escape)
        self->at.place = IN_ESCAPE;
    else if (is_end)
        end_string(self);
    return is_valid;
}

static bool read_escape(struct json_stream *self, char c)
{
    static const char meanings[128] = {['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
                                       ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t'};
    char meaning = (char)(c & 0x80 ? '\0' : meanings[(uint8_t)c]);
    self->at.code = self->at.digits = 0;
    self->at.place = c == 'u' ? IN_CODE : IN_STRING;
    if (meaning && self->at.is_kept)
        add_escape(self, (uint8_t)meaning);
    return meaning || c == 'u';
}

static bool read_code(struct json_stream *self, char c)
{
    int digit = ascii_hex_value(c);
    if (digit < 0)
        return false;
    self->at.code = self->at.code << 4 | (uint32_t)digit;
    if (++self->at.digits < 4)
        return true;
    self->at.place = IN_STRING;
    if (self->at.is_kept)
        add_escape(self, self->at.code);
    return true;
}

static bool read_separator(struct json_stream *self, char c)
{
    if (!self->at.depth)
        return false;
    if (c != ',')
        return close_level(self, c);
    if (is_in_object(self))
        self->at.place = AT_KEY;
    else
        expect_element(self, AT_VALUE);
    return true;
}

static bool read_byte(struct json_stream *self, char c)
{
    struct json_progress *at = &self->at;
    if (at->place == AT_START && *at->word && c == *at->word) {
        at->word++;
        return true;
    }
    if (at->place == AT_START) {
        if (*at->word && *at->word != BOM[0])
            return false;
        at->place = AT_VALUE;
    }
    if (at->place < IN_WORD && (c == ' ' || c == '\n' || c == '\r' || c == '\t'))
        return true;
    switch (at->place) {
    case AT_FIRST_ELEMENT:
        return c == ']' ? close_level(self, c) : start_value(self, c);
    case AT_FIRST_KEY:
        return c == '}' ? close_level(self, c) : start_key(self, c);
    case AT_KEY:
        return start_key(self, c);
    case AT_COLON:
        at->place = AT_VALUE;
        return c == ':';
    case AFTER_VALUE:
        return read_separator(self, c);
    case IN_WORD:
        if (c != *at->word++)
            return false;
        if (!*at->word)
            end_value(self, at->word_kind);
        return true;
    case IN_ESCAPE:
        return read_escape(self, c);
    case IN_CODE:
        return read_code(self, c);
    default:
        return start_value(self, c);
    }
}

/* Takes at least a byte off `rest`, unless that ends a number. False if the text is no JSON. */
static bool read_some(struct json_stream *self, struct slice *rest)
{
    if (self->at.place == IN_STRING)
        return read_string(self, rest);
    const struct slice byte = {rest->data, 1};
    enum number_part part =
        self->at.place == IN_NUMBER ? next_part(self->at.number, byte.data[0]) : NUMBER_NOTHING;
    if (part == NUMBER_OVER)
        return end_number(self);
    *rest = (struct slice){rest->data + 1, rest->length - 1};
    if (part == NUMBER_NOTHING)
        return read_byte(self, byte.data[0]);
    self->at.number = part;
    if (self->at.is_kept)
        keep(self, self->at.node, byte);
    return true;
}

static void note_ends(struct json_stream *self)
{
    struct json_progress *at = &self->at;
    if (at->place != AFTER_VALUE)
        return;
    if (at->raw && at->depth == at->selected) {
        at->node = at->raw;
        at->raw = NULL;
        emit(self, JSON_RAW, buffer_view(&self->text));
    }
    if (!at->depth && at->state == JSON_STREAM_OPEN)
        at->state = JSON_STREAM_COMPLETE;
}

enum json_stream_state json_stream_feed(struct json_stream *stream, struct slice bytes)
{
    struct json_progress *at = &stream->at;
    while (bytes.length && at->state <= JSON_STREAM_COMPLETE) {
        const char *start = bytes.data;
        size_t length = bytes.length;
        if (!read_some(stream, &bytes))
            at->state = JSON_STREAM_INVALID;
        else if (at->raw)
            keep(stream, at->raw, (struct slice){start, length - bytes.length});
        note_ends(stream);
    }
    return at->state;
}

enum json_stream_state json_stream_finish(struct json_stream *stream)
{
    struct json_progress *at = &stream->at;
    if (at->state == JSON_STREAM_OPEN && at->place == IN_NUMBER && !at->depth && end_number(stream))
        note_ends(stream);
    if (at->state == JSON_STREAM_OPEN)
        at->state = JSON_STREAM_INVALID;
    return at->state;
}

void json_stream_restart(struct json_stream *stream)
{
    stream->at = (struct json_progress){.node = stream->root, .word = BOM};
}

struct json_stream *json_stream_new(const struct json_node *root, json_stream_visitor *visit,
                                    void *context, struct budget *budget)
{
    struct json_stream *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->root = root;
    self->visit = visit;
    self->context = context;
    self->budget = budget;
    self->text = BUFFER_UP_TO(SIZE_MAX / 2);
    json_stream_restart(self);
    return self;
}

void json_stream_free(struct json_stream **stream)
{
    struct json_stream *self = *stream;
    if (!self)
        return;
    buffer_release(&self->text);
    budget_return(self->budget, self->charged);
    free(self);
    *stream = NULL;
}

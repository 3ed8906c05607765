#include "tokenizer/shape/internal.h"

#include <string.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/base/json_locate.h"

enum {
    /* The length that precedes a number, and the longest piece of one that holds no whole block. */
    NEIGHBOUR_REACH = 5 + 2 * SHAPE_PRIVATE_MIN,
    /* No word is this long. */
    RANDOM_RUN_MIN = 20,
    /* Random text goes between letters and digits, or to upper case, at about every other byte. */
    RANDOM_BYTES_PER_CHANGE = 5,
    UNICODE_ESCAPE_SIZE = sizeof "\\u0000" - 1,
};

/* The characters of the source that spell one byte. In base64, it leaves out the shared ones. */
struct shape_span {
    uint32_t start, end;
};

/* Gives a span to the bytes that have none yet. */
static void add_spans(struct shape_layer *layer, size_t start, size_t end)
{
    const struct shape_span span = {(uint32_t)start, (uint32_t)end};
    while (!layer->spans.failed &&
           buffer_length(&layer->spans) < buffer_length(&layer->bytes) * sizeof span)
        buffer_append(&layer->spans, (struct slice){(const char *)&span, sizeof span});
}

/* The number of characters that the escape at the start of `text` has, or 0 if there is none. */
static size_t decode_json_escape(struct buffer *out, struct slice text)
{
    static const size_t SIZES[] = {2, UNICODE_ESCAPE_SIZE, (size_t)2 * UNICODE_ESCAPE_SIZE};
    for (size_t i = 0; i < COUNT_OF(SIZES) && SIZES[i] <= text.length; i++) {
        char quoted[2 * UNICODE_ESCAPE_SIZE + 2] = "\"";
        memcpy(quoted + 1, text.data, SIZES[i]);
        quoted[SIZES[i] + 1] = '"';
        size_t length = buffer_length(out);
        bool is_escape = (!i || text.data[1] == 'u') &&
                         json_unquote_utf8(out, (struct slice){quoted, SIZES[i] + 2});
        explicit_bzero(quoted, sizeof quoted);
        if (is_escape)
            return SIZES[i];
        buffer_truncate(out, length);
    }
    return 0;
}

/* Decodes one character or escape, and returns its size. */
static size_t decode_one(struct buffer *out, struct slice text, enum escaping escaping, char mark)
{
    char c = text.data[0];
    size_t size = 1;
    if (escaping == ESCAPING_FORM && c == '+') {
        c = ' ';
    } else if (escaping == ESCAPING_HEX) {
        size = hex_decode(&c, 1, slice_take(text, 2)) ? 2 : 1;
    } else if (c == mark && mark == '%') {
        char byte = 0;
        size = hex_decode(&byte, 1, slice_take(slice_drop(text, 1), 2)) ? 3 : 1;
        c = (char)(size == 3 ? byte : c);
    } else if (c == mark && escaping == ESCAPING_JSON) {
        size_t escape = decode_json_escape(out, text);
        if (escape)
            return escape;
    } else if (c == mark && text.length > 1) {
        c = text.data[size++];
    }
    buffer_append_byte(out, c);
    return size;
}

static int base64_digit(char c)
{
    if (ascii_is_letter(c))
        return c >= 'a' ? c - 'a' + 26 : c - 'A';
    if (ascii_is_digit(c))
        return c - '0' + 52;
    if (c == '+' || c == '-')
        return 62;
    return c == '/' || c == '_' ? 63 : -1;
}

/* What is no digit is skipped, and so is the letter of an escaped line break. */
static void decode_base64(struct shape_layer *layer)
{
    const struct slice text = layer->source;
    unsigned pool = 0;
    unsigned held = 0;
    size_t start = 0;
    size_t previous_end = 0;
    for (size_t i = 0; i < text.length; i++) {
        int digit = base64_digit(text.data[i]);
        if (digit < 0 || (i && text.data[i - 1] == '\\' && ascii_is_one_of(text.data[i], "nr")))
            continue;
        start = previous_end ? start : i;
        pool = pool << 6 | (unsigned)digit;
        held += 6;
        if (held >= 8) {
            held -= 8;
            buffer_append_byte(&layer->bytes, (char)(pool >> held));
            add_spans(layer, start, held ? previous_end : i + 1);
            start = i + 1;
        }
        previous_end = i + 1;
    }
}

void layer_open(struct shape_layer *layer, struct shape_reader *reader, struct slice source,
                enum escaping escaping)
{
    *layer = (struct shape_layer){
        .text = source,
        .reader = reader,
        .outer = reader->layer,
        .source = source,
        .bytes = BUFFER_UP_TO(source.length),
        .spans = BUFFER_UP_TO(source.length * sizeof(struct shape_span)),
    };
    if (escaping == ESCAPING_NONE || !source.length)
        return;
    char mark = escaping == ESCAPING_PERCENT || escaping == ESCAPING_FORM ? '%' : '\\';
    if (escaping == ESCAPING_DOUBLED)
        mark = source.data[source.length];
    if (escaping == ESCAPING_BASE64) {
        decode_base64(layer);
    } else if (escaping == ESCAPING_FORM || escaping == ESCAPING_HEX ||
               slice_find_byte(source, mark) < source.length) {
        for (size_t at = 0; at < source.length;) {
            size_t size = decode_one(&layer->bytes, slice_drop(source, at), escaping, mark);
            add_spans(layer, at, at + size);
            at += size;
        }
    } else {
        return;
    }
    bool failed = layer->bytes.failed || layer->spans.failed;
    reader->shape.failed |= failed;
    layer->text = failed || !buffer_length(&layer->bytes) ? SLICE("") : buffer_view(&layer->bytes);
    reader->layer = layer;
}

void layer_close(struct shape_layer *layer)
{
    layer->reader->layer = layer->outer;
    buffer_release(&layer->bytes);
    buffer_release(&layer->spans);
}

/* Where the value itself spells this text of a layer. */
static struct slice as_written(const struct shape_layer *layer, struct slice text)
{
    for (; layer && text.length; layer = layer->outer) {
        const struct shape_span *spans = (const void *)buffer_view(&layer->spans).data;
        size_t first = (size_t)(text.data - layer->text.data);
        text = slice_drop(slice_take(layer->source, spans[first + text.length - 1].end),
                          spans[first].start);
    }
    return text;
}

static void visit_block(const struct shape_reader *reader, struct slice part,
                        struct shape_block block)
{
    block.before = (size_t)(block.text.data - part.data);
    block.after = part.length - block.before - block.text.length;
    reader->visit(reader->context, &block);
}

/*
 * Both spellings are cut at the same places, so neither tests a part of a block of the other. A
 * key's text with a space in it is left out, since looking for spaces slows every search.
 */
static void visit_spellings(struct shape_reader *reader, struct slice part,
                            struct shape_block block)
{
    visit_block(reader, part, block);
    struct slice written = as_written(reader->layer, block.text);
    bool is_same = slice_equal(written, block.text);
    bool fits = written.length <= SHAPE_BLOCK_MAX &&
                !(block.is_number && slice_contains(written, SLICE(" ")));
    if (!is_same && fits)
        visit_block(reader, as_written(reader->layer, part),
                    (struct shape_block){.text = written, .is_short = block.is_short});
    reader->spelled[block.is_short].is_visited |= is_same || fits;
    reader->spelled[block.is_short].latest = written;
}

void report_unspelled(const struct shape_reader *reader)
{
    bool is_short = !reader->shape.has_long_part;
    struct slice text = reader->spelled[is_short].latest;
    if (text.length && !reader->spelled[is_short].is_visited)
        visit_block(reader, text,
                    (struct shape_block){slice_take(text, SHAPE_BLOCK_MAX), .is_short = is_short});
}

/* Masks cover `extent`, which holds the part. */
static void report(struct shape_reader *reader, struct slice part, struct slice extent,
                   bool is_number)
{
    bool is_short = part.length < SHAPE_PRIVATE_MIN;
    if (part.length < SECRET_LENGTH_MIN || (is_short && is_number))
        return;
    reader->parts++;
    *(is_short ? &reader->shape.has_short_part : &reader->shape.has_long_part) = true;
    /*
     * A line of a key's file may hold only the end of one number and the start of the next. So the
     * second block takes the remainder, and a long part has its shortest blocks at both ends.
     */
    struct slice rest = part;
    for (size_t i = 0; reader->visit && rest.length; i++) {
        size_t length = SHAPE_PRIVATE_MIN;
        if (i == 1 || rest.length < (size_t)2 * SHAPE_PRIVATE_MIN)
            length += rest.length % SHAPE_PRIVATE_MIN;
        visit_spellings(reader, extent,
                        (struct shape_block){slice_take(rest, length), .is_short = is_short,
                                             .is_number = is_number});
        rest = slice_drop(rest, length);
    }
}

void report_text(struct shape_reader *reader, struct slice part)
{
    /* The padding of base64 is known to all, and is often left off. */
    for (int i = 0; i < 2 && part.length > SHAPE_PRIVATE_MIN && slice_ends_with(part, SLICE("="));
         i++)
        part.length--;
    report(reader, part, part, false);
}

void report_number_among(struct shape_reader *reader, struct slice number, struct slice numbers)
{
    /* Formats differ in the zeros that they put first. */
    while (number.length && !number.data[0])
        number = slice_drop(number, 1);
    if (!number.length)
        return;
    size_t start = (size_t)(number.data - numbers.data);
    struct slice extent = slice_take(numbers, start + number.length + NEIGHBOUR_REACH);
    report(reader, number,
           slice_drop(extent, start > NEIGHBOUR_REACH ? start - NEIGHBOUR_REACH : 0), true);
}

void report_number(struct shape_reader *reader, struct slice number)
{
    report_number_among(reader, number, number);
}

/* One block, since several would each match public text. Values tend to differ at their ends. */
void report_whole(struct shape_reader *reader, struct slice value)
{
    if (value.length < SECRET_LENGTH_MIN)
        return;
    reader->shape.is_public = reader->shape.has_short_part = true;
    struct slice end =
        slice_drop(value, value.length > SHAPE_BLOCK_MAX ? value.length - SHAPE_BLOCK_MAX : 0);
    if (reader->visit)
        visit_block(reader, value, (struct shape_block){.text = end, .is_short = true});
}

bool shape_is_made_of(struct slice text, const char *others)
{
    for (size_t i = 0; i < text.length; i++) {
        /* With no branch between letters and digits, which random text would mispredict. */
        unsigned c = (uint8_t)text.data[i];
        if (!(((c | 0x20) - 'a' < 26) | (c - '0' < 10)) && !ascii_is_one_of((char)c, others))
            return false;
    }
    return true;
}

bool shape_is_random(struct slice text)
{
    size_t changes = 0;
    size_t run = 0;
    bool has_letter = false;
    for (size_t i = 0; i < text.length; i++) {
        char c = text.data[i];
        run = ascii_is_alnum(c) ? run + 1 : 0;
        has_letter = run && (has_letter || ascii_is_letter(c));
        if (run >= RANDOM_RUN_MIN && has_letter)
            return true;
        if (run > 1) {
            char last = text.data[i - 1];
            changes += ascii_is_digit(last) != ascii_is_digit(c) ||
                       (ascii_lower(last) == last && ascii_lower(c) != c);
        }
    }
    return changes > 1 && changes * RANDOM_BYTES_PER_CHANGE >= text.length;
}

bool shape_is_uuid(struct slice text)
{
    const struct slice shape = SLICE("xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx");
    bool fits = text.length == shape.length;
    for (size_t i = 0; fits && i < text.length; i++)
        fits = shape.data[i] == '-' ? text.data[i] == '-' : ascii_hex_value(text.data[i]) >= 0;
    return fits;
}

bool shape_is_path(struct slice text)
{
    size_t slash = find_any(text, "/\\");
    struct slice first = slice_take(text, slash);
    bool is_rooted = !first.length || slice_equal(first, SLICE("~")) ||
                     slice_equal(first, SLICE(".")) || slice_equal(first, SLICE("..")) ||
                     (first.length == 2 && first.data[1] == ':');
    /* Base64 may begin with a slash too, but then it has many capitals. */
    size_t capitals = 0;
    for (size_t i = 0; i < text.length; i++)
        capitals += ascii_lower(text.data[i]) != text.data[i];
    return slash < text.length && is_rooted && shape_is_made_of(text, "/\\.~:_- ") &&
           capitals * RANDOM_BYTES_PER_CHANGE < text.length && !shape_is_random(text);
}

bool shape_is_text(struct slice text)
{
    for (size_t i = 0; i < text.length; i++) {
        if (ascii_is_control(text.data[i]) && !ascii_is_one_of(text.data[i], "\t\r\n"))
            return false;
    }
    return true;
}

bool is_name(struct slice text)
{
    size_t capitals = 0;
    size_t letters = 0;
    size_t inner_digits = 0;
    for (size_t i = 1; i < text.length; i++) {
        bool follows_letter = ascii_is_letter(text.data[i - 1]);
        letters += follows_letter && ascii_is_letter(text.data[i]);
        capitals += follows_letter && ascii_lower(text.data[i]) != text.data[i];
        inner_digits += ascii_is_digit(text.data[i - 1]) && ascii_is_letter(text.data[i]);
    }
    /* In camel case a word has several letters. */
    return letters >= 2 && ascii_is_letter(text.data[0]) && shape_is_made_of(text, "-_.@ \\") &&
           find_any(text, "aeiouyAEIOUY") < text.length && inner_digits * 8 <= text.length &&
           (capitals * 4 <= letters || capitals == letters);
}

bool is_opaque(struct slice text)
{
    return text.length >= SHAPE_PRIVATE_MIN && shape_is_made_of(text, "-_+/=") &&
           shape_is_random(text) && !(is_name(text) && find_any(text, "0123456789") == text.length);
}

bool is_digits(struct slice text)
{
    for (size_t i = 0; i < text.length; i++) {
        if (!ascii_is_digit(text.data[i]))
            return false;
    }
    return text.length;
}

size_t find_any(struct slice text, const char *set)
{
    return slice_cut_at_any(&text, set).length;
}

struct slice after_last(struct slice text, char separator)
{
    size_t start = text.length;
    while (start > 0 && text.data[start - 1] != separator)
        start--;
    return slice_drop(text, start);
}

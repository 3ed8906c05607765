/*
 * No library serves here: a parser gives one reading of a form, and a rule must hold for the
 * readings of all servers.
 */
#include "proxy/policy/eval/override.h"

#include <string.h>

#include "proxy/policy/eval/mentions.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/swap/slot.h"

enum {
    WORDS_MAX = 64,
    BLANK_LINE = '\r' << 24 | '\n' << 16 | '\r' << 8 | '\n',
};

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* The lists end in NULL. */
static const char *const method_headers[] = {"X-HTTP-Method-Override", "X-HTTP-Method",
                                             "X-Method-Override", NULL};
/* Of most web frameworks, of Google's APIs, and of Salesforce's. */
static const char *const method_parameters[] = {"_method", "$httpMethod", "_HttpMethod", NULL};
/* Of IIS's rewriters, and the frameworks that run behind them. */
static const char *const path_headers[] = {"X-Original-URL", "X-Rewrite-URL", NULL};

static bool is_among(struct slice name, const char *const *names)
{
    for (; *names; names++) {
        if (slot_names_alike(name, slice_of(*names)))
            return true;
    }
    return false;
}

/* ASP.NET looks for the header's name among the fields too. */
static bool names_method(struct slice name)
{
    return name.length && (is_among(name, method_parameters) || is_among(name, method_headers));
}

/*
 * PHP skips spaces before a name, ends it at a NUL and reads a dot as `_`. Rack and Express read
 * `[_method]` as `_method`, and Express takes the first item of `_method[]`.
 */
static void add_to_name(struct form_field *field, char c)
{
    if (field->name_has_ended || (!field->name_length && ascii_is_one_of(c, " []" BYTE_ORDER_MARK)))
        return;
    if (!c || c == '[' || c == ']' || field->name_length == FORM_NAME_MAX)
        field->name_has_ended = true;
    else
        field->name[field->name_length++] = (char)(c == '.' ? '_' : c);
}

static struct slice name_of(const struct form_field *field)
{
    return (struct slice){field->name, field->name_length};
}

static void begin_name(struct form_field *field)
{
    field->name_length = field->digits_due = 0;
    field->name_has_ended = false;
}

static struct slice word_of(const struct form_field *field)
{
    return (struct slice){field->word, field->word_length};
}

static void count_word(struct form_reader *reader, const struct form_field *field)
{
    struct request_methods methods = {.overrides = reader->found};
    methods_add_overrides(&methods, word_of(field));
    reader->found = methods.overrides;
}

static void end_word(struct form_reader *reader, struct form_field *field)
{
    if (!field->word_length)
        return;
    if (++reader->words > WORDS_MAX)
        reader->found = METHODS_ALL;
    else
        count_word(reader, field);
    field->word_length = 0;
}

static void add_to_value(struct form_reader *reader, struct form_field *field, char c)
{
    /* Ruby and Java turn some other letters into ASCII ones when they raise the case. */
    if ((unsigned char)c > 0x7f)
        reader->found = METHODS_ALL;
    else if (!ascii_is_letter(c))
        end_word(reader, field);
    else if (field->word_length < FORM_WORD_MAX)
        field->word[field->word_length++] = c;
}

/* Takes `*c` as a digit of the escape that is due. True if `*c` is now a character to be read. */
static bool continue_escape(struct form_field *field, char *c)
{
    int digit = field->digits_due ? ascii_hex_value(*c) : -1;
    if (digit < 0) {
        field->digits_due = 0;
        return true;
    }
    field->code = field->code << 4 | (unsigned)digit;
    *c = (char)(field->code > 0xff ? 0xff : field->code);
    return !--field->digits_due;
}

static void begin_escape(struct form_field *field, unsigned digits)
{
    field->digits_due = digits;
    field->code = 0;
}

/* ASP.NET also decodes `%u0044`. */
static bool decode_percent(struct form_field *field, char *c)
{
    bool is_wide = field->digits_due == 2 && ascii_lower(*c) == 'u';
    if (*c != '%' && !is_wide)
        return continue_escape(field, c);
    begin_escape(field, is_wide ? 4 : 2);
    return false;
}

/* Older servers end a field at a semicolon too. */
static void read_urlencoded(struct form_reader *reader, char c)
{
    struct form_urlencoded *form = &reader->urlencoded;
    if (c == '&' || c == ';') {
        end_word(reader, &form->field);
        begin_name(&form->field);
        form->place = URLENCODED_NAME;
    } else if (form->place == URLENCODED_NAME && c == '=') {
        form->field.digits_due = 0;
        form->place =
            names_method(name_of(&form->field)) ? URLENCODED_OVERRIDE : URLENCODED_OTHER_VALUE;
    } else if (form->place != URLENCODED_OTHER_VALUE && decode_percent(&form->field, &c)) {
        if (form->place == URLENCODED_NAME)
            add_to_name(&form->field, (char)(c == '+' ? ' ' : c));
        else
            add_to_value(reader, &form->field, c);
    }
}

static void read_json_string(struct form_reader *reader, char c)
{
    struct form_json *json = &reader->json;
    if (json->after_backslash) {
        json->after_backslash = false;
        if (c == 'u') {
            begin_escape(&json->field, 4);
            return;
        }
        c = (char)(ascii_is_letter(c) ? '\n' : c);
    } else if (c == '\\') {
        json->after_backslash = true;
        return;
    } else if (c == '"') {
        json->in_string = false;
        end_word(reader, &json->field);
        return;
    }
    if (json->place == FORM_JSON_OTHER_VALUE || !continue_escape(&json->field, &c))
        return;
    if (json->place == FORM_JSON_KEY)
        add_to_name(&json->field, c);
    else
        add_to_value(reader, &json->field, c);
}

/* Laravel takes the members of the outermost object for a form's fields. */
static void read_json(struct form_reader *reader, char c)
{
    struct form_json *json = &reader->json;
    if (json->in_string) {
        read_json_string(reader, c);
    } else if (json->place == FORM_JSON_START) {
        if (!ascii_is_one_of(c, " \t\r\n" BYTE_ORDER_MARK))
            json->place = c == '{' ? FORM_JSON_KEY : FORM_JSON_OFF;
    } else if (c == '"') {
        json->in_string = true;
        begin_name(&json->field);
    } else if (c == '{' || c == '[') {
        json->depth++;
    } else if (c == '}' || c == ']') {
        if (!json->depth--)
            json->place = FORM_JSON_OFF;
    } else if (c == ',' && !json->depth) {
        json->place = FORM_JSON_KEY;
    } else if (c == ':' && json->place == FORM_JSON_KEY) {
        json->place =
            names_method(name_of(&json->field)) ? FORM_JSON_OVERRIDE : FORM_JSON_OTHER_VALUE;
    }
}

/*
 * Servers find a part's name in many ways: quoted or not, with backslashes, folded, or in
 * Content-ID. So any word of the head counts, and so does a name in the encodings of RFC 2231 and
 * RFC 2047, whatever it hides.
 */
static void read_head_word(struct form_multipart *part, char c)
{
    struct form_field *field = &part->field;
    if (c == '\\' || !decode_percent(field, &c))
        return;
    bool ends_line = c == '\r' || c == '\n';
    if (!ends_line && !ascii_is_one_of(c, " \t\v\f\"'=;:,<>()*?")) {
        add_to_name(field, c);
        return;
    }
    if (field->name_length)
        part->follows_name = slice_equal_nocase(name_of(field), SLICE("name"));
    bool marks_encoding = c == '*' || (c == '?' && !field->name_length);
    part->is_override |= names_method(name_of(field)) || (part->follows_name && marks_encoding);
    /* PHP joins a line that has no colon to the one before it. */
    if (!ends_line)
        begin_name(field);
}

/* No server's head ends later than this one: at CRLF CRLF, after a line beside the delimiter's. */
static void read_part_head(struct form_reader *reader, char c)
{
    struct form_multipart *part = &reader->multipart;
    read_head_word(part, c);
    part->has_bare_line_feed |= c == '\n' && (part->last_bytes & 0xff) != '\r';
    part->last_bytes = part->last_bytes << 8 | (unsigned char)c;
    part->lines += c == '\n' && part->lines < 3;
    bool is_blank = part->last_bytes == BLANK_LINE;
    /* Where servers could end the head in different places, the value is not known. */
    if (part->is_override && (part->has_bare_line_feed || (is_blank && part->lines < 3)))
        reader->found = METHODS_ALL;
    if (is_blank && part->lines == 3)
        part->place = part->is_override ? MULTIPART_OVERRIDE : MULTIPART_OTHER_CONTENT;
}

/* A part may have an encoding or a charset of its own, so all but a plain method is unreadable. */
static void end_part_value(struct form_reader *reader)
{
    struct form_multipart *part = &reader->multipart;
    if (part->field.word_length && !methods_is_known(word_of(&part->field)))
        reader->found = METHODS_ALL;
    end_word(reader, &part->field);
    part->is_override = false;
    part->place = MULTIPART_OTHER_CONTENT;
}

static void read_part_value(struct form_reader *reader, char c)
{
    struct form_field *field = &reader->multipart.field;
    if (ascii_is_letter(c))
        add_to_value(reader, field, c);
    else if (!ascii_is_one_of(c, " \t\r\n-"))
        reader->found = METHODS_ALL;
    else if (field->word_length || c == '-')
        end_part_value(reader);
}

static void read_part(struct form_reader *reader, struct slice bytes)
{
    const struct form_multipart *part = &reader->multipart;
    for (size_t i = 0; i < bytes.length && part->place != MULTIPART_OTHER_CONTENT; i++)
        (part->place == MULTIPART_HEAD ? read_part_head : read_part_value)(reader, bytes.data[i]);
}

/* How many of `bytes` there are up to the end of the next delimiter; 0 if none ends in them. */
static size_t find_delimiter(struct form_multipart *part, struct slice bytes)
{
    const struct slice delimiter = {part->delimiter, part->delimiter_length};
    size_t kept = part->tail_length;
    struct slice start = slice_take(bytes, delimiter.length - 1);
    slice_copy(part->tail + kept, start);
    struct slice seam = {part->tail, kept + start.length};
    part->tail_length = 0;
    size_t at = slice_find(seam, delimiter);
    if (at < seam.length)
        return at + delimiter.length - kept;
    at = slice_find(bytes, delimiter);
    if (at < bytes.length)
        return at + delimiter.length;

    struct slice last = bytes.length > start.length ? bytes : seam;
    part->tail_length = slice_take(last, delimiter.length - 1).length;
    memmove(part->tail, last.data + last.length - part->tail_length, part->tail_length);
    return 0;
}

/* A delimiter counts wherever it stands, so every part that a server sees begins at one. */
static void read_multipart(struct form_reader *reader, struct slice bytes)
{
    struct form_multipart *part = &reader->multipart;
    while (bytes.length) {
        size_t length = find_delimiter(part, bytes);
        read_part(reader, length ? slice_take(bytes, length) : bytes);
        if (!length)
            return;
        bytes = slice_drop(bytes, length);
        /* Within a head it may be none to the server, so the head goes on as it was. */
        if (part->place != MULTIPART_HEAD) {
            part->place = MULTIPART_HEAD;
            part->has_bare_line_feed = part->follows_name = false;
            begin_name(&part->field);
        }
        part->lines = 0;
    }
}

/* As much of the boundary as all servers agree on, which is nothing if it is given oddly. */
static struct slice find_boundary(struct slice type)
{
    struct slice rest = mentions_after(type, SLICE("; boundary="));
    if (!rest.data)
        rest = mentions_after(type, SLICE(";boundary="));
    if (!rest.data || mentions_after(type, SLICE("boundary")).data + 1 != rest.data ||
        slice_contains(rest, SLICE("=?")) || mentions_after(rest, SLICE("boundary=")).data ||
        mentions_after(slice_drop(rest, slice_find_byte(rest, ';')), SLICE("boundary")).data)
        return SLICE("");
    if (slice_starts_with(rest, SLICE("\"")))
        rest = slice_drop(rest, 1);
    size_t length = 0;
    while (length < rest.length && (ascii_is_alnum(rest.data[length]) ||
                                    ascii_is_one_of(rest.data[length], "-_.+=/:*~!#$&^|")))
        length++;
    return slice_take(rest, length);
}

/* In others, such as UTF-16 and EBCDIC, a server reads a name that is not there in ASCII. */
static bool has_plain_charset(struct slice type)
{
    static const char *const families[] = {"utf-8",  "utf8",        "us-ascii", "ascii", "iso-8859",
                                           "latin",  "windows-125", "cp125",    "euc-",  "gb",
                                           "shift_", "windows-31j", "big5",     "koi8"};
    while ((type = mentions_after(type, SLICE("charset"))).data) {
        while (type.length && ascii_is_one_of(type.data[0], " \t=\"'"))
            type = slice_drop(type, 1);
        size_t i = 0;
        while (i < COUNT_OF(families) && !slice_starts_with_nocase(type, slice_of(families[i])))
            i++;
        if (i == COUNT_OF(families))
            return false;
    }
    return true;
}

static void start_multipart(struct form_reader *reader, struct slice type)
{
    struct form_multipart *part = &reader->multipart;
    struct slice boundary = part->place == MULTIPART_OFF ? find_boundary(type) : SLICE("");
    boundary = slice_take(boundary, FORM_DELIMITER_MAX - 2);
    part->place = MULTIPART_OTHER_CONTENT;
    slice_copy(part->delimiter, SLICE("--"));
    slice_copy(part->delimiter + 2, boundary);
    part->delimiter_length = 2 + boundary.length;
    /* Rack reads a body for which it finds no boundary as a plain form. */
    if (!boundary.length)
        reader->urlencoded.place = URLENCODED_NAME;
}

bool form_reader_start(struct form_reader *reader, struct slice method,
                       const struct swap_message *message)
{
    *reader = (struct form_reader){0};
    size_t types = 0;
    bool is_plain = true;
    bool is_untyped = true;
    for (size_t i = 0; i < message->field_count; i++) {
        const struct field *field = &message->fields[i];
        if (!slot_names_alike(field->name, SLICE("Content-Type")))
            continue;
        if (!types++ && slice_equal_nocase(field->name, SLICE("Content-Type")))
            is_untyped = !field->value.length || ascii_is_one_of(field->value.data[0], ";,");
        else
            is_untyped = true;
        is_plain &= has_plain_charset(field->value);
        if (mentions_after(field->value, SLICE("urlencoded")).data)
            reader->urlencoded.place = URLENCODED_NAME;
        if (mentions_after(field->value, SLICE("/json")).data ||
            mentions_after(field->value, SLICE("+json")).data)
            reader->json.place = FORM_JSON_START;
        if (mentions_after(field->value, SLICE("multipart/")).data)
            start_multipart(reader, field->value);
    }
    /* Rack takes a POST with no type for a form. Of several types, a server may keep none. */
    if (is_untyped && slice_equal_nocase(method, SLICE("POST")))
        reader->urlencoded.place = URLENCODED_NAME;
    bool is_form = reader->urlencoded.place || reader->json.place || reader->multipart.place;
    if (is_form && !is_plain)
        reader->found = METHODS_ALL;
    return is_form;
}

void form_reader_feed(struct form_reader *reader, struct slice bytes)
{
    if (reader->found == METHODS_ALL)
        return;
    for (size_t i = 0; i < bytes.length && reader->urlencoded.place; i++)
        read_urlencoded(reader, bytes.data[i]);
    for (size_t i = 0; i < bytes.length && reader->json.place; i++)
        read_json(reader, bytes.data[i]);
    if (reader->multipart.place)
        read_multipart(reader, bytes);

    /* The sender may stop here, and a server may act on what it has. */
    const struct form_field *fields[] = {&reader->urlencoded.field, &reader->json.field,
                                         &reader->multipart.field};
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        if (fields[i]->word_length && methods_is_known(word_of(fields[i])))
            count_word(reader, fields[i]);
    }
}

void form_reader_finish(struct form_reader *reader)
{
    end_word(reader, &reader->urlencoded.field);
    end_word(reader, &reader->json.field);
    if (reader->multipart.place == MULTIPART_OVERRIDE)
        end_part_value(reader);
}

struct request_methods override_find_methods(struct slice own, const struct swap_message *message)
{
    struct request_methods methods = {.own = own};
    for (size_t i = 0; i < message->field_count; i++) {
        if (is_among(message->fields[i].name, method_headers))
            methods_add_overrides(&methods, message->fields[i].value);
    }
    struct slice query = message->target;
    slice_cut(&query, '?');
    if (!query.length)
        return methods;
    struct form_reader reader = {.urlencoded.place = URLENCODED_NAME};
    form_reader_feed(&reader, query);
    form_reader_finish(&reader);
    methods.overrides |= reader.found;
    return methods;
}

bool override_replaces_path(const struct swap_message *message)
{
    for (size_t i = 0; i < message->field_count; i++) {
        if (is_among(message->fields[i].name, path_headers))
            return true;
    }
    return false;
}

bool override_is_header(struct slice name)
{
    return is_among(name, method_headers) || is_among(name, path_headers);
}

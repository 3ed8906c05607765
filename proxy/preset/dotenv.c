#include "proxy/preset/dotenv.h"

#include "proxy/base/file.h"
#include "tokenizer/base/ascii.h"

static bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

static struct slice skip_blanks(struct slice text)
{
    while (text.length && is_blank(text.data[0]))
        text = slice_drop(text, 1);
    return text;
}

static bool ends_line(struct slice rest)
{
    rest = skip_blanks(rest);
    return !rest.length || ascii_is_one_of(rest.data[0], "#\n");
}

static struct slice take(struct slice *rest, size_t count)
{
    struct slice taken = slice_take(*rest, count);
    *rest = slice_drop(*rest, count);
    return taken;
}

static struct slice take_name(struct slice *rest)
{
    size_t length = 0;
    while (length < rest->length &&
           (ascii_is_alnum(rest->data[length]) || ascii_is_one_of(rest->data[length], "_.-")))
        length++;
    struct slice name = take(rest, length);
    *rest = skip_blanks(*rest);
    return name;
}

static bool read_name(struct slice *rest, struct dotenv_entry *entry, struct error *error)
{
    /* Shells write these before a name when they list their variables. */
    static const char *const keywords[] = {"export", "declare", "typeset", "readonly",
                                           "-x",     "-rx",     "-gx",     NULL};
    do
        entry->name = take_name(rest);
    while (slice_is_among_nocase(entry->name, keywords) && !slice_starts_with(*rest, SLICE("=")));
    if (entry->name.length && slice_starts_with(*rest, SLICE(": ")))
        return error_set(error, "expected NAME=VALUE, but a colon follows the name, as in YAML");
    if (entry->name.length && ends_line(*rest))
        return error_set(error, "expected NAME=VALUE, but this is one word: a name with no value, "
                                "or the rest of a value of several lines, which needs quotes");
    if (!entry->name.length || !slice_starts_with(*rest, SLICE("=")))
        return error_set(error, "expected NAME=VALUE, or # before a comment; a value of several "
                                "lines needs quotes");
    *rest = slice_drop(*rest, 1);
    struct slice value = skip_blanks(*rest);
    if (!slice_starts_with(value, SLICE("#")))
        *rest = value;
    return true;
}

/* The length of what stands for a quote within single quotes, or 0. Shells use the last two. */
static size_t escaped_quote(struct slice text)
{
    const struct slice forms[] = {SLICE("\\'"), SLICE("'\\''"), SLICE("'\"'\"'")};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (slice_starts_with(text, forms[i]))
            return forms[i].length;
    }
    return 0;
}

static bool is_windows_path(struct slice text)
{
    return slice_starts_with(slice_drop(text, 1), SLICE(":\\")) ||
           slice_starts_with(text, SLICE("\\\\")) || slice_starts_with(text, SLICE(".\\"));
}

/* `text` follows the opening quote. Returns its length if the quote is never closed. */
static size_t find_closing(struct slice text, char quote)
{
    size_t first = slice_find_byte(text, quote);
    /* There a final backslash escapes nothing, and the next lines must not be taken for its text.
     */
    bool is_literal = quote != '"' || is_windows_path(text);
    if (quote == '`' || (is_literal && ends_line(slice_drop(text, first + 1))))
        return first;
    for (size_t end = 0, escape; end < text.length; end += escape ? escape : 1) {
        if (quote == '"')
            escape = text.data[end] == '\\' ? 2 : 0;
        else
            escape = escaped_quote(slice_drop(text, end));
        if (!escape && text.data[end] == quote)
            return end;
    }
    return text.length;
}

static bool read_quoted(struct slice *rest, struct dotenv_entry *entry, struct error *error)
{
    struct slice text = slice_drop(*rest, 1);
    entry->value = slice_take(text, find_closing(text, rest->data[0]));
    if (entry->value.length == text.length)
        return error_set(error, "the quote is never closed, or a backslash escapes the last one");
    entry->written = take(rest, entry->value.length + 2);
    return ends_line(*rest) ||
           error_set(error, "text follows the closing quote; a quote is missing, or one within the "
                            "value needs a backslash before it");
}

static bool read_bare(struct slice *rest, struct dotenv_entry *entry, struct error *error)
{
    struct slice line = slice_take(*rest, slice_find_byte(*rest, '\n'));
    size_t end = 0;
    for (size_t i = 0; i < line.length; i++) {
        if (line.data[i] == '#' && i && is_blank(line.data[i - 1]))
            break;
        end = is_blank(line.data[i]) ? end : i + 1;
    }
    entry->written = entry->value = take(rest, end);
    return !slice_ends_with(entry->value, SLICE("\\")) ||
           error_set(error, "a final backslash may or may not continue the line; use quotes");
}

bool dotenv_read(struct dotenv_reader *reader, struct dotenv_entry *entry, struct error *error)
{
    *entry = (struct dotenv_entry){.line = reader->line};
    struct slice rest = skip_blanks(reader->rest);
    bool assigns = !ends_line(rest);
    if (assigns && !read_name(&rest, entry, error))
        return error_prefix(error, "line %zu", entry->line);
    entry->lead = slice_take(reader->rest, reader->rest.length - rest.length);
    bool is_quoted = rest.length && ascii_is_one_of(rest.data[0], "\"'`");
    if (assigns && !(is_quoted ? read_quoted(&rest, entry, error) : read_bare(&rest, entry, error)))
        return error_prefix(error, "line %zu", entry->line);
    entry->tail = slice_cut(&rest, '\n');
    reader->line += text_file_line(entry->written, entry->written.length);
    reader->rest = rest;
    return true;
}

static bool has_any(struct slice text, const char *set)
{
    for (size_t i = 0; i < text.length; i++) {
        if (ascii_is_one_of(text.data[i], set))
            return true;
    }
    return false;
}

void dotenv_unescape(struct buffer *out, const struct dotenv_entry *entry)
{
    struct slice quote = slice_take(entry->written, 1);
    for (struct slice rest = entry->value; rest.length;) {
        char c = rest.data[0];
        size_t length = slice_equal(quote, SLICE("'")) ? escaped_quote(rest) : 0;
        if (length) {
            c = '\'';
        } else if (slice_equal(quote, SLICE("\"")) && c == '\\' && rest.length > 1 &&
                   ascii_is_one_of(rest.data[1], "nr\"\\$`")) {
            length = 2;
            c = (char)(rest.data[1] == 'n' ? '\n' : rest.data[1] == 'r' ? '\r' : rest.data[1]);
        }
        buffer_append_byte(out, c);
        rest = slice_drop(rest, length ? length : 1);
    }
}

const char *dotenv_ambiguity(const struct dotenv_entry *entry)
{
    struct slice value = entry->value;
    for (size_t i = 0; i < value.length; i++) {
        if ((unsigned char)value.data[i] > '~')
            return "it has characters beyond ASCII, such as curly quotes or a no-break space";
    }
    if (slice_starts_with(entry->written, SLICE("'")))
        return has_any(value, "'") ? "programs differ on an escaped quote in single quotes" : NULL;
    if (slice_starts_with(entry->written, SLICE("`")) || has_any(value, "$`\\"))
        return "some programs expand $, ` and \\; write the value itself, in single quotes";
    if (slice_starts_with(entry->written, SLICE("\"")))
        return NULL;
    /* Fly.io prints its tokens with this word before them, and people paste them so. */
    const struct slice fly = SLICE("FlyV1 ");
    if (has_any(slice_drop(value, slice_starts_with(value, fly) ? fly.length : 0),
                " \t#;&|<>()\"'"))
        return "a space, a quote or one of #;&|<>() may or may not end it; put it in single quotes";
    return NULL;
}

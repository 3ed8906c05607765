#include "proxy/preset/dotenv.h"

#include "proxy/store/text_file.h"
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
    entry->name = take_name(rest);
    if (slice_equal(entry->name, SLICE("export")) && !slice_starts_with(*rest, SLICE("=")))
        entry->name = take_name(rest);
    if (!entry->name.length || !slice_starts_with(*rest, SLICE("=")))
        return error_set(error, "expected NAME=VALUE, or # before a comment; a value of several "
                                "lines needs quotes");
    *rest = slice_drop(*rest, 1);
    struct slice value = skip_blanks(*rest);
    if (!slice_starts_with(value, SLICE("#")))
        *rest = value;
    return true;
}

static bool read_quoted(struct slice *rest, struct dotenv_entry *entry, struct error *error)
{
    char quote = rest->data[0];
    size_t end = 1;
    while (end < rest->length && rest->data[end] != quote)
        end += quote == '"' && rest->data[end] == '\\' ? 2 : 1;
    if (end >= rest->length)
        return error_set(error, "the quote is never closed");
    entry->written = take(rest, end + 1);
    entry->value = slice_drop(slice_take(entry->written, end), 1);
    struct slice after = skip_blanks(*rest);
    return !after.length || ascii_is_one_of(after.data[0], "#\n") ||
           error_set(error, "text follows the closing quote; is a quote missing?");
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

static bool read_value(struct slice *rest, struct dotenv_entry *entry, struct error *error)
{
    bool quoted = rest->length && ascii_is_one_of(rest->data[0], "\"'`");
    return quoted ? read_quoted(rest, entry, error) : read_bare(rest, entry, error);
}

bool dotenv_read(struct dotenv_reader *reader, struct dotenv_entry *entry, struct error *error)
{
    *entry = (struct dotenv_entry){.line = reader->line};
    struct slice rest = skip_blanks(reader->rest);
    bool assigns = rest.length && !ascii_is_one_of(rest.data[0], "#\n");
    if (assigns && !read_name(&rest, entry, error))
        return error_prefix(error, "line %zu", entry->line);
    entry->lead = slice_take(reader->rest, reader->rest.length - rest.length);
    if (assigns && !read_value(&rest, entry, error))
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

const char *dotenv_doubt(const struct dotenv_entry *entry)
{
    struct slice value = entry->value;
    for (size_t i = 0; i < value.length; i++) {
        if ((unsigned char)value.data[i] > '~')
            return "it has characters beyond ASCII, such as curly quotes or a no-break space";
    }
    if (slice_starts_with(entry->written, SLICE("'")))
        return NULL;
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

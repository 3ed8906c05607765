#include "proxy/policy/model/path.h"

#include <string.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"

static bool reads_one_way(struct slice text)
{
    return !slice_contains(text, SLICE("%")) && !slice_contains(text, SLICE(";"));
}

/* The case of an escape's digits means nothing (RFC 3986 section 6.2.2.1). */
static void append_as_sent(struct buffer *out, struct slice text)
{
    for (size_t i = 0; i < text.length; i++) {
        bool is_digit = (i >= 1 && text.data[i - 1] == '%') || (i >= 2 && text.data[i - 2] == '%');
        buffer_append_byte(out, (char)(is_digit ? ascii_lower(text.data[i]) : text.data[i]));
    }
}

static void append_segment(struct buffer *out, struct slice segment, enum path_reading reading)
{
    if (reading == PATH_WITHOUT_PARAMETERS)
        segment = slice_cut(&segment, ';');
    if (reading != PATH_DECODED_TWICE) {
        /* No path that is matched holds a NUL, so one can stand for a slash within a segment. */
        size_t start = buffer_length(out);
        percent_decode(out, segment);
        for (size_t i = start; reading == PATH_SEGMENTS_DECODED && i < buffer_length(out); i++) {
            if (buffer_bytes(out)[i] == '/')
                buffer_bytes(out)[i] = '\0';
        }
        return;
    }
    SCOPED(buffer_release) struct buffer once = BUFFER_UP_TO(segment.length);
    percent_decode(&once, segment);
    percent_decode(out, buffer_view(&once));
    out->failed |= once.failed;
}

static void merge_slashes(struct buffer *text)
{
    char *bytes = buffer_bytes(text);
    size_t kept = 0;
    for (size_t i = 0; i < buffer_length(text); i++) {
        if (bytes[i] != '/' || !kept || bytes[kept - 1] != '/')
            bytes[kept++] = bytes[i];
    }
    buffer_truncate(text, kept);
}

static void append_segments(struct buffer *out, struct slice text, enum path_reading reading)
{
    while (text.length) {
        size_t end = slice_find_byte(text, '/');
        append_segment(out, slice_take(text, end), reading);
        if (end < text.length)
            buffer_append_byte(out, '/');
        text = slice_drop(text, end + 1);
    }
    merge_slashes(out);
}

static void append_parsed_twice(struct buffer *out, struct slice text)
{
    SCOPED(buffer_release) struct buffer once = BUFFER_UP_TO(text.length);
    percent_decode(&once, text);
    struct slice rest = buffer_view(&once);
    rest = slice_cut(&rest, '?');
    append_segments(out, slice_cut(&rest, '#'), PATH_WITHOUT_PARAMETERS);
    out->failed |= once.failed;
}

/* No reading is longer than its text. */
static struct buffer read_as(struct slice text, enum path_reading reading)
{
    struct buffer out = BUFFER_UP_TO(text.length);
    if (reading == PATH_AS_SENT)
        append_as_sent(&out, text);
    else if (reading == PATH_PARSED_TWICE)
        append_parsed_twice(&out, text);
    else
        append_segments(&out, text, reading);
    return out;
}

/* Servlet containers drop parameters, and Windows drops spaces, before they look for dots. */
static bool has_dot_segment(struct slice path)
{
    while (path.length) {
        struct slice segment = slice_cut(&path, '/');
        segment = slice_trim(slice_cut(&segment, ';'));
        if (slice_equal(segment, SLICE(".")) || slice_equal(segment, SLICE("..")))
            return true;
    }
    return false;
}

/* 0xc0 and 0xc1 start overlong UTF-8 for ASCII, and `%u002e` is another old spelling of a dot. */
static bool has_odd_spelling(struct slice path)
{
    for (size_t i = 0; i < path.length; i++) {
        if (!path.data[i] || ascii_is_one_of(path.data[i], "\\\xc0\xc1") ||
            slice_starts_with_nocase(slice_drop(path, i), SLICE("%u00")))
            return true;
    }
    return false;
}

/* How many bytes of `text` spell its first character, if that is white space or a control. */
static size_t blank_length(struct slice text, bool or_dot)
{
    bool is_escape = text.length >= 3 && text.data[0] == '%';
    char c = text.data[0];
    if (is_escape && !hex_decode(&c, 1, slice_take(slice_drop(text, 1), 2)))
        return 0;
    /* A NUL stands for an escaped slash. */
    if (!c || !(c == ' ' || ascii_is_control(c) || (or_dot && c == '.')))
        return 0;
    return is_escape ? 3 : 1;
}

/* Windows drops the final dots and spaces of a name, and some routers trim each segment. */
static struct slice without_padding(struct slice segment)
{
    for (size_t length; segment.length && (length = blank_length(segment, false));)
        segment = slice_drop(segment, length);
    while (segment.length) {
        if (segment.length >= 3 && blank_length(slice_drop(segment, segment.length - 3), true) == 3)
            segment.length -= 3;
        else if (blank_length(slice_drop(segment, segment.length - 1), true))
            segment.length--;
        else
            break;
    }
    return segment;
}

static struct buffer unpad(struct slice text)
{
    struct buffer out = BUFFER_UP_TO(text.length + 1);
    bool is_padded = false;
    for (struct slice rest = text; rest.length && !is_padded;) {
        struct slice segment = slice_cut(&rest, '/');
        is_padded = without_padding(segment).length < segment.length;
    }
    while (is_padded && text.length) {
        buffer_append(&out, without_padding(slice_cut(&text, '/')));
        buffer_append_byte(&out, '/');
    }
    merge_slashes(&out);
    return out;
}

void path_release(struct path *path)
{
    for (size_t i = 0; i < path->reading_count; i++) {
        buffer_release(&path->readings[i]);
        buffer_release(&path->unpadded[i]);
    }
}

bool path_is_ambiguous(struct path *path)
{
    if (path->examined)
        return path->ambiguous;
    path->examined = true;
    path->reading_count = reads_one_way(path->sent) ? 1 : PATH_READINGS;
    path->ambiguous = path->overridden || slice_contains(path->sent, SLICE("//")) ||
                      slice_contains(path->sent, SLICE("#"));
    for (size_t i = 0; i < path->reading_count; i++) {
        path->readings[i] = read_as(path->sent, (enum path_reading)i);
        struct slice text = buffer_view(&path->readings[i]);
        path->unpadded[i] = unpad(text);
        path->ambiguous |=
            path->readings[i].failed || path->unpadded[i].failed ||
            (i != PATH_SEGMENTS_DECODED && (has_dot_segment(text) || has_odd_spelling(text)));
    }
    return path->ambiguous;
}

static size_t index_of(struct path *path, enum path_reading reading)
{
    (void)path_is_ambiguous(path); /* which works the readings out */
    return reading < path->reading_count ? reading : PATH_AS_SENT;
}

struct slice path_read(struct path *path, enum path_reading reading)
{
    return buffer_view(&path->readings[index_of(path, reading)]);
}

enum breadth {
    BREADTH_EXACT,
    BREADTH_WRITTEN,
    BREADTH_ENDPOINT,
    BREADTH_TREE,
};

struct ending {
    struct slice text;   /* without a final slash */
    size_t last_segment; /* where it begins */
    enum breadth breadth;
};

/* Whether what follows the first `length` bytes leaves the path at, or below, what they name. */
static bool is_boundary(const void *context, size_t length)
{
    const struct ending *ending = context;
    if (length >= ending->text.length)
        return true;
    const char *rest = ending->text.data + length;
    if (length >= ending->last_segment)
        return rest[0] == '.';
    /* /repo.git/HEAD and /admin.php/users lie below /repo and /admin. /v1.1/x is not below /v1. */
    return ending->breadth == BREADTH_TREE &&
           (rest[0] == '/' || (rest[0] == '.' && ascii_is_letter(rest[1])));
}

static size_t find_last_segment(struct slice text)
{
    while (text.length && text.data[text.length - 1] != '/')
        text.length--;
    return text.length;
}

/* The handler of /messages.json is that of /messages too. `*.json` is a kind of file, though. */
static struct slice without_format(struct slice glob)
{
    static const char *const formats[] = {".json", ".xml"};
    struct slice name = slice_drop(glob, find_last_segment(glob));
    size_t dot = slice_find_byte(name, '.');
    for (size_t i = 0; dot && i < COUNT_OF(formats); i++) {
        if (slice_equal_nocase(slice_drop(name, dot), slice_of(formats[i])) &&
            !slice_contains(name, SLICE("*")))
            return slice_take(glob, glob.length - name.length + dot);
    }
    return glob;
}

static bool matches_broadly(struct slice glob, struct slice text, enum breadth breadth)
{
    if (slice_ends_with(text, SLICE("/")))
        text.length--;
    struct ending ending = {text, find_last_segment(text), breadth};
    if (glob_matches_start(glob, text, is_boundary, &ending))
        return true;
    /* Hosts of git serve a repository with and without .git, and `.*` may be from a regex. */
    static const char *const optional[] = {".git", ".*"};
    for (size_t i = 0; i < COUNT_OF(optional); i++) {
        struct slice name = slice_take(glob, glob.length - strlen(optional[i]));
        if (slice_ends_with(glob, slice_of(optional[i])) && !slice_ends_with(name, SLICE("*")) &&
            !slice_ends_with(name, SLICE("/")))
            return glob_matches_start(name, text, is_boundary, &ending);
    }
    struct slice stem = without_format(glob);
    ending.breadth = BREADTH_ENDPOINT;
    return stem.length < glob.length && glob_matches_start(stem, text, is_boundary, &ending);
}

static bool matches_as_written(struct slice glob, struct slice text)
{
    if (glob_matches(glob, text, true))
        return true;
    text.length -= slice_ends_with(text, SLICE("/"));
    if (slice_ends_with(glob, SLICE("/**")))
        glob.length -= strlen("**");
    glob.length -= slice_ends_with(glob, SLICE("/"));
    return glob_matches(glob, text, true);
}

/* The glob is read in the same way as the path, so that an escape in both means the same. */
static enum match match_reading(struct path *path, enum path_reading reading, struct slice glob,
                                enum breadth breadth)
{
    SCOPED(buffer_release) struct buffer read = {0};
    if (!reads_one_way(glob)) {
        read = read_as(glob, reading);
        glob = buffer_view(&read);
    }
    if (read.failed)
        return MATCH_AMBIGUOUS;
    struct slice text = path_read(path, reading);
    if (breadth == BREADTH_WRITTEN)
        return matches_as_written(glob, text) ? MATCH_YES : MATCH_NO;
    struct slice unpadded = buffer_view(&path->unpadded[index_of(path, reading)]);
    bool matches = breadth == BREADTH_EXACT
                       ? glob_matches(glob, text, false)
                       : matches_broadly(glob, text, breadth) ||
                             (unpadded.length && matches_broadly(glob, unpadded, breadth));
    return matches ? MATCH_YES : MATCH_NO;
}

static enum match match_readings(struct path *path, struct slice glob, enum breadth breadth)
{
    if (!glob.length)
        return MATCH_YES;
    if (path_is_ambiguous(path))
        return MATCH_AMBIGUOUS;
    size_t count = reads_one_way(glob) ? path->reading_count : PATH_READINGS;
    enum match match = match_reading(path, PATH_AS_SENT, glob, breadth);
    for (size_t i = 1; i < count; i++) {
        if (match_reading(path, (enum path_reading)i, glob, breadth) != match)
            return MATCH_AMBIGUOUS;
    }
    return match;
}

/* Of the brackets that `text` starts with, which may nest; 0 if they do not close. */
static size_t bracketed_length(struct slice text)
{
    size_t depth = 0;
    for (size_t i = 0; i < text.length; i++) {
        depth += ascii_is_one_of(text.data[i], "{<[");
        if (!depth)
            break;
        if (ascii_is_one_of(text.data[i], "}>]") && !--depth)
            return i + 1;
    }
    return 0;
}

/* Of a variable at that place, as references and shells write them; else 0. */
static size_t variable_length(struct slice glob, size_t at)
{
    struct slice rest = slice_drop(glob, at);
    if (slice_starts_with(slice_drop(glob, at ? at - 1 : 0), SLICE("/:")) && rest.data[0] == ':') {
        size_t length = slice_find_byte(rest, '/');
        return length > 1 ? length : 0;
    }
    if (rest.data[0] != '$') {
        /* A regular expression's [0-9]+ says the same. */
        size_t length = bracketed_length(rest);
        return length + (length && slice_starts_with(slice_drop(rest, length - 1), SLICE("]+")));
    }
    /* In capitals only, since /$batch is a real path. */
    size_t name = bracketed_length(slice_drop(rest, 1));
    while (name + 1 < rest.length &&
           (ascii_is_one_of(rest.data[name + 1], "ABCDEFGHIJKLMNOPQRSTUVWXYZ_") ||
            (name && ascii_is_digit(rest.data[name + 1]))))
        name++;
    return name ? name + 1 : 0;
}

/* It is never longer than the variable. `after` is the rest of the glob. */
static struct slice wildcard_for(struct slice variable, struct slice after)
{
    /* Google's references give the glob, as in {name=projects/ID}. */
    size_t equals = slice_find_byte(variable, '=');
    if (variable.data[0] == '{' && equals + 2 < variable.length)
        return slice_drop(slice_take(variable, variable.length - 1), equals + 1);
    /* RFC 6570 section 3.2.6: a final {/id} is the path itself, or one below it. */
    if (slice_starts_with(variable, SLICE("{/")) && (!after.length || after.data[0] == '{'))
        return SLICE("");
    static const char *const marks_of_many[] = {"{/",  "{+", "+}",     "*",
                                                "...", ".+", "<path:", ":path}"};
    for (size_t i = 0; i < COUNT_OF(marks_of_many); i++) {
        if (slice_contains(variable, slice_of(marks_of_many[i])))
            return SLICE("**");
    }
    return SLICE("*");
}

struct slice path_fill_variables(struct slice glob, char space[static GLOB_LENGTH_MAX])
{
    size_t length = 0;
    glob = slice_take(glob, GLOB_LENGTH_MAX);
    for (size_t at = 0; at < glob.length;) {
        size_t taken = variable_length(glob, at);
        struct slice part = slice_take(slice_drop(glob, at), taken ? taken : 1);
        at += part.length;
        if (taken)
            part = wildcard_for(part, slice_drop(glob, at));
        /* Two variables side by side still stay within their segment. */
        if (taken && length && space[length - 1] == '*' && slice_equal(part, SLICE("*")))
            continue;
        slice_copy(space + length, part);
        length += part.length;
    }
    return (struct slice){space, length};
}

/* The glob counts as it is written too, so that this covers all that a narrow match does. */
static enum match match_broadly(struct path *path, struct slice glob, enum breadth breadth)
{
    enum match match = match_readings(path, glob, breadth);
    struct slice rest = glob;
    if (match == MATCH_YES || slice_cut_at_any(&rest, "{<[:$").length == glob.length)
        return match;
    char space[GLOB_LENGTH_MAX];
    struct slice plain = path_fill_variables(glob, space);
    enum match filled = slice_equal(plain, glob) ? match : match_readings(path, plain, breadth);
    return filled > match ? filled : match;
}

enum match path_match(struct path *path, struct slice glob, bool broadly)
{
    return broadly ? match_broadly(path, glob, BREADTH_TREE)
                   : match_readings(path, glob, BREADTH_EXACT);
}

enum match path_match_endpoint(struct path *path, struct slice glob)
{
    return match_broadly(path, glob, BREADTH_ENDPOINT);
}

enum match path_match_written(struct path *path, struct slice glob)
{
    return match_readings(path, glob, BREADTH_WRITTEN);
}

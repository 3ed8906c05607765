#include "proxy/policy/path.h"

#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/glob.h"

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

/* Decodes `text` and appends it, with `slash` for each slash that had been escaped. */
static void append_decoded(struct buffer *out, struct slice text, char slash)
{
    size_t start = buffer_length(out);
    percent_decode(out, text);
    for (size_t i = start; i < buffer_length(out); i++) {
        if (buffer_bytes(out)[i] == '/')
            buffer_bytes(out)[i] = slash;
    }
}

static void append_segment(struct buffer *out, struct slice segment, enum path_reading reading)
{
    if (reading == PATH_WITHOUT_PARAMETERS)
        segment = slice_cut(&segment, ';');
    if (reading != PATH_DECODED_TWICE) {
        /* No path that is matched holds a NUL, so one can stand for a slash within a segment. */
        append_decoded(out, segment, reading == PATH_SEGMENTS_DECODED ? '\0' : '/');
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

/* No reading is longer than its text; the one spare byte is for a final slash. */
static struct buffer read_as(struct slice text, enum path_reading reading)
{
    struct buffer out = BUFFER_UP_TO(text.length + 1);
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

static void examine(struct path *path)
{
    path->examined = true;
    path->reading_count = reads_one_way(path->sent) ? 1 : PATH_READINGS;
    path->ambiguous = path->overridden || slice_contains(path->sent, SLICE("//"));
    for (size_t i = 0; i < path->reading_count; i++) {
        path->readings[i] = read_as(path->sent, (enum path_reading)i);
        struct slice text = buffer_view(&path->readings[i]);
        path->ambiguous |=
            path->readings[i].failed ||
            (i != PATH_SEGMENTS_DECODED && (has_dot_segment(text) || has_odd_spelling(text)));
    }
}

void path_release(struct path *path)
{
    for (size_t i = 0; i < path->reading_count; i++)
        buffer_release(&path->readings[i]);
}

bool path_is_ambiguous(struct path *path)
{
    if (!path->examined)
        examine(path);
    return path->ambiguous;
}

static struct buffer *reading_of(struct path *path, enum path_reading reading)
{
    if (!path->examined)
        examine(path);
    return &path->readings[reading < path->reading_count ? reading : PATH_AS_SENT];
}

struct slice path_read(struct path *path, enum path_reading reading)
{
    return buffer_view(reading_of(path, reading));
}

static enum match match_text(struct slice glob, struct buffer *path, bool broadly)
{
    struct slice text = buffer_view(path);
    if (glob_matches(glob, text, broadly))
        return MATCH_YES;
    if (!broadly)
        return MATCH_NO;
    if (slice_ends_with(text, SLICE("/")))
        return glob_matches(glob, slice_take(text, text.length - 1), true) ? MATCH_YES : MATCH_NO;

    buffer_append_byte(path, '/');
    bool matches = glob_matches(glob, buffer_view(path), true);
    buffer_truncate(path, text.length);
    if (path->failed)
        return MATCH_AMBIGUOUS;
    return matches ? MATCH_YES : MATCH_NO;
}

/* The glob is read in the same way as the path, so that an escape in both means the same. */
static enum match match_reading(struct path *path, enum path_reading reading, struct slice glob,
                                bool broadly)
{
    if (reads_one_way(glob))
        return match_text(glob, reading_of(path, reading), broadly);
    SCOPED(buffer_release) struct buffer read = read_as(glob, reading);
    if (read.failed)
        return MATCH_AMBIGUOUS;
    return match_text(buffer_view(&read), reading_of(path, reading), broadly);
}

enum match path_match(struct path *path, struct slice glob, bool broadly)
{
    if (!glob.length)
        return MATCH_YES;
    if (path_is_ambiguous(path))
        return MATCH_AMBIGUOUS;
    size_t count = reads_one_way(glob) ? path->reading_count : PATH_READINGS;
    enum match match = match_reading(path, PATH_AS_SENT, glob, broadly);
    for (size_t i = 1; i < count; i++) {
        if (match_reading(path, (enum path_reading)i, glob, broadly) != match)
            return MATCH_AMBIGUOUS;
    }
    return match;
}

#include "proxy/base/text_file.h"

#include <iconv.h>

#include "proxy/base/file.h"

enum {
    UTF8_CHARACTER_MAX = 4
};

/* Windows PowerShell's `>` writes UTF-16. The byte order mark tells iconv which kind. */
static bool convert_utf16(struct buffer *in, struct buffer *out)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return false;
    char *rest = buffer_bytes(in);
    size_t left = buffer_length(in);
    for (size_t before = 0; left && left != before;) {
        char character[UTF8_CHARACTER_MAX];
        char *end = character;
        size_t room = sizeof character;
        before = left;
        (void)iconv(converter, &rest, &left, &end, &room);
        buffer_append(out, (struct slice){character, sizeof character - room});
    }
    iconv_close(converter);
    return !left;
}

static void unify_line_ends(struct buffer *text)
{
    char *bytes = buffer_bytes(text);
    size_t length = buffer_length(text);
    size_t kept = 0;
    for (size_t i = 0; i < length; i++) {
        if (bytes[i] != '\r')
            bytes[kept++] = bytes[i];
        else if (i + 1 == length || bytes[i + 1] != '\n')
            bytes[kept++] = '\n';
    }
    buffer_truncate(text, kept);
}

bool text_file_read(int fd, const char *name, struct buffer *out, struct error *error)
{
    SCOPED(buffer_release) struct buffer raw = BUFFER_UP_TO(out->limit);
    if (!file_read(fd, name, &raw, error))
        return false;
    struct slice bytes = buffer_view(&raw);
    bool decoded = true;
    if (slice_starts_with(bytes, SLICE("\xff\xfe")) || slice_starts_with(bytes, SLICE("\xfe\xff")))
        decoded = convert_utf16(&raw, out);
    else
        buffer_append(out, bytes);
    if (raw.failed || out->failed)
        return error_set(error, "%s is too long: the limit is %zu KiB", name, out->limit / 1024);

    const struct slice mark = SLICE("\xef\xbb\xbf");
    while (slice_starts_with(buffer_view(out), mark))
        buffer_drain(out, mark.length);
    if (!decoded || slice_contains(buffer_view(out), SLICE("\0")))
        return error_set(error, "%s is not text; save it as UTF-8", name);
    unify_line_ends(out);
    return true;
}

size_t text_file_line(struct slice text, size_t offset)
{
    size_t line = 1;
    for (size_t i = 0; i < offset && i < text.length; i++)
        line += text.data[i] == '\n';
    return line;
}

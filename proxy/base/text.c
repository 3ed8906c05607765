#include "proxy/base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"

enum {
    ANNOUNCED_MAX = 800,
    NOTICE_MAX = 2048,
    ESCAPE_GROWTH = 4
};

/* Spaces and joiners of no width, and tags: a whole message can hide in them. */
static bool is_invisible(uint32_t code)
{
    return (code >= 0x200b && code <= 0x200d) || (code >= 0x2060 && code <= 0x2064) ||
           code == 0xfeff || (code >= 0xe0000 && code <= 0xe01ef);
}

void text_append_printable(struct buffer *out, struct slice text)
{
    while (text.length) {
        uint32_t code = 0;
        size_t size = utf8_decode(text, &code);
        if (size && utf8_is_printable(code) && !is_invisible(code)) {
            buffer_append(out, slice_take(text, size));
        } else {
            buffer_printf(out, "\\x%02x", (unsigned char)text.data[0]);
            size = 1;
        }
        text = slice_drop(text, size);
    }
}

void text_append_printable_lines(struct buffer *out, struct slice text)
{
    while (text.length) {
        size_t end = slice_find_byte(text, '\n');
        text_append_printable(out, slice_take(text, end));
        buffer_append_text(out, end < text.length ? "\n" : "");
        text = slice_drop(text, end + 1);
    }
}

/* An escape is longer than its byte, and so does not fit. */
bool text_is_printable(struct slice text)
{
    SCOPED(buffer_release) struct buffer shown = BUFFER_UP_TO(text.length);
    text_append_printable(&shown, text);
    return !shown.failed;
}

static bool is_bare_word(struct slice text)
{
    for (size_t i = 0; i < text.length; i++) {
        if (!ascii_is_alnum(text.data[i]) && !ascii_is_one_of(text.data[i], "-_./:,@+%"))
            return false;
    }
    return text.length > 0;
}

void text_append_shell_word(struct buffer *out, struct slice text)
{
    if (is_bare_word(text)) {
        buffer_append(out, text);
        return;
    }
    buffer_append_byte(out, '\'');
    for (size_t i = 0; i < text.length; i++) {
        if (text.data[i] == '\'')
            buffer_append_text(out, "'\\''");
        else
            buffer_append_byte(out, text.data[i]);
    }
    buffer_append_byte(out, '\'');
}

void text_notice(const char *format, ...)
{
    char message[NOTICE_MAX];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    SCOPED(buffer_release) struct buffer line = BUFFER_UP_TO(sizeof message * ESCAPE_GROWTH);
    text_append_printable(&line, slice_of(message));
    (void)fprintf(stderr, "coatcheck: %s\n", buffer_string(&line));
}

bool text_equal(const char *a, const char *b)
{
    return slice_equal(slice_of(a), slice_of(b));
}

int text_order(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

bool text_is_visible(struct slice text)
{
    for (size_t i = 0; i < text.length; i++) {
        if (text.data[i] <= ' ' || text.data[i] > '~')
            return false;
    }
    return true;
}

void text_notice_list(const struct text_list *list, const char *format, ...)
{
    char what[ANNOUNCED_MAX];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    SCOPED(buffer_release) struct buffer items = BUFFER_UP_TO(3 * ANNOUNCED_MAX);
    size_t count = 0;
    for (; count < list->count && buffer_length(&items) < ANNOUNCED_MAX; count++)
        buffer_printf(&items, "%s%.*s", count ? ", " : "", ANNOUNCED_MAX, list->items[count]);
    if (count < list->count)
        buffer_printf(&items, " and %zu more", list->count - count);
    if (count)
        text_notice("%s: %s", what, buffer_string(&items));
}

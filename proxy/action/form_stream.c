#include "proxy/action/form_stream.h"

#include "tokenizer/base/ascii.h"

enum {
    NAME_PADDING_MAX = 64
};

#define LINE_END SLICE("\r\n")

void form_stream_start(struct form_stream *form, form_stream_visitor *visit, void *context)
{
    *form = (struct form_stream){.visit = visit, .context = context};
}

static struct slice held_by(const struct form_stream *form)
{
    return (struct slice){form->held, form->held_length};
}

static void drop_held(struct form_stream *form)
{
    form->held_length = 0;
    form->is_cut = false;
}

/* Rack skips brackets and spaces before a name, and others end it at a NUL. */
static void report(struct form_stream *form, struct slice name, struct slice value,
                   bool is_doubtful)
{
    size_t start = 0;
    while (start < name.length && ascii_is_one_of(name.data[start], " []"))
        start++;
    size_t end = start;
    while (end < name.length && name.data[end] && !ascii_is_one_of(name.data[end], " []"))
        end++;
    /* With so much before it, the name itself may not have been held. */
    form->is_unreadable |= start > NAME_PADDING_MAX;
    struct form_stream_field field = {slice_drop(slice_take(name, end), start), value,
                                      is_doubtful || form->is_cut || end - start < name.length};
    if (!form->is_unreadable && field.name.length)
        form->visit(form->context, &field);
}

/* Plain forms. Older servers end a field at a semicolon too. */

/* In place, since no text grows by it. */
static struct slice decode(char *text, size_t length)
{
    size_t kept = 0;
    for (size_t i = 0; i < length; i++) {
        int high = text[i] == '%' && i + 2 < length ? ascii_hex_value(text[i + 1]) : -1;
        int low = high < 0 ? -1 : ascii_hex_value(text[i + 2]);
        text[kept++] = (char)(low >= 0 ? high << 4 | low : text[i] == '+' ? ' ' : text[i]);
        i += low >= 0 ? 2 : 0;
    }
    return (struct slice){text, kept};
}

static void end_field(struct form_stream *form, bool is_doubtful)
{
    struct slice value = held_by(form);
    struct slice name = slice_cut(&value, '=');
    report(form, decode(form->held, name.length),
           decode(form->held + form->held_length - value.length, value.length), is_doubtful);
    drop_held(form);
}

static void read_plain(struct form_stream *form, char c)
{
    if (c == '&' || c == ';')
        end_field(form, c == ';');
    else if (form->held_length < sizeof form->held)
        form->held[form->held_length++] = c;
    else
        form->is_cut = true;
}

/*
 * Multipart forms. Servers find a part and its name in many ways, so only what clients usually
 * write is read: see RFC 7578.
 */

static bool skip(struct slice *text, const char *start)
{
    bool is_there = slice_starts_with_nocase(*text, slice_of(start));
    *text = slice_drop(*text, is_there ? strlen(start) : 0);
    return is_there;
}

static struct slice cut_word(struct slice *text, const char *marks)
{
    size_t length = 0;
    while (length < text->length &&
           (ascii_is_alnum(text->data[length]) || ascii_is_one_of(text->data[length], marks)))
        length++;
    struct slice word = slice_take(*text, length);
    *text = slice_drop(*text, length);
    return word;
}

void form_stream_expect_parts(struct form_stream *form, struct slice type)
{
    bool is_usual = skip(&type, "multipart/form-data;");
    type = slice_trim(type);
    is_usual &= skip(&type, "boundary=");
    bool is_quoted = skip(&type, "\"");
    struct slice boundary = cut_word(&type, "-_.+");
    form->place = FORM_STREAM_PREAMBLE;
    form->is_unreadable = !is_usual || !slice_equal(type, is_quoted ? SLICE("\"") : SLICE("")) ||
                          !boundary.length || boundary.length > sizeof form->delimiter - 2;
    if (form->is_unreadable)
        return;
    slice_copy(form->delimiter, SLICE("--"));
    slice_copy(form->delimiter + 2, boundary);
    form->delimiter_length = 2 + boundary.length;
}

/* Some servers would find a second name, or a header, within a file's name. */
static bool skip_file_name(struct slice *head)
{
    if (!skip(head, "; filename=\""))
        return true;
    struct slice name = slice_cut(head, '"');
    for (size_t i = 0; i < name.length; i++) {
        if (ascii_is_control(name.data[i]) || ascii_is_one_of(name.data[i], "\\;:="))
            return false;
    }
    return true;
}

/* The head begins with the end of the delimiter's line, and ends with an empty line. */
static bool read_part_head(struct form_stream *form, struct slice head)
{
    if (!skip(&head, "\r\nContent-Disposition: form-data; name=\""))
        return false;
    struct slice name = cut_word(&head, "-_.[]");
    slice_copy(form->name, name);
    form->name_length = name.length;
    if (!name.length || !skip(&head, "\"") || !skip_file_name(&head))
        return false;
    while (skip(&head, "\r\nContent-Type: ") || skip(&head, "\r\nContent-Length: ")) {
        cut_word(&head, "-_.+/");
        skip(&head, "; charset=utf-8");
    }
    return slice_equal(head, SLICE("\r\n\r\n"));
}

/* Some servers take a delimiter within a line, so each one must start a line. */
static void end_part(struct form_stream *form)
{
    struct slice content = slice_take(held_by(form), form->held_length - form->delimiter_length);
    if (form->place == FORM_STREAM_PREAMBLE)
        form->is_unreadable = content.length > 0;
    else if (!slice_ends_with(content, LINE_END))
        form->is_unreadable = true;
    else
        report(form, (struct slice){form->name, form->name_length},
               slice_take(content, content.length - LINE_END.length), false);
    form->place = FORM_STREAM_PART_HEAD;
    drop_held(form);
}

/* Of long content, only as much is kept as shows where it ends. */
static void make_room(struct form_stream *form)
{
    size_t kept = form->delimiter_length + LINE_END.length;
    memmove(form->held, form->held + form->held_length - kept, kept);
    form->held_length = kept;
    form->is_cut = true;
    form->is_unreadable = form->place != FORM_STREAM_PART_CONTENT;
}

static void read_multipart(struct form_stream *form, char c)
{
    const struct slice delimiter = {form->delimiter, form->delimiter_length};
    form->held[form->held_length++] = c;
    if (c == delimiter.data[delimiter.length - 1] && slice_ends_with(held_by(form), delimiter)) {
        if (form->place == FORM_STREAM_PART_HEAD)
            form->is_unreadable = true;
        else
            end_part(form);
    } else if (form->place == FORM_STREAM_PART_HEAD &&
               slice_ends_with(held_by(form), SLICE("\r\n\r\n"))) {
        form->is_unreadable = !read_part_head(form, held_by(form));
        form->place = FORM_STREAM_PART_CONTENT;
        drop_held(form);
    } else if (form->held_length == sizeof form->held) {
        make_room(form);
    }
}

void form_stream_feed(struct form_stream *form, struct slice bytes)
{
    for (size_t i = 0; i < bytes.length && !form->is_unreadable; i++) {
        if (form->place == FORM_STREAM_PLAIN)
            read_plain(form, bytes.data[i]);
        else
            read_multipart(form, bytes.data[i]);
    }
}

void form_stream_finish(struct form_stream *form)
{
    /* Two dashes after a delimiter make it the last. */
    if (form->place == FORM_STREAM_PLAIN)
        end_field(form, false);
    else if (form->place != FORM_STREAM_PART_HEAD ||
             !slice_equal(slice_trim_space(held_by(form)), SLICE("--")))
        form->is_unreadable = true;
}

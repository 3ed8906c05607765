#include "proxy/action/form_stream.h"

#include "tokenizer/base/ascii.h"

#define LINE_END SLICE("\r\n")

void form_stream_start(struct form_stream *form, form_stream_visitor *visit, void *context)
{
    *form = (struct form_stream){.visit = visit, .context = context};
}

static struct slice held_by(const struct form_stream *form)
{
    return (struct slice){form->held, form->field.held_length};
}

/* Rack skips brackets and spaces before a name, and others end it at a NUL. */
static void add_to_name(struct form_stream *form, char c)
{
    struct form_stream_progress *field = &form->field;
    if (!c || c == '[' || c == ']' || (c == ' ' && !field->name_length)) {
        field->is_doubtful = true;
        field->is_name_over = field->name_length > 0;
    } else if (!field->is_name_over && field->name_length < sizeof form->name) {
        form->name[field->name_length++] = c;
    }
}

static void report(struct form_stream *form, struct form_stream_field piece)
{
    const struct form_stream_progress *field = &form->field;
    piece.name = slice_trim((struct slice){form->name, field->name_length});
    piece.is_start = !field->is_cut;
    /* A server may leave a value undecoded if it is not UTF-8, and it may be GraphQL that way. */
    piece.is_doubtful = field->is_doubtful || piece.may_go_on ||
                        piece.name.length < field->name_length ||
                        (field->has_raw_brace && field->has_high_escape);
    if (piece.name.length)
        form->visit(form->context, &piece);
}

/* Plain forms */

static void add_byte(struct form_stream *form, char c)
{
    struct form_stream_progress *field = &form->field;
    if (!field->is_in_value) {
        add_to_name(form, c);
        return;
    }
    if (field->held_length == sizeof form->held) {
        report(form, (struct form_stream_field){.value = held_by(form)});
        field->held_length = 0;
        field->is_cut = true;
    }
    form->held[field->held_length++] = c;
}

/* False if `c` breaks the escape. Some servers then keep it, some drop it, and some decode none. */
static bool continue_escape(struct form_stream *form, char c)
{
    struct form_stream_progress *field = &form->field;
    int digit = ascii_hex_value(c);
    if (digit >= 0 && field->escape_length == 1) {
        field->escape[field->escape_length++] = c;
        return true;
    }
    if (digit >= 0) {
        int byte = ascii_hex_value(field->escape[1]) * 16 + digit;
        field->has_high_escape |= byte >= 0x80;
        add_byte(form, (char)byte);
    } else {
        field->is_doubtful = true;
        for (size_t i = 0; i < field->escape_length; i++)
            add_byte(form, field->escape[i]);
    }
    field->escape_length = 0;
    return digit >= 0;
}

static void read_plain(struct form_stream *form, char c)
{
    struct form_stream_progress *field = &form->field;
    if (field->escape_length && continue_escape(form, c))
        return;
    if (c == '&' || c == ';') {
        /* Only older servers end a field at a semicolon, and so only they see the next. */
        report(form, (struct form_stream_field){
                         .value = held_by(form), .is_end = true, .may_go_on = c == ';'});
        *field = (struct form_stream_progress){.is_doubtful = c == ';'};
    } else if (c == '=' && !field->is_in_value) {
        field->is_in_value = true;
    } else if (c == '%') {
        field->escape[field->escape_length++] = c;
    } else {
        field->has_raw_brace |= c == '{';
        add_byte(form, (char)(c == '+' ? ' ' : c));
    }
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
    for (size_t i = 0; i < name.length; i++)
        add_to_name(form, name.data[i]);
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
    struct slice content =
        slice_take(held_by(form), form->field.held_length - form->delimiter_length);
    if (form->place == FORM_STREAM_PREAMBLE)
        form->is_unreadable = content.length > 0;
    else if (!slice_ends_with(content, LINE_END))
        form->is_unreadable = true;
    else
        report(form,
               (struct form_stream_field){
                   .value = slice_take(content, content.length - LINE_END.length), .is_end = true});
    form->place = FORM_STREAM_PART_HEAD;
    form->field = (struct form_stream_progress){0};
}

/* Of long content, only as much is kept as shows where it ends. */
static void make_room(struct form_stream *form)
{
    size_t kept = form->delimiter_length + LINE_END.length;
    memmove(form->held, form->held + form->field.held_length - kept, kept);
    form->field.held_length = kept;
    form->field.is_cut = true;
    form->is_unreadable = form->place != FORM_STREAM_PART_CONTENT;
}

static void read_multipart(struct form_stream *form, char c)
{
    const struct slice delimiter = {form->delimiter, form->delimiter_length};
    form->held[form->field.held_length++] = c;
    if (c == delimiter.data[delimiter.length - 1] && slice_ends_with(held_by(form), delimiter)) {
        if (form->place == FORM_STREAM_PART_HEAD)
            form->is_unreadable = true;
        else
            end_part(form);
    } else if (form->place == FORM_STREAM_PART_HEAD &&
               slice_ends_with(held_by(form), SLICE("\r\n\r\n"))) {
        form->is_unreadable = !read_part_head(form, held_by(form));
        form->place = FORM_STREAM_PART_CONTENT;
        form->field.held_length = 0;
    } else if (form->field.held_length == sizeof form->held) {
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
        read_plain(form, '&');
    else if (form->place != FORM_STREAM_PART_HEAD ||
             !slice_equal(slice_trim_space(held_by(form)), SLICE("--")))
        form->is_unreadable = true;
}

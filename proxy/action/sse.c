#include "proxy/action/sse.h"

#include <string.h>

#define DATA_FIELD "data:"

enum {
    /* Without a bound, a stream that has only one kind of line end would take quadratic time. */
    SEARCH_MAX = 1024
};

/* Takes bytes off `rest` into `text`. True if the line ends after them; its end is taken too. */
static bool take_line(struct sse_reader *reader, struct slice *rest, struct slice *text)
{
    const struct slice searched = slice_take(*rest, SEARCH_MAX);
    *text = slice_take(searched, slice_find_byte(searched, '\n'));
    text->length = slice_find_byte(*text, '\r');
    bool is_ended = text->length < searched.length;
    if (is_ended)
        *reader = (struct sse_reader){.is_after_cr = searched.data[text->length] == '\r'};
    *rest = slice_drop(*rest, text->length + is_ended);
    return is_ended;
}

static enum sse_part read_name(struct sse_reader *reader, struct slice *rest)
{
    const char c = rest->data[0];
    bool is_second_half = reader->is_after_cr && c == '\n';
    reader->is_after_cr = false;
    if (is_second_half) {
        *rest = slice_drop(*rest, 1);
    } else if (!reader->matched && (c == '\r' || c == '\n')) {
        reader->is_after_cr = c == '\r';
        *rest = slice_drop(*rest, 1);
        return SSE_EVENT_END;
    } else if (c != DATA_FIELD[reader->matched]) {
        reader->place = SSE_IN_OTHER_LINE;
    } else {
        *rest = slice_drop(*rest, 1);
        if (++reader->matched == strlen(DATA_FIELD))
            reader->place = SSE_AFTER_COLON;
    }
    return SSE_NOTHING;
}

enum sse_part sse_read(struct sse_reader *reader, struct slice *rest, struct slice *data)
{
    *data = SLICE("");
    switch (reader->place) {
    case SSE_IN_NAME:
        return read_name(reader, rest);
    case SSE_AFTER_COLON:
        *rest = slice_drop(*rest, rest->data[0] == ' ');
        reader->place = SSE_IN_DATA;
        return SSE_NOTHING;
    case SSE_IN_DATA:
        return take_line(reader, rest, data) ? SSE_DATA_END : SSE_DATA;
    default:
        take_line(reader, rest, data);
        return SSE_NOTHING;
    }
}

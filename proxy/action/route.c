#include "proxy/action/route.h"

#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"

/* Whether the byte cannot end, part or escape anything, in any reading of a path. */
static bool is_inert(char c)
{
    switch ((uint8_t)c) {
    case '%':
    case ';':
    case '?':
    case '#':
    case '\\':
    case 0xc0:
    case 0xc1:
        return false;
    default:
        return !ascii_is_control(c);
    }
}

struct slice route_find_usual(struct slice path, char route[static ROUTE_USUAL_MAX])
{
    size_t length = 0;
    char before = '\0';
    if (path.length > ROUTE_USUAL_MAX || !slice_starts_with(path, SLICE("/")))
        return SLICE("");
    for (size_t i = 0; i < path.length; i++) {
        char c = path.data[i];
        if (c == '%') {
            if (!hex_decode(&c, 1, slice_take(slice_drop(path, i + 1), 2)))
                return SLICE("");
            i += 2;
        }
        if (!is_inert(c) || (before == '/' && (c == '/' || c == ' ')) ||
            (c == '/' && (before == '.' || before == ' ')))
            return SLICE("");
        route[length++] = before = ascii_lower(c);
    }
    return before == '.' || before == ' ' ? SLICE("")
                                          : (struct slice){route, length - (before == '/')};
}

static void add_segment(struct buffer *route, struct slice segment)
{
    segment = slice_trim_space(slice_cut(&segment, ';'));
    if (slice_equal(segment, SLICE(".."))) {
        size_t length = buffer_length(route);
        while (length && buffer_bytes(route)[--length] != '/')
            continue;
        buffer_truncate(route, length);
    }
    while (slice_ends_with(segment, SLICE(".")))
        segment.length--;
    if (segment.length)
        buffer_append_byte(route, '/');
    for (size_t i = 0; i < segment.length; i++)
        buffer_append_byte(route, ascii_lower(segment.data[i]));
}

void route_find(struct buffer *route, struct slice path)
{
    SCOPED(buffer_release) struct buffer once = BUFFER_UP_TO(path.length);
    SCOPED(buffer_release) struct buffer twice = BUFFER_UP_TO(path.length);
    percent_decode(&once, path);
    percent_decode(&twice, buffer_view(&once));
    struct slice rest = buffer_view(&twice);
    rest = slice_take(rest, slice_find_byte(rest, '\0'));
    for (rest = slice_cut_at_any(&rest, "?#"); rest.length;)
        add_segment(route, slice_cut_at_any(&rest, "/\\"));
    route->failed |= once.failed || twice.failed;
}

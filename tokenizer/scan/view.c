#include "tokenizer/scan/view.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "tokenizer/scan/escape.h"

typedef char lane __attribute__((vector_size(16)));

struct view view_of(struct slice source)
{
    return (struct view){.source = source, .text = source};
}

struct view view_mapped(struct slice source)
{
    struct view view = view_of(source);
    if (source.length < UINT32_MAX)
        view.spans = calloc(source.length + 1, sizeof *view.spans);
    view.failed = !view.spans;
    for (uint32_t i = 0; view.spans && i < source.length; i++)
        view.spans[i] = (struct view_span){i, i + 1};
    return view;
}

/* The memory has two halves, which peels write in turn. */
static char *half(const struct view *view, unsigned depth)
{
    return view->memory + depth % 2 * view->source.length;
}

void view_release(struct view *view)
{
    if (view->memory)
        explicit_bzero(view->memory, view->source.length * (view->depth ? 2 : 1));
    free(view->memory);
    free(view->spans);
    *view = (struct view){0};
}

bool view_drops(char c)
{
    return c == '\n' || c == '\r' || c == '\0';
}

static inline bool is_special(char c)
{
    return c == '\\' || c == '%' || c == '&' || view_drops(c);
}

/* How many of the 16 bytes at `at` come before the first special one. */
static inline size_t ordinary_in_lane(const char *at)
{
    lane bytes;
    uint64_t halves[2];
    memcpy(&bytes, at, sizeof bytes);
    lane special = (lane)((bytes == '\\') | (bytes == '%') | (bytes == '&') | (bytes == '\n') |
                          (bytes == '\r') | (bytes == 0));
    memcpy(halves, &special, sizeof halves);
    if (!(halves[0] | halves[1]))
        return sizeof bytes;
    return halves[0] ? (size_t)__builtin_ctzll(le64toh(halves[0])) / 8
                     : 8 + (size_t)__builtin_ctzll(le64toh(halves[1])) / 8;
}

/* The length of the ordinary run that `text` starts with. It is copied to `out`, unless NULL. */
static inline size_t take_ordinary(struct slice text, char *out)
{
    size_t at = 0;
    while (at + sizeof(lane) <= text.length) {
        size_t count = ordinary_in_lane(text.data + at);
        if (out)
            memcpy(out + at, text.data + at, sizeof(lane));
        if (count < sizeof(lane))
            return at + count;
        at += sizeof(lane);
    }
    for (; at < text.length && !is_special(text.data[at]); at++) {
        if (out)
            out[at] = text.data[at];
    }
    return at;
}

/* What a special byte and its followers become. */
static inline struct escape read_special(struct slice text)
{
    if (view_drops(text.data[0]))
        return (struct escape){.size = 1};
    struct escape escape = escape_read(text);
    return escape.size ? escape : (struct escape){1, 1, {text.data[0]}};
}

/* Never writes further than it has read, so `spans` is rewritten in place. */
static size_t peel(struct slice text, char *out, struct view_span *spans)
{
    size_t length = 0;
    for (size_t at = 0;;) {
        size_t run = take_ordinary((struct slice){text.data + at, text.length - at}, out + length);
        if (spans)
            memmove(spans + length, spans + at, run * sizeof *spans);
        at += run;
        length += run;
        if (at == text.length)
            return length;

        struct escape escape = read_special((struct slice){text.data + at, text.length - at});
        if (spans) {
            struct view_span span = {spans[at].start, spans[at + escape.size - 1].end};
            for (size_t i = 0; i < escape.length; i++)
                spans[length + i] = span;
        }
        out[length] = escape.bytes[0];
        for (size_t i = 1; i < escape.length; i++)
            out[length + i] = escape.bytes[i];
        length += escape.length;
        at += escape.size;
    }
}

bool view_peel(struct view *view)
{
    if (view->failed || view->depth == VIEW_DEPTH_MAX ||
        take_ordinary(view->text, NULL) == view->text.length)
        return false;
    if (!view->memory)
        view->memory = malloc(2 * view->source.length);
    if (!view->memory) {
        view->failed = true;
        return false;
    }
    char *out = half(view, view->depth);
    size_t length = peel(view->text, out, view->spans);
    /* Every escape is longer than what it stands for. */
    if (length == view->text.length)
        return false;
    view->text = (struct slice){out, length};
    view->depth++;
    return true;
}

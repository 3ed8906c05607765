#include "tokenizer/scan/stream_scan.h"

#include <string.h>

#include "tokenizer/base/ascii.h"
#include "tokenizer/scan/detect.h"
#include "tokenizer/scan/internal.h"

enum {
    TAIL_MAX = STREAM_SCAN_CONTEXT + STREAM_SCAN_HOLD_MAX,
    /* So much of a long piece is scanned with the tail, and then all of it where it lies. */
    SEAM = STREAM_SCAN_HOLD_MAX,
    LONG_PIECE_MIN = 4 * TAIL_MAX,
    /* A tail has room for this many blocks side by side. */
    UNFINISHED_MAX = TAIL_MAX / FORM_ANCHOR,
};

_Static_assert((int)DETECT_REACH <= STREAM_SCAN_CONTEXT, "no split hides a credential");

struct stream_scan stream_scan_make(const struct scan_rules *rules, bool masks)
{
    return (struct stream_scan){
        .rules = rules,
        .masks = masks,
        .tail = BUFFER_UP_TO(TAIL_MAX),
    };
}

void stream_scan_release(struct stream_scan *stream)
{
    buffer_release(&stream->tail);
    watch_release(&stream->unfinished);
}

static struct scan_rules rules_of(const struct stream_scan *stream)
{
    struct scan_rules rules = *stream->rules;
    rules.unfinished = stream->unfinished.count ? &stream->unfinished : NULL;
    return rules;
}

/* Whether the byte at `at` is one that tokens, passwords and their escapes use. */
static bool continues_token(struct slice text, size_t at)
{
    switch (text.data[at]) {
    case '"':
        return at > 0 && text.data[at - 1] == '\\';
    case '{':
    case '}':
    case '[':
    case ']':
    case '<':
    case '>':
    case ',':
        return false;
    default:
        return (uint8_t)text.data[at] > ' ';
    }
}

/* Where the blanks that end at `end` begin, if they follow a line break, bare or escaped. */
static size_t skip_indentation(struct slice text, size_t end, size_t floor)
{
    size_t start = end;
    while (start > floor && ascii_is_one_of(text.data[start - 1], " \t"))
        start--;
    struct slice before = slice_take(text, start);
    bool indents = slice_ends_with(before, SLICE("\n")) || slice_ends_with(before, SLICE("\\n"));
    return indents ? start : end;
}

/*
 * The length of the trailing run, up to `most`. A line break and its indentation may lie inside it,
 * as in wrapped base64, but cannot begin it, so that a line of JSON is not kept waiting. A blank
 * line ends it.
 */
static size_t trailing_run(struct slice text, size_t most)
{
    size_t run = 0;
    size_t breaks = 0;
    for (size_t count = 1; count <= most; count++) {
        size_t at = text.length - count;
        char c = text.data[at];
        if (continues_token(text, at)) {
            run = count;
            breaks = 0;
            continue;
        }
        size_t indentation = skip_indentation(text, at + 1, text.length - most);
        if (indentation <= at) {
            count += at - indentation;
            continue;
        }
        bool starts_crlf = c == '\r' && count > 1 && text.data[at + 1] == '\n';
        bool in_wide_crlf = c == '\r' && count > 2 && !memcmp(text.data + at, "\r\0\n", 3);
        breaks += c != '\0' && !starts_crlf && !in_wide_crlf;
        if (!view_drops(c) || breaks > 1)
            break;
    }
    return run;
}

static size_t hold_back(struct slice window, size_t unreleased, enum guard_edge edge)
{
    size_t most = unreleased < STREAM_SCAN_HOLD_MAX ? unreleased : STREAM_SCAN_HOLD_MAX;
    if (edge == GUARD_MORE)
        return most;
    return edge == GUARD_FLOWING ? trailing_run(window, most) : 0;
}

/* The tail keeps the bytes as they came, so masks are painted afresh on each window. */
static bool append_masked(const struct stream_scan *stream, struct slice window, size_t start,
                          size_t end, struct buffer *output)
{
    SCOPED(buffer_release) struct buffer copy = BUFFER_UP_TO(window.length);
    buffer_append(&copy, window);
    const struct scan_rules rules = rules_of(stream);
    if (copy.failed || !mask_paint(&rules, window, buffer_bytes(&copy)))
        return false;
    buffer_append(output, slice_drop(slice_take(buffer_view(&copy), end), start));
    return true;
}

static struct detect_window window_of(const struct stream_scan *stream, struct slice text,
                                      enum guard_edge edge)
{
    return (struct detect_window){text, .open_start = stream->released > STREAM_SCAN_CONTEXT,
                                  .open_end = edge == GUARD_MORE || edge == GUARD_FLOWING};
}

/* A credential that is refused stops even a scan that masks, since its extent is not known. */
static enum scan_result judge(struct stream_scan *stream, struct slice window, bool needs_scan,
                              enum guard_edge edge)
{
    const struct scan_rules rules = rules_of(stream);
    enum scan_result result = needs_scan ? scan_text(&rules, window) : SCAN_CLEAN;
    if (result == SCAN_SECRET && stream->rules->only_reports)
        result = SCAN_CLEAN;
    if (result == SCAN_FAILED || (result == SCAN_SECRET && !stream->masks))
        return result;

    if (!detect_refuses(&rules, window_of(stream, window, edge)))
        return result;
    stream->masks = false;
    return SCAN_SECRET;
}

/* Keeps the end of `window` as the tail: the context, and all from `end` on. */
static void keep_tail(struct stream_scan *stream, struct slice window, size_t end,
                      enum guard_edge edge)
{
    stream->held = window.length - end;
    buffer_clear(&stream->tail);
    if (edge != GUARD_END)
        buffer_append(
            &stream->tail,
            slice_drop(window, end > STREAM_SCAN_CONTEXT ? end - STREAM_SCAN_CONTEXT : 0));
}

struct value_copier {
    struct watch *copies;
    bool failed;
};

static void copy_value(void *context, const struct view *view, const struct hit *hit)
{
    (void)view;
    struct value_copier *copier = context;
    if (hit->form && copier->copies->count < UNFINISHED_MAX &&
        !watch_has(copier->copies, hit->entry->value))
        copier->failed |= !watch_add(copier->copies, hit->entry, 1, MATCHER_SHARED);
}

/*
 * The next piece may be scanned with a shared matcher that has lost a value whose mask has begun.
 * The rest of that value, and what is held of it, would then leave in the clear. So the stream
 * keeps its own copy of each value that the tail holds a block of, until a window is clean.
 */
static bool keep_unfinished(struct stream_scan *stream, enum scan_result result)
{
    const struct scan_rules *rules = stream->rules;
    struct slice tail = buffer_view(&stream->tail);
    if (result == SCAN_CLEAN || stream->unfinished.count == UNFINISHED_MAX)
        watch_release(&stream->unfinished);
    if (result == SCAN_CLEAN || !tail.length || !rules->watch || !rules->watch->shared)
        return true;
    const struct scan_rules shared = {.shared = *rules->watch->shared,
                                      .guards_issued = rules->guards_issued,
                                      .ignores_case = rules->ignores_case,
                                      .ignores_old = rules->ignores_old};
    struct value_copier copier = {.copies = &stream->unfinished};
    return walk(&shared, view_mapped(tail), copy_value, &copier) && !copier.failed;
}

/* `window` is the tail and then `fresh` new bytes. */
static enum scan_result scan_window(struct stream_scan *stream, struct slice window, size_t fresh,
                                    enum guard_edge edge, struct buffer *output)
{
    size_t start = window.length - fresh - stream->held;
    size_t end = window.length - hold_back(window, window.length - start, edge);
    /* Held bytes are scanned again as they leave, since the watch may have grown meanwhile. */
    bool needs_scan = fresh || end > start;
    enum scan_result result = judge(stream, window, needs_scan, edge);
    if (result == SCAN_FAILED || (result == SCAN_SECRET && !stream->masks))
        return result;

    if (output && result == SCAN_CLEAN)
        buffer_append(output, slice_drop(slice_take(window, end), start));
    else if (output && end > start && !append_masked(stream, window, start, end, output))
        return SCAN_FAILED;

    stream->released += end - start;
    keep_tail(stream, window, end, edge);
    if (needs_scan && !keep_unfinished(stream, result))
        return SCAN_FAILED;
    return stream->tail.failed || (output && output->failed) ? SCAN_FAILED : result;
}

/* The tail and `piece` as one text. On the stack, so that an idle stream owns only its tail. */
static struct slice join(const struct stream_scan *stream, struct slice piece, char *memory)
{
    struct slice tail = buffer_view(&stream->tail);
    slice_copy(memory, tail);
    slice_copy(memory + tail.length, piece);
    return (struct slice){memory, tail.length + piece.length};
}

static bool is_clean(const struct stream_scan *stream, struct detect_window window)
{
    const struct scan_rules rules = rules_of(stream);
    return !scan_suspects(&rules, window.text) && !detect_refuses(&rules, window);
}

static bool is_clean_in_place(const struct stream_scan *stream, struct slice piece,
                              enum guard_edge edge)
{
    char memory[TAIL_MAX + SEAM] UNINITIALIZED;
    struct detect_window seam =
        window_of(stream, join(stream, slice_take(piece, SEAM), memory), GUARD_MORE);
    struct detect_window rest = window_of(stream, piece, edge);
    rest.open_start = true;
    bool are_clean = is_clean(stream, seam) && is_clean(stream, rest);
    explicit_bzero(memory, seam.text.length);
    return are_clean;
}

/*
 * More of the one byte that fills a clean context, as in an empty disk image, shows nothing new.
 * The context is judged afresh, since the matchers may have changed since the last piece.
 */
static bool prolongs_clean_run(const struct stream_scan *stream, struct slice piece)
{
    struct slice tail = buffer_view(&stream->tail);
    return tail.length >= STREAM_SCAN_CONTEXT && tail.data[0] == piece.data[0] &&
           slice_repeats_one_byte(tail) && slice_repeats_one_byte(piece) &&
           is_clean(stream, window_of(stream, slice_take(tail, STREAM_SCAN_CONTEXT), GUARD_MORE));
}

static enum scan_result pass_clean(struct stream_scan *stream, struct slice piece,
                                   enum guard_edge edge, struct buffer *output)
{
    struct slice tail = buffer_view(&stream->tail);
    size_t end = piece.length - hold_back(piece, piece.length, edge);
    if (output) {
        buffer_append(output, slice_drop(tail, tail.length - stream->held));
        buffer_append(output, slice_take(piece, end));
    }
    stream->released += stream->held + end;
    watch_release(&stream->unfinished);
    keep_tail(stream, piece, end, edge);
    return stream->tail.failed || (output && output->failed) ? SCAN_FAILED : SCAN_CLEAN;
}

static __attribute__((noinline)) enum scan_result scan_joined(struct stream_scan *stream,
                                                              struct slice piece,
                                                              enum guard_edge edge,
                                                              struct buffer *output)
{
    char memory[TAIL_MAX + STREAM_SCAN_PIECE_MAX] UNINITIALIZED;
    struct slice window = join(stream, piece, memory);
    enum scan_result result = scan_window(stream, window, piece.length, edge, output);
    explicit_bzero(memory, window.length);
    return result;
}

enum scan_result stream_scan_feed(struct stream_scan *stream, struct slice piece,
                                  enum guard_edge edge, struct buffer *output)
{
    struct slice tail = buffer_view(&stream->tail);
    if (!piece.length && !stream->held)
        return SCAN_CLEAN;
    if (!tail.length)
        return scan_window(stream, piece, piece.length, edge, output);
    if (piece.length > STREAM_SCAN_PIECE_MAX)
        return SCAN_FAILED;
    if (piece.length >= LONG_PIECE_MIN &&
        (prolongs_clean_run(stream, piece) || is_clean_in_place(stream, piece, edge)))
        return pass_clean(stream, piece, edge, output);
    return scan_joined(stream, piece, edge, output);
}

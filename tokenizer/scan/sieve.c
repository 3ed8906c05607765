#include "tokenizer/scan/sieve.h"

#include <string.h>

#include "tokenizer/scan/credential.h"
#include "tokenizer/scan/mask.h"
#include "tokenizer/scan/view.h"

enum {
    TAIL_MAX = SIEVE_CONTEXT + SIEVE_HOLD_MAX
};

_Static_assert((int)CREDENTIAL_REACH <= SIEVE_CONTEXT, "no split hides a credential");

enum sieve_edge sieve_edge_of(enum guard_edge edge)
{
    if (edge == GUARD_FLOWING)
        return SIEVE_FLOWING;
    return edge == GUARD_SILENCE ? SIEVE_SILENCE : SIEVE_END;
}

struct sieve sieve_make(const struct scan_rules *rules, bool masks)
{
    return (struct sieve){
        .rules = rules,
        .masks = masks,
        .tail = BUFFER_UP_TO(TAIL_MAX),
        .tail_is_clean = true,
    };
}

void sieve_release(struct sieve *sieve)
{
    buffer_release(&sieve->tail);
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

/*
 * The length of the trailing run, up to `most`. A line break may lie inside it, as in wrapped
 * base64, but cannot begin it, so that a line of JSON is not kept waiting. A blank line ends it.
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
        bool starts_crlf = c == '\r' && count > 1 && text.data[at + 1] == '\n';
        bool in_wide_crlf = c == '\r' && count > 2 && !memcmp(text.data + at, "\r\0\n", 3);
        breaks += c != '\0' && !starts_crlf && !in_wide_crlf;
        if (!view_drops(c) || breaks > 1)
            break;
    }
    return run;
}

static size_t hold_back(struct slice window, size_t unreleased, enum sieve_edge edge)
{
    size_t most = unreleased < SIEVE_HOLD_MAX ? unreleased : SIEVE_HOLD_MAX;
    if (edge == SIEVE_MORE)
        return most;
    return edge == SIEVE_FLOWING ? trailing_run(window, most) : 0;
}

/* The tail keeps the bytes as they came, so masks are painted afresh on each window. */
static bool append_masked(const struct sieve *sieve, struct slice window, size_t start, size_t end,
                          struct buffer *output)
{
    SCOPED(buffer_release) struct buffer copy = BUFFER_UP_TO(window.length);
    buffer_append(&copy, window);
    if (copy.failed || !mask_paint(sieve->rules, window, buffer_bytes(&copy)))
        return false;
    buffer_append(output, slice_drop(slice_take(buffer_view(&copy), end), start));
    return true;
}

/* A credential that is refused stops even a sieve that masks, since its extent is not known. */
static enum scan_result judge(struct sieve *sieve, struct slice window, size_t fresh,
                              enum sieve_edge edge)
{
    enum scan_result result =
        fresh || !sieve->tail_is_clean ? scan_text(sieve->rules, window) : SCAN_CLEAN;
    if (result == SCAN_SECRET && sieve->rules->surveys)
        result = SCAN_CLEAN;
    if (result == SCAN_FAILED || (result == SCAN_SECRET && !sieve->masks))
        return result;

    const struct credential_window seen = {window, .open_start = sieve->released > SIEVE_CONTEXT,
                                           .open_end = edge == SIEVE_MORE || edge == SIEVE_FLOWING};
    if (!credential_refuses(sieve->rules, seen))
        return result;
    sieve->masks = false;
    return SCAN_SECRET;
}

/* `window` is the tail and then `fresh` new bytes. */
static enum scan_result sift(struct sieve *sieve, struct slice window, size_t fresh,
                             enum sieve_edge edge, struct buffer *output)
{
    enum scan_result result = judge(sieve, window, fresh, edge);
    if (result == SCAN_FAILED || (result == SCAN_SECRET && !sieve->masks))
        return result;

    size_t start = window.length - fresh - sieve->held;
    size_t end = window.length - hold_back(window, window.length - start, edge);
    if (output && result == SCAN_CLEAN)
        buffer_append(output, slice_drop(slice_take(window, end), start));
    else if (output && end > start && !append_masked(sieve, window, start, end, output))
        return SCAN_FAILED;

    sieve->released += end - start;
    sieve->held = window.length - end;
    sieve->tail_is_clean = result == SCAN_CLEAN;
    buffer_clear(&sieve->tail);
    if (edge != SIEVE_END)
        buffer_append(&sieve->tail,
                      slice_drop(window, end > SIEVE_CONTEXT ? end - SIEVE_CONTEXT : 0));
    return sieve->tail.failed || (output && output->failed) ? SCAN_FAILED : result;
}

enum scan_result sieve_feed(struct sieve *sieve, struct slice piece, enum sieve_edge edge,
                            struct buffer *output)
{
    struct slice tail = buffer_view(&sieve->tail);
    if (!piece.length && !sieve->held)
        return SCAN_CLEAN;
    if (!tail.length)
        return sift(sieve, piece, piece.length, edge, output);
    if (piece.length > SIEVE_PIECE_MAX)
        return SCAN_FAILED;

    /* On the stack, so that an idle stream owns nothing but its tail. */
    char memory[TAIL_MAX + SIEVE_PIECE_MAX] UNINITIALIZED;
    struct slice window = {memory, tail.length + piece.length};
    memcpy(memory, tail.data, tail.length);
    if (piece.length)
        memcpy(memory + tail.length, piece.data, piece.length);
    enum scan_result result = sift(sieve, window, piece.length, edge, output);
    explicit_bzero(memory, window.length);
    return result;
}

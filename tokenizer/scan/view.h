/*
 * A text with layers of escapes peeled off. Each peel decodes every escape once, and drops line
 * breaks, the indentation after them, and NULs, which joins wrapped lines and reads UTF-16. A text
 * is searched at every depth, since a secret may itself hold what looks like an escape.
 */
#pragma once

#include "tokenizer/base/slice.h"

enum {
    VIEW_DEPTH_MAX = 3
};

/* The bytes of the source that one byte of a view came from. */
struct view_span {
    uint32_t start, end;
};

struct view {
    struct slice source; /* borrowed */
    struct slice text;
    unsigned depth;
    bool failed;             /* for want of memory */
    struct view_span *spans; /* one for each byte of `text`, if the view is mapped */
    char *memory;
    size_t written[2]; /* of each half of the memory */
};

/*
 * Fast, but only a hint: a peel keeps just the surroundings of what it changes. Every new match is
 * there, and perhaps a false one where two excerpts meet.
 */
struct view view_excerpted(struct slice source);
/* Whole, and with spans: for when there is something to confirm, name or mask. */
struct view view_mapped(struct slice source);
void view_release(struct view *view);

/* False if that changed nothing, if the view is as deep as it goes, or if it has failed. */
bool view_peel(struct view *view);

/* Whether the text has a byte at which a peel may start a change. */
bool view_may_change(struct slice text);

/* Whether a peel may drop this byte wherever it stands. */
bool view_drops(char c);

/* The content codings that can be read (RFC 9110 section 8.4). */
#pragma once

#include "tokenizer/unpack/decoder.h"

enum {
    /* Where the labels must be right. Where they are hints, the whole list is used. */
    CODING_EXACT_MAX = 5,
    CODING_STACK_MAX = 16,
};

/* In the order in which they were applied, without the labels that name no coding. */
struct coding_list {
    size_t count;
    const struct decoder *decoders[CODING_STACK_MAX];
    bool is_framed;       /* by aws-chunked or snappy, which the receiver counts on finding */
    bool is_too_long;     /* only the outermost codings are listed */
    bool has_stray;       /* a label is neither "identity" nor a coding that can be read */
    struct slice unknown; /* a label of which nothing is known; it points into the parsed value */
};

/*
 * Reads a Content-Encoding value. Returns NULL, or in static words why it cannot be read; the list
 * then holds what could.
 */
MUST_CHECK const char *coding_list_parse(struct coding_list *list, struct slice value);

/* Whether a Content-Encoding value says only that the bytes stand for themselves. */
bool coding_is_none(struct slice value);
/* Of those that a response may be asked to have. */
bool coding_is_known(struct slice name);
/* The usual label of a decoder from a list. */
const char *coding_name(const struct decoder *decoder);
/* The decoder of the coding whose signature opens `start`, or NULL. */
const struct decoder *coding_by_signature(struct slice start);

/* Corrects a list of codings that does not fit its body. Level 0 is the outermost coding. */

enum {
    /* So many first bytes show a signature, or that a body is text. */
    RELABEL_START_LENGTH = 32
};

/* What has been tried on one body. Start it as {0}. */
struct relabel {
    size_t changes;
    size_t level, tries;             /* the latest level that failed, and how often */
    const struct decoder *displaced; /* the outermost label, while a signature is tried instead */
};

/* By the body's first bytes, before any change. True if the list changed; it may now be empty. */
bool relabel_by_start(struct relabel *relabel, struct coding_list *list, struct slice start);

/* Puts one of the inner codings at the level that failed. If none is left, the list ends there. */
void relabel_after_failure(struct relabel *relabel, struct coding_list *list, size_t level);

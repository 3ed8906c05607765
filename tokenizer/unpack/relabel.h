/* Corrects a list of codings that does not fit its body. Level 0 is the outermost coding. */
#pragma once

#include "tokenizer/unpack/coding.h"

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

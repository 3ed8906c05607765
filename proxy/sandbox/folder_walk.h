/*
 * Visits all that a folder holds, on several threads and in no order. It follows no link, even one
 * that takes a folder's place while it works.
 */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"
#include "tokenizer/base/text_list.h"

struct walk_entry {
    int folder;       /* the descriptor of the folder that holds it */
    const char *path; /* absolute */
    const char *name;
    unsigned char type;     /* DT_REG, DT_DIR and so on, but never DT_UNKNOWN */
    struct buffer *scratch; /* this thread's, for the visitor to use */
};

/* The functions are called from several threads at once. */
struct walk_visitor {
    /* For each entry. For a folder, the result says whether to go into it. */
    bool (*visit)(void *context, const struct walk_entry *entry);
    /*
     * For a folder that cannot be listed, with errno set. The result says whether to try once more.
     * It may be NULL.
     */
    bool (*fail)(void *context, const char *path);
    void *context;
    size_t scratch_limit;
};

/* `root` is as for path_open. It fails without memory, or for a path that is too long to name. */
MUST_CHECK bool folder_walk(int root, const struct text_list *folders,
                            const struct walk_visitor *visitor, struct error *error);
/* For a visitor: appends to a list that the threads share, or without memory sets `*has_failed`. */
void folder_walk_note(struct text_list *list, const char *text, bool *has_failed);

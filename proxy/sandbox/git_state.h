/* What else in a git folder, besides hooks and settings, can turn git against its user. */
#pragma once

#include <limits.h>

#include "tokenizer/base/error.h"
#include "tokenizer/base/text_list.h"

enum {
    GIT_PENDING_FILES = 3
};

/* Adds the path of each link within these git folders. git writes through one without a word. */
MUST_CHECK bool git_find_links(const struct text_list *folders, struct text_list *links,
                               struct error *error);

/*
 * Of the files that say how a stopped rebase or cherry-pick goes on, gives the path of one, and
 * adds its lines that name a program. False if it exists and cannot be read.
 */
MUST_CHECK bool git_read_pending(const char *folder, size_t number, char path[static PATH_MAX],
                                 struct text_list *lines);

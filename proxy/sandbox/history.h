/* What a later run must know of all earlier ones of this user, whatever their homes. */
#pragma once

#include <limits.h>

#include "tokenizer/base/error.h"
#include "tokenizer/base/text_list.h"

enum history {
    HISTORY_FOLDERS, /* the digests of those where a command could write, and leave a link */
    HISTORY_DOTENVS, /* the identities of those that were masked, which a command could rename */
    HISTORY_COVERED, /* the same for any file that held a secret, which a command could move */
};

/* The folder that holds these lists, and the homes of the commands. No command sees it. */
MUST_CHECK bool history_folder(char path[static PATH_MAX], struct error *error);

MUST_CHECK bool history_read(enum history history, struct text_list *items, struct error *error);
/* `items` is what history_read gave. Unless it has the item, that goes into both. */
MUST_CHECK bool history_add(enum history history, struct text_list *items, const char *item,
                            struct error *error);

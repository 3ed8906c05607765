/* Globs for paths: `*` stays within a segment, `**` crosses them, and all else is literal. */
#pragma once

#include "tokenizer/base/error.h"
#include "tokenizer/base/slice.h"

enum {
    GLOB_LENGTH_MAX = 1024
};

/* Whether `glob` is a path that requests can have, with wildcards. */
MUST_CHECK bool glob_check(struct slice glob, struct error *error);

/* Never backtracks, so no path can make it slow. A glob over the limit matches nothing. */
bool glob_matches(struct slice glob, struct slice path, bool ignore_case);
/*
 * Whether the glob matches a start of the path whose length `may_end` accepts, in any case, and as
 * it is or with a slash added. As in .gitignore, a segment `**` here matches no segment too.
 */
typedef bool glob_end_test(const void *context, size_t length);
bool glob_matches_start(struct slice glob, struct slice path, glob_end_test *may_end,
                        const void *context);
/* As glob_matches, for any text. If there are `separators`, `*` stops at each, and at control
 * characters.
 */
bool glob_matches_text(struct slice glob, struct slice text, const char *separators);
/* For a name, in which `*` stands for any text. */
bool glob_matches_name(struct slice glob, struct slice name, bool ignore_case);

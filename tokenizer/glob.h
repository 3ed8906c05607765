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
/* The same for any text. If there are `separators`, `*` stops at each, and at control characters.
 */
bool glob_matches_text(struct slice glob, struct slice text, const char *separators);

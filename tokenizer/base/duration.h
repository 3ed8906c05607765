/* Spans and moments of time, as people type and read them. */
#pragma once

#include "tokenizer/base/error.h"
#include "tokenizer/base/slice.h"

enum {
    MOMENT_TEXT_SIZE = 32,
    DURATION_TEXT_SIZE = 24,
};

/* `90s`, `15m`, `12h`, `30d`, or several in a row, as in `1h30m`. Above zero, up to 100 years. */
MUST_CHECK bool duration_parse(struct slice text, int64_t *ms, struct error *error);
/* In the largest unit that it is a whole number of. */
void duration_format(int64_t ms, char text[static DURATION_TEXT_SIZE]);

/* A date, a time, or a duration before now. The error reads on from the name of an option. */
MUST_CHECK bool moment_parse(const char *text, int64_t now_ms, int64_t *wall_ms,
                             struct error *error);
/* RFC 3339 in UTC, to the second. */
void moment_format(int64_t wall_ms, char text[static MOMENT_TEXT_SIZE]);

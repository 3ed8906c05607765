/* What credentials look like. For credential.c, which finds the places that are worth a look. */
#pragma once

#include "tokenizer/scan/detect.h"

enum {
    /* Every token has one of `-_.` in its prefix, and at least this many characters after that. */
    CREDENTIAL_RUN_MIN = 16
};

struct credential {
    const char *name;        /* static; it has a space, which no secret's name has */
    size_t start, tail, end; /* the tail follows the public prefix */
};

/* [n][c]: a bit for each shape of token that has the byte c, n places before its anchor. */
struct credential_index {
    uint64_t shapes[3][UINT8_MAX + 1];
};

const struct credential_index *credential_index(void);

/* Two bytes before `anchor` must be readable. */
static inline uint64_t credential_shapes(const struct credential_index *index, const char *anchor)
{
    const uint8_t *at = (const uint8_t *)anchor;
    return index->shapes[0][at[0]] & index->shapes[1][at[-1]] & index->shapes[2][at[-2]];
}

/* Whether the first `-`, `_` or `.` of a credential is at `anchor`. */
MUST_CHECK bool credential_at(const struct credential_window *window, size_t anchor,
                              struct credential *found);

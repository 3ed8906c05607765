/* What credentials look like. For credential.c, which finds the places that are worth a look. */
#pragma once

#include "tokenizer/scan/credential.h"

enum {
    /* Every token has one of `-_.` in its prefix, and at least this many characters after that. */
    CREDENTIAL_RUN_MIN = 16
};

struct credential {
    const char *name;        /* static; it has a space, which no secret's name has */
    size_t start, tail, end; /* the tail follows the public prefix */
};

/* Whether the first `-`, `_` or `.` of a credential is at `anchor`. */
MUST_CHECK bool credential_at(const struct credential_window *window, size_t anchor,
                              struct credential *found);

/* Why something failed, in words for a person. The caller owns the struct, usually on its stack. */
#pragma once

#include <stdbool.h>

#include "tokenizer/base/compiler.h"

enum {
    ERROR_TEXT_MAX = 512
};

struct error {
    char text[ERROR_TEXT_MAX];
};

/* Each returns false, so that a failing function can end in `return error_set(...)`. */
bool error_set(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);
/* Adds ": " and the meaning of errno. */
bool error_set_errno(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);
/* Puts context and ": " before the text that is there. */
bool error_prefix(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);

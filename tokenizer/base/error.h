/* Why something failed, in words for a person. The caller owns the struct, usually on its stack. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "tokenizer/base/compiler.h"

enum {
    ERROR_TEXT_MAX = 512
};

struct error {
    char text[ERROR_TEXT_MAX];
};

/* For a caller that needs to know only whether something failed. It lasts to the end of the block.
 */
#define ERROR_IGNORED (&(struct error){{0}})

/* Each returns false, so that a failing function can end in `return error_set(...)`. */
bool error_set(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);
/* Adds ": " and the meaning of errno. */
bool error_set_errno(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);
/* Puts context and ": " before the text that is there. */
bool error_prefix(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);
bool error_no_memory(struct error *error);

/* As calloc, but it words its failure, and a count of 0 is none. */
MUST_CHECK void *allocate_zeroed(size_t count, size_t size, struct error *error);

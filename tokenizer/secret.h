/*
 * A secret's plaintext, in a type that no logging function accepts. It is wiped when freed.
 * Every use of the bytes goes through secret_expose, so a search for that name finds them all.
 */
#pragma once

#include "tokenizer/base/slice.h"

enum {
    SECRET_LENGTH_MIN = 4,
    SECRET_LENGTH_MAX = 16 * 1024
};

struct secret;

/* Copies `value`, which the caller wipes. NULL without memory. */
MUST_CHECK struct secret *secret_new(struct slice value);
/* Sets the pointer to NULL; fits SCOPED. */
void secret_free(struct secret **secret);

size_t secret_length(const struct secret *secret);
struct slice secret_expose(const struct secret *secret);

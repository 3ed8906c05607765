/* Borrowed bytes: a pointer and a length, with no terminator. A slice owns nothing. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tokenizer/base/compiler.h"

struct slice {
    const char *data; /* may be NULL when `length` is 0 */
    size_t length;
};

#define SLICE(literal) ((struct slice){"" literal, sizeof(literal) - 1})
/* The two arguments of "%.*s". */
#define SLICE_ARGS(slice) (int)(slice).length, (slice).data ? (slice).data : ""

/* A header or a trailer. */
struct field {
    struct slice name;
    struct slice value;
};

/* NULL gives the empty slice. */
struct slice slice_of(const char *text);
/* The first `count` bytes, and all but those. Both stop at the slice's end. */
struct slice slice_take(struct slice slice, size_t count);
struct slice slice_drop(struct slice slice, size_t count);
/* Like memcpy, for an empty slice too. */
void slice_copy(char *to, struct slice from);
/* Without spaces and tabs at either end. */
struct slice slice_trim(struct slice slice);
/* The same, and without line ends there. */
struct slice slice_trim_space(struct slice slice);

/* "nocase" folds ASCII letters only, whatever the locale. None of these takes constant time. */
int slice_compare(struct slice a, struct slice b);
bool slice_equal(struct slice a, struct slice b);
bool slice_equal_nocase(struct slice a, struct slice b);
/* `words` ends in NULL. */
bool slice_is_among_nocase(struct slice word, const char *const *words);
bool slice_starts_with(struct slice slice, struct slice prefix);
bool slice_starts_with_nocase(struct slice slice, struct slice prefix);
bool slice_ends_with(struct slice slice, struct slice suffix);

/* The offset of the first occurrence, or `slice.length` if there is none. */
size_t slice_find(struct slice slice, struct slice wanted);
size_t slice_find_byte(struct slice slice, char wanted);
bool slice_contains(struct slice slice, struct slice wanted);
bool slice_repeats_one_byte(struct slice slice);

/* Returns what precedes the first `separator` (or everything), and leaves `rest` just after it. */
struct slice slice_cut(struct slice *rest, char separator);
/* The same at the first of any of these. */
struct slice slice_cut_at_any(struct slice *rest, const char *separators);

/* FNV-1a. A peer can make it collide, so it suits a cache of fixed slots and nothing that chains.
 */
uint32_t slice_hash(struct slice slice);

/* Decimal digits only, at least one, with a value of at most `max`. */
MUST_CHECK bool slice_to_number(struct slice slice, uint64_t max, uint64_t *number);
/* Copies with a terminator. False if that does not fit, or if the slice holds a NUL. */
MUST_CHECK bool slice_to_string(struct slice slice, char *string, size_t size);

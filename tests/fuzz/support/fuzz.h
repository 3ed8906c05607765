/*
 * What the fuzz targets share. A target is a table of parsers: the first byte of an input is the
 * letter of the one that gets the rest.
 */
#pragma once

#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"

struct fuzz_parser {
    char letter;
    void (*run)(struct slice input);
};

/* Each target defines it, and ends it with {0}. */
extern const struct fuzz_parser fuzz_parsers[];

#define FUZZ_TEXT(name) SCOPED(buffer_release) struct buffer name = BUFFER_UP_TO(16 << 20)
#define REQUIRE(claim) ((claim) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #claim))
#define SUCCEED(call, error) ((call) ? (void)0 : fuzz_fail(__FILE__, __LINE__, (error)->text))
#define REQUIRE_SAME(a, b) fuzz_require_same(__FILE__, __LINE__, buffer_view(a), buffer_view(b))

_Noreturn void fuzz_fail(const char *file, int line, const char *claim);
void fuzz_require_same(const char *file, int line, struct slice a, struct slice b);

/* Both take the next piece off `rest`: all of it, or a few bytes that depend on it alone. */
typedef struct slice fuzz_cutter(struct slice *rest);
struct slice fuzz_cut_whole(struct slice *rest);
struct slice fuzz_cut_small(struct slice *rest);

/* Whether `part` is empty or lies within `whole`. */
bool fuzz_is_within(struct slice part, struct slice whole);

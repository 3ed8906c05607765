#include "tests/fuzz/support/fuzz.h"

#include <stdio.h>
#include <stdlib.h>

#include "proxy/base/text.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (const struct fuzz_parser *parser = fuzz_parsers; size && parser->run; parser++) {
        if (parser->letter == (char)data[0])
            parser->run((struct slice){(const char *)data + 1, size - 1});
    }
    return 0;
}

void fuzz_fail(const char *file, int line, const char *claim)
{
    fprintf(stderr, "%s:%d: does not hold: %s\n", file, line, claim);
    abort();
}

void fuzz_require_same(const char *file, int line, struct slice a, struct slice b)
{
    if (slice_equal(a, b))
        return;
    FUZZ_TEXT(both);
    text_append_printable(&both, slice_take(a, 2000));
    buffer_append_text(&both, "\nis the same as\n");
    text_append_printable(&both, slice_take(b, 2000));
    fuzz_fail(file, line, buffer_string(&both));
}

struct slice fuzz_cut_whole(struct slice *rest)
{
    struct slice all = *rest;
    *rest = slice_drop(all, all.length);
    return all;
}

struct slice fuzz_cut_small(struct slice *rest)
{
    size_t size = 1 + slice_hash(slice_take(*rest, 4)) % 8 + rest->length / 64;
    struct slice piece = slice_take(*rest, size);
    *rest = slice_drop(*rest, size);
    return piece;
}

bool fuzz_is_within(struct slice part, struct slice whole)
{
    uintptr_t offset = (uintptr_t)part.data - (uintptr_t)whole.data;
    return !part.length || (offset <= whole.length && part.length <= whole.length - offset);
}

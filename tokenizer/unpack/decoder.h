/* What every streaming decoder looks like, and the memory that it runs in. */
#pragma once

#include "tokenizer/base/budget.h"
#include "tokenizer/base/slice.h"

enum {
    DECODER_BZIP2_BLOCK_MAX = 900000,
    /* A bare block is decoded in one call. */
    DECODER_SNAPPY_BLOCK_MAX = 32 * 1024 * 1024,
};

enum unpack_status {
    UNPACK_OK,
    UNPACK_DAMAGED,
    UNPACK_DAMAGED_UNSEEN, /* and output from before the damage was lost with it */
    UNPACK_BLOCK_TOO_LARGE,
    UNPACK_WINDOW_TOO_LARGE,
    UNPACK_UNSUPPORTED, /* it needs a dictionary, or a filter that the library lacks */
    UNPACK_EXPANDS_TOO_FAR,
    UNPACK_NO_MEMORY, /* in the budget or in the system */
};

/* A failure in static words. */
const char *unpack_problem(enum unpack_status status);

/* Memory that is charged to a budget, and gone from the process when freed. It starts
 * uninitialised. */
MUST_CHECK void *unpack_allocate(void *budget, size_t size);
void unpack_free(void *budget, void *memory);

struct decoder_io {
    struct slice input; /* what is taken goes off its front */
    char *output;
    size_t capacity;
    size_t made;
    size_t discarded; /* by a container: bytes that it decoded, but that belong to no member */
    bool at_end;      /* of a member or frame, with all its output given: the data may stop here */
};

/*
 * A step takes input or makes output, unless it has no input. One that fills its output is followed
 * by steps without input until one does not, or is at an end. After that, if there was any output,
 * the bytes taken so far must decode to nothing more.
 */
struct decoder {
    /* NULL without memory. */
    void *(*open)(struct budget *budget);
    enum unpack_status (*step)(void *state, struct decoder_io *io);
    void (*close)(void *state);
    bool has_blocks;   /* it gives nothing of a block until it has all of it */
    bool repeats_fast; /* it writes one repeated byte at the speed of memory */
    size_t lag;        /* so many of the bytes last taken may hold output that it has yet to give */
    size_t unseen;     /* it may expand a few bytes to so many before it gives any output */
};

/*
 * The libraries of zstd and LZ4 ask for a block together with the header of the next, and lose the
 * block's output if that header is damaged. This is how much to give them so that they do not.
 */
static inline size_t decoder_short_of_header(size_t wanted, size_t header_size)
{
    return wanted > header_size ? wanted - header_size : wanted;
}

extern const struct decoder DECODER_GZIP, DECODER_DEFLATE, DECODER_BROTLI, DECODER_ZSTD,
    DECODER_AWS_CHUNKED, DECODER_SNAPPY, DECODER_XZ, DECODER_BZIP2, DECODER_LZ4;
/* For containers only. */
extern const struct decoder DECODER_LZMA, DECODER_ZIP_LZMA;

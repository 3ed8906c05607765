/*
 * What every streaming decoder looks like, and the limits on its memory and its time. The sender
 * chooses what is decoded, so all that a library allocates is charged to that sender's budget. It
 * is wiped when freed, since decoded text may hold a secret.
 */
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

/* Uninitialised memory that is charged to a budget, and gone from the process when freed. */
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
    size_t size; /* of its state, which starts as zeros */
    enum unpack_status (*step)(void *state, struct decoder_io *io);
    /* Either may be NULL. `open` gives false without memory, and `close` is due even then. */
    bool (*open)(void *state, struct budget *budget);
    void (*close)(void *state);
    bool has_blocks;   /* it gives nothing of a block until it has all of it */
    bool repeats_fast; /* it writes one repeated byte at the speed of memory */
    size_t lag;        /* so many of the bytes last taken may hold output that it has yet to give */
    size_t unseen;     /* it may expand a few bytes to so many before it gives any output */
};

/* A new state, charged to the budget. NULL without memory. */
MUST_CHECK void *decoder_open(const struct decoder *decoder, struct budget *budget);
/* Accepts a NULL state. */
void decoder_close(const struct decoder *decoder, struct budget *budget, void *state);

extern const struct decoder DECODER_GZIP, DECODER_DEFLATE, DECODER_BROTLI, DECODER_ZSTD,
    DECODER_AWS_CHUNKED, DECODER_SNAPPY, DECODER_XZ, DECODER_BZIP2, DECODER_LZ4;
/* For containers only. */
extern const struct decoder DECODER_LZMA, DECODER_ZIP_LZMA;

/*
 * The limit on what a few bytes may make the guard read. It bounds time, since memory is bounded
 * anyway. Honest data can expand without limit, as an empty disk image does, so a body may cost a
 * fixed allowance whatever its size. Past that, it must pay for its cost in bytes sent.
 */

#define EXPANSION_PROBLEM "to more than 3 GiB, and more than 2,000 times"

/* What a step's output costs, in bytes of ordinary text. `decoder` is NULL if it was copied. */
uint64_t expansion_cost(const struct decoder *decoder, struct slice output);

/* For the sum of the costs of all layers. */
bool expansion_is_too_far(uint64_t sent, uint64_t cost);

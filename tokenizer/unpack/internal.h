/* What the readers of each kind of container share. Each has the contract of container_step. */
#pragma once

#include "tokenizer/unpack/container.h"

enum reader_phase {
    READER_HEADER,
    READER_BETWEEN,       /* members */
    READER_DECODING,      /* up to the decoder's end */
    READER_DECODING_SOME, /* `left` bytes of a stream that has no end mark */
    READER_COPYING,       /* `left` bytes */
    READER_COPYING_ALL,   /* up to a zip entry's data descriptor */
};

/* Where a git delta's instructions stand. */
struct git_delta {
    bool active;
    unsigned sizes, operands, literals; /* how many of each are still to come */
};

struct base64_state {
    unsigned bits, bit_count;
    bool after_break;
};

/* The latest 16 bytes of a zip entry, as two little-endian numbers. */
struct zip_recent {
    uint64_t before, last;
};

struct container {
    const struct container_format *format;
    enum reader_phase phase;
    struct budget *budget;
    uint64_t skip; /* input to pass over before the reader goes on */
    uint64_t left; /* bytes to copy, or objects of a pack */
    uint64_t copied;
    bool may_end;

    const struct decoder *decoder;
    void *decoder_state;
    bool draining, unsettled;
    const char *problem;

    struct zip_recent recent;
    struct git_delta delta;
    bool has_long_ids; /* a pack names objects by SHA-256 */
    struct base64_state base64;
};

/* Enters READER_DECODING with a fresh decoder. */
enum container_status reader_start(struct container *container, const struct decoder *decoder);
/* These give CONTAINER_END at the end of the decoder's stream, and of the bytes to copy. */
enum container_status reader_decode(struct container *container, struct decoder_io *io);
enum container_status reader_copy(struct container *container, struct decoder_io *io);
/* Gives CONTAINER_UNSUPPORTED, for a reason in static words. */
enum container_status reader_refuse(struct container *container, const char *problem);
/* Takes such a CONTAINER_END for a member's, and enters READER_BETWEEN. Others pass through. */
enum container_status reader_end_member(struct container *container, enum container_status status);

void tar_start(struct container *container, struct slice before);
enum container_status tar_read(struct container *container, struct decoder_io *io);
enum container_status zip_read(struct container *container, struct decoder_io *io);
enum container_status pack_read(struct container *container, struct decoder_io *io);
enum container_status side_band_read(struct container *container, struct decoder_io *io);
enum container_status base64_read(struct container *container, struct decoder_io *io);

/* How much data a side-band packet holds, by the digits that end `before`. 0 if they are none. */
size_t side_band_size_in(struct slice before);

/* The number in the `size` bytes at `offset`, which must all be there. */
uint64_t reader_little_endian(struct slice bytes, size_t offset, size_t size);

/* Zstandard (RFC 8878), by libzstd. */
#include "tokenizer/unpack/window.h"

#include <string.h>

/* For the allocator and for reading a frame's header. */
#define ZSTD_STATIC_LINKING_ONLY
#include <zstd.h>
#include <zstd_errors.h>

struct zstd {
    struct window window;
    ZSTD_DCtx *context;
    /* What the library asks for next: the rest of one block. 0 between frames. */
    size_t wanted;
    size_t header_length;
    char header[ZSTD_FRAMEHEADERSIZE_MAX];
};

static void close_zstd(void *state)
{
    struct zstd *zstd = state;
    ZSTD_freeDCtx(zstd->context);
    unpack_free(zstd->window.budget, zstd);
}

static void *open_zstd(struct budget *budget)
{
    struct zstd *zstd = unpack_allocate(budget, sizeof *zstd);
    if (!zstd)
        return NULL;
    /* A block as it came, its literals, and the block decoded. */
    *zstd = (struct zstd){.window = {budget, .ahead = (size_t)3 * ZSTD_BLOCKSIZE_MAX}};
    zstd->context =
        ZSTD_createDCtx_advanced((ZSTD_customMem){window_allocate, window_free, &zstd->window});
    if (zstd->context && !ZSTD_isError(ZSTD_DCtx_setParameter(zstd->context, ZSTD_d_windowLogMax,
                                                              WINDOW_DECLARED_LOG_MAX)))
        return zstd;
    close_zstd(zstd);
    return NULL;
}

static enum unpack_status status_of(size_t result)
{
    switch (ZSTD_getErrorCode(result)) {
    case ZSTD_error_memory_allocation:
        return UNPACK_NO_MEMORY;
    case ZSTD_error_frameParameter_windowTooLarge:
        return UNPACK_WINDOW_TOO_LARGE;
    case ZSTD_error_dictionary_wrong:
        return UNPACK_UNSUPPORTED;
    default:
        return UNPACK_DAMAGED;
    }
}

static enum unpack_status decompress(struct zstd *zstd, struct slice *input, struct decoder_io *io)
{
    ZSTD_inBuffer in = {input->data, input->length, 0};
    ZSTD_outBuffer out = {io->output, io->capacity, 0};
    zstd->wanted = ZSTD_decompressStream(zstd->context, &out, &in);
    *input = slice_drop(*input, in.pos);
    io->made = out.pos;
    io->at_end = zstd->wanted == 0;
    return ZSTD_isError(zstd->wanted) ? status_of(zstd->wanted)
                                      : window_fill(&zstd->window, in.pos, io);
}

/*
 * The stream decoder sees only headers that are whole and valid. It would hand any other to the
 * decoders of legacy frames, which heed neither the window limit nor the allocator.
 */
static enum unpack_status read_header(struct zstd *zstd, struct decoder_io *io)
{
    for (;;) {
        ZSTD_frameHeader parsed;
        size_t needed = ZSTD_getFrameHeader(&parsed, zstd->header, zstd->header_length);
        if (ZSTD_isError(needed))
            return status_of(needed);
        if (needed == 0)
            break;
        struct slice more = slice_take(io->input, needed - zstd->header_length);
        if (!more.length)
            return UNPACK_OK;
        memcpy(zstd->header + zstd->header_length, more.data, more.length);
        zstd->header_length += more.length;
        io->input = slice_drop(io->input, more.length);
    }
    struct slice header = {zstd->header, zstd->header_length};
    zstd->header_length = 0;
    return decompress(zstd, &header, io);
}

static enum unpack_status step(void *state, struct decoder_io *io)
{
    struct zstd *zstd = state;
    if (!zstd->wanted)
        return read_header(zstd, io);
    /* A block is decoded only once it is whole, so a step that gives output stops at its end. */
    struct slice block = slice_take(io->input, decoder_short_of_header(zstd->wanted, 3));
    size_t offered = block.length;
    enum unpack_status status = decompress(zstd, &block, io);
    io->input = slice_drop(io->input, offered - block.length);
    return status;
}

const struct decoder DECODER_ZSTD = {open_zstd, step, close_zstd, .has_blocks = true,
                                     .repeats_fast = true};

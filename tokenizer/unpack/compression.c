/* The compression formats whose libraries need little memory, or a fixed amount of it. */
#define ZLIB_CONST
#include <brotli/decode.h>
#include <bzlib.h>
#include <zlib.h>

#include "tokenizer/unpack/decoder.h"

/* gzip (RFC 1952), and deflate with its zlib wrapper (RFC 1950) or without (RFC 1951). */

enum {
    WINDOW_ZLIB = MAX_WBITS,
    WINDOW_RAW = -MAX_WBITS,
    WINDOW_GZIP = MAX_WBITS + 16,
};

struct inflater {
    z_stream stream;
    bool is_gzip, started, at_end;
};

static void *allocate_for_zlib(void *budget, unsigned count, unsigned size)
{
    return unpack_allocate(budget, (size_t)count * size);
}

static bool open_deflate(void *state, struct budget *budget)
{
    struct inflater *inflater = state;
    inflater->stream =
        (z_stream){.zalloc = allocate_for_zlib, .zfree = unpack_free, .opaque = budget};
    return true;
}

static bool open_gzip(void *state, struct budget *budget)
{
    ((struct inflater *)state)->is_gzip = true;
    return open_deflate(state, budget);
}

static void close_inflater(void *state)
{
    struct inflater *inflater = state;
    if (inflater->started)
        inflateEnd(&inflater->stream);
}

static enum unpack_status step_inflater(void *state, struct decoder_io *io)
{
    struct inflater *inflater = state;
    z_stream *stream = &inflater->stream;
    if (!inflater->started) {
        /* Read as raw deflate, zlib's first byte opens a stored block whose padding is not zero. */
        int window = (io->input.data[0] & 0x8f) == Z_DEFLATED ? WINDOW_ZLIB : WINDOW_RAW;
        if (inflateInit2(stream, inflater->is_gzip ? WINDOW_GZIP : window) != Z_OK)
            return UNPACK_NO_MEMORY;
        inflater->started = true;
    }
    /* Only gzip may go on after its end, with another member. */
    if (inflater->at_end && (!inflater->is_gzip || inflateReset(stream) != Z_OK))
        return UNPACK_DAMAGED;

    stream->next_in = (const Bytef *)io->input.data;
    stream->avail_in = (uInt)io->input.length;
    stream->next_out = (Bytef *)io->output;
    stream->avail_out = (uInt)io->capacity;
    /* Z_FINISH only spares the window of a stream that ends within one call. */
    int result = inflate(stream, Z_FINISH);
    io->input = slice_drop(io->input, io->input.length - stream->avail_in);
    io->made = io->capacity - stream->avail_out;
    io->at_end = inflater->at_end = result == Z_STREAM_END;

    if (result == Z_OK || result == Z_STREAM_END || result == Z_BUF_ERROR)
        return UNPACK_OK;
    return result == Z_MEM_ERROR ? UNPACK_NO_MEMORY : UNPACK_DAMAGED;
}

const struct decoder DECODER_GZIP = {sizeof(struct inflater), step_inflater, open_gzip,
                                     .close = close_inflater};
const struct decoder DECODER_DEFLATE = {sizeof(struct inflater), step_inflater, open_deflate,
                                        .close = close_inflater};

/* Brotli (RFC 7932). Large windows stay off, so a window is at most 16 MiB. */

enum {
    /*
     * A call that meets damage withholds what it decoded before that, though a client that reads in
     * smaller pieces gets it. Bytes that are no brotli at all nearly always fail within so many,
     * which are therefore given one at a time.
     */
    CAREFUL_LENGTH = 256
};

struct brotli {
    BrotliDecoderState *decoder;
    uint64_t taken;
};

static bool open_brotli(void *state, struct budget *budget)
{
    struct brotli *brotli = state;
    brotli->decoder = BrotliDecoderCreateInstance(unpack_allocate, unpack_free, budget);
    return brotli->decoder;
}

static void close_brotli(void *state)
{
    BrotliDecoderDestroyInstance(((struct brotli *)state)->decoder);
}

static enum unpack_status step_brotli(void *state, struct decoder_io *io)
{
    struct brotli *brotli = state;
    if (BrotliDecoderIsFinished(brotli->decoder))
        return UNPACK_DAMAGED;
    BrotliDecoderResult result;
    bool is_careful;
    uint8_t *output = (uint8_t *)io->output;
    size_t room = io->capacity;
    do {
        is_careful = brotli->taken < CAREFUL_LENGTH;
        const uint8_t *input = (const uint8_t *)io->input.data;
        size_t offered = slice_take(io->input, is_careful ? 1 : SIZE_MAX).length;
        size_t left = offered;
        result =
            BrotliDecoderDecompressStream(brotli->decoder, &left, &input, &room, &output, NULL);
        io->input = slice_drop(io->input, offered - left);
        brotli->taken += offered - left;
    } while (result == BROTLI_DECODER_RESULT_NEEDS_MORE_INPUT && io->input.length && room);
    io->made = io->capacity - room;
    io->at_end = result == BROTLI_DECODER_RESULT_SUCCESS;
    if (result != BROTLI_DECODER_RESULT_ERROR)
        return UNPACK_OK;

    BrotliDecoderErrorCode code = BrotliDecoderGetErrorCode(brotli->decoder);
    if (code <= BROTLI_DECODER_ERROR_ALLOC_CONTEXT_MODES &&
        code >= BROTLI_DECODER_ERROR_ALLOC_BLOCK_TYPE_TREES)
        return UNPACK_NO_MEMORY;
    return is_careful ? UNPACK_DAMAGED : UNPACK_DAMAGED_UNSEEN;
}

const struct decoder DECODER_BROTLI = {sizeof(struct brotli), step_brotli, open_brotli,
                                       .close = close_brotli};

/* bzip2, by libbz2. One stream may follow another, as pbzip2 writes them. */

struct bzip2 {
    bz_stream stream;
    bool started;
};

static void *allocate_for_bzip2(void *budget, int count, int size)
{
    return unpack_allocate(budget, (size_t)count * (size_t)size);
}

static bool open_bzip2(void *state, struct budget *budget)
{
    struct bzip2 *bzip2 = state;
    bzip2->stream =
        (bz_stream){.bzalloc = allocate_for_bzip2, .bzfree = unpack_free, .opaque = budget};
    return true;
}

static void close_bzip2(void *state)
{
    struct bzip2 *bzip2 = state;
    if (bzip2->started)
        BZ2_bzDecompressEnd(&bzip2->stream);
    bzip2->started = false;
}

/*
 * Given both input and room, the library would give one block and go on to take part of the next,
 * which would then pass for judged. So it reads with no room, and writes with no input.
 */
static enum unpack_status step_bzip2(void *state, struct decoder_io *io)
{
    struct bzip2 *bzip2 = state;
    bz_stream *stream = &bzip2->stream;
    if (!bzip2->started && BZ2_bzDecompressInit(stream, 0, 0) != BZ_OK)
        return UNPACK_NO_MEMORY;
    bzip2->started = true;

    stream->next_in = (char *)io->input.data;
    stream->avail_in = (unsigned)io->input.length;
    stream->next_out = io->output;
    stream->avail_out = 0;
    int result = BZ2_bzDecompress(stream);
    io->input = slice_drop(io->input, io->input.length - stream->avail_in);

    stream->avail_in = 0;
    stream->avail_out = (unsigned)io->capacity;
    if (result == BZ_OK)
        result = BZ2_bzDecompress(stream);
    io->made = io->capacity - stream->avail_out;
    io->at_end = result == BZ_STREAM_END;
    if (io->at_end)
        close_bzip2(bzip2);
    if (result == BZ_OK || io->at_end)
        return UNPACK_OK;
    return result == BZ_MEM_ERROR ? UNPACK_NO_MEMORY : UNPACK_DAMAGED;
}

const struct decoder DECODER_BZIP2 = {sizeof(struct bzip2), step_bzip2,
                                      open_bzip2,           close_bzip2,
                                      .has_blocks = true,   .unseen = DECODER_BZIP2_BLOCK_MAX};
